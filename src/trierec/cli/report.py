"""`trierec report`."""


def report() -> None:
    raise NotImplementedError

"""`trierec compare`."""


def compare() -> None:
    raise NotImplementedError

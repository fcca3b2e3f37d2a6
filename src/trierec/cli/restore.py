"""`trierec restore`."""


def restore() -> None:
    raise NotImplementedError

"""`trierec reproduce`."""


def reproduce() -> None:
    raise NotImplementedError

"""`trierec serve`."""


def serve() -> None:
    raise NotImplementedError

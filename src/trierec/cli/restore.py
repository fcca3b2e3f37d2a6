"""`trierec restore`."""

from trierec.cli.options import ModelFolder


def restore(folder: ModelFolder) -> None:
    """Put a model back as it was before its last update, item change or training. Run it again to undo that."""
    from trierec.storage import folder as folders

    folders.restore(folder)
    print(f"Restored the previous version of {folder}")

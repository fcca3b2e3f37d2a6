"""Loading a researcher's own file."""

import hashlib
import os
import sys
import traceback
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path

from trierec.errors import TrieRecError


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Run a Python file that registers encodings, tokenizers, losses, scorers and methods.

    Raises:
        TrieRecError: The file is missing, or raised an exception.
    """
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise TrieRecError(f"There is no file {path}. Give --plugin a Python file that calls register_method.")
    loader = SourceFileLoader(f"plugin_{hashlib.sha256(bytes(file)).hexdigest()[:16]}", str(file))
    spec = spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = module_from_spec(spec)
    try:
        # Compiled afresh: Python's own cache misses an edit within a second that keeps the file's size.
        exec(loader.source_to_code(file.read_bytes(), file), vars(module))
    except Exception as error:
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == str(file)]
        where = f" at line {lines[-1]}" if lines else ""
        raise TrieRecError(f"The plugin {path} failed{where}: {type(error).__name__}: {error}") from error

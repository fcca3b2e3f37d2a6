"""The one way in which functions are compiled, and their machine code is kept between runs."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from numba import njit


@cache
def _digest(name: str) -> str:
    """Hash a module's source with all that it has imported and Numba would build in: kernels, tuples and constants."""
    module = sys.modules[name]
    parts = [Path(path).read_bytes() for path in (inspect.getfile(module), __file__)]
    for key, value in list(vars(module).items()):
        if isinstance(value, int | float | tuple) or hasattr(value, "_fields"):
            parts.append(repr((key, getattr(value, "_fields", value))).encode())
        elif hasattr(value, "py_func") and value.__module__ != name:
            parts.append(_digest(value.__module__).encode())
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    # Numba notices only a change to the function's own file, but it files the code under this name.
    function.__qualname__ += f"_{_digest(function.__module__)}"
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        # A kernel that Python never calls is kept as part of its callers.
        return njit(function, cache="no_cpython_wrapper" not in options, **options)
    except RuntimeError:  # No folder can be written, so each process compiles for itself.
        return njit(function, **options)


def awaits_cache(function: Any) -> bool:
    """Tell whether a kernel's machine code can be kept between runs, and is not there yet."""
    folder = function.stats.cache_path
    return folder is not None and not any(Path(folder).glob(f"*{function.py_func.__qualname__}*"))


_FAST = {"reassoc", "contract", "nsz", "arcp"}

exact_kernel = _compiled
"""Compiles a function whose arithmetic is done as it is written."""

kernel = partial(_compiled, fastmath=_FAST)
"""Compiles a function whose sums may be reordered, so that they fill the processor's vectors."""

inner_kernel = partial(kernel, no_cpython_wrapper=True)
"""The same for a function that only other kernels call, which is quicker to compile. Python must not call it."""

loop_kernel = partial(_compiled, _nrt=False)
"""An exact kernel that makes no array. It counts no references, which would take most of the time of a tight loop."""

inner_loop = partial(inner_kernel, _nrt=False)
"""An inner kernel of that kind."""

"""Products of small matrices.

BLAS copies both matrices into its own layout and may wake its threads, which at these sizes takes longer than the
arithmetic. So a tile of four rows is kept in vector registers here, which LLVM fits to the processor at hand.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from trierec.jit import inner_loop

ROWS = 4
WIDE = 32 if binding.get_host_cpu_features().get("avx512f") else 16
"""The columns of a tile. With more, its sums would not fit in the registers."""

LINE = 16
"""The numbers in a line of the cache."""


def _send_for(builder: Any, address: Any) -> None:
    hint = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 2, 1))])


@intrinsic
def prefetch(context: Any, row: Any) -> Any:
    """Have the processor bring a contiguous row into its cache, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        with cgutils.for_range_slice(builder, array.nitems.type(0), array.nitems, array.nitems.type(LINE)) as (
            place,
            _,
        ):
            _send_for(builder, builder.gep(array.data, [place]))
        return context.get_dummy_value()

    return types.void(row), generate


def _tile(lanes: int) -> Callable[..., None]:
    """Return what sets `out[row : row + ROWS, column : column + lanes]`. Rows past the end repeat the last."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, out = (context.make_array(signature.args[n])(context, builder, arguments[n]) for n in range(3))
        row, column = arguments[3:]
        vector, flags = ir.VectorType(ir.FloatType(), lanes), ("contract",)
        count, inner = cgutils.unpack_tuple(builder, left.shape)

        def address(array: Any, first: Any, second: Any, kind: Any) -> Any:
            strides = cgutils.unpack_tuple(builder, array.strides)
            offset = builder.add(builder.mul(first, strides[0]), builder.mul(second, strides[1]))
            return builder.bitcast(
                builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset]), kind.as_pointer()
            )

        rows, last = [builder.add(row, row.type(step)) for step in range(ROWS)], builder.sub(count, row.type(1))
        rows = [builder.select(builder.icmp_signed("<", each, count), each, last) for each in rows]
        bias = builder.load(address(right, inner, column, vector), align=4)
        sums = [cgutils.alloca_once_value(builder, bias) for _ in rows]
        with cgutils.for_range(builder, inner) as loop:
            values = builder.load(address(right, loop.index, column, vector), align=4)
            # The weights seldom stay in the cache between requests, and the processor cannot foresee the next tile's.
            for ahead in range(lanes, 2 * lanes, LINE):
                _send_for(builder, address(right, loop.index, builder.add(column, column.type(ahead)), cgutils.int8_t))
            for each, total in zip(rows, sums, strict=True):
                factor = builder.load(address(left, each, loop.index, ir.FloatType()))
                factors = builder.insert_element(vector(None), factor, cgutils.int32_t(0))
                factors = builder.shuffle_vector(factors, factors, ir.VectorType(cgutils.int32_t, lanes)(None))
                term = builder.fmul(factors, values, flags=flags)
                builder.store(builder.fadd(builder.load(total), term, flags=flags), total)
        for each, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), address(out, each, column, vector), align=4)
        return context.get_dummy_value()

    def typed(context: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
        if all(each.dtype == types.float32 and each.ndim == 2 for each in (left, right, out)):
            return types.void(left, right, out, types.intp, types.intp), generate
        return None

    return intrinsic(typed)


_wide, _narrow, _single = _tile(WIDE), _tile(8), _tile(1)


@inner_loop
def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to `left` times the first rows of `right`, plus the last. No row depends on the others."""
    columns = out.shape[1]
    lanes = WIDE if columns >= WIDE else 8 if columns >= 8 else 1
    for start in range(0, columns, lanes):
        # The last tile overlaps the one before it.
        column = min(start, columns - lanes)
        for row in range(0, len(out), ROWS):
            if lanes == WIDE:
                _wide(left, right, out, row, column)
            elif lanes == 8:
                _narrow(left, right, out, row, column)
            else:
                _single(left, right, out, row, column)

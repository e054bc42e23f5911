"""A row of floats that numba keeps in vector registers.

Numba alone holds a running sum of this width in memory, which halves the speed. LLVM maps these vectors to whatever
registers the CPU has, so nothing here is particular to one processor. No access is checked against bounds.
"""

from collections.abc import Callable
from functools import partial, reduce, wraps
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_jitable, register_model

from rayrec.core.arrays import Array

LINE = 16
PIECES = (LINE,) * 6 + (4,)
"""LLVM handles only powers of two well."""
LANES = sum(PIECES)
"""100 floats fit in the registers of AVX2, AVX-512 and NEON, and divide the widths of PSD-KAN."""
STRIDE = LINE * len(PIECES)

_VECTORS = [ir.VectorType(ir.FloatType(), width) for width in PIECES]
_FUSED = ("contract", "nsz")
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic
"""Callers leave out the first argument, which is numba's own."""


class _Lanes(types.Type):
    pass


_LANES = _Lanes("Lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, ir.LiteralStructType(_VECTORS))  # type: ignore[no-untyped-call]


def _pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    kind, index_kinds = signature.args[:2]
    index = zip(cgutils.unpack_tuple(builder, arguments[1]), index_kinds, strict=True)
    place = [context.cast(builder, value, of, types.intp) for value, of in index]
    start = cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, arguments[0]), place
    )
    return [builder.bitcast(cgutils.gep(builder, start, LINE * i), v.as_pointer()) for i, v in enumerate(_VECTORS)]


def _pieces(builder: Any, lanes: Any) -> list[Any]:
    return [builder.extract_value(lanes, i) for i in range(len(PIECES))]


def _shuffled(builder: Any, vector: Any, indices: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(indices))(list(indices)))


def _repeated(builder: Any, value: Any) -> list[Any]:
    alone = builder.insert_element(_VECTORS[0](None), value, ir.IntType(32)(0))
    return [_shuffled(builder, alone, [0] * width) for width in PIECES]


@register_jitable
def zeroed_rows(count: int) -> Array:
    """Room for `count` lots of lanes, each starting on a cache line."""
    memory = np.zeros(count * STRIDE + LINE, np.float32)
    start = LINE - np.int64(memory.ctypes.data) // 4 % LINE
    return memory[start : start + count * STRIDE].reshape(count, STRIDE)


def _lane_by_lane(operation: Callable[..., Any]) -> Callable[..., Any]:
    """An intrinsic from what it does to one piece of each argument. A float32 argument stands in every lane."""

    @wraps(operation)
    def typed(_: Any, *kinds: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            typed_values = zip(kinds, arguments, strict=True)
            operands = [(_pieces if kind == _LANES else _repeated)(builder, value) for kind, value in typed_values]
            return cgutils.make_anonymous_struct(builder, list(map(partial(operation, builder), *operands)))

        return _LANES(*(kind if kind == _LANES else types.float32 for kind in kinds)), code

    return intrinsic(typed)


@_lane_by_lane
def filled(builder: Any, value: Any) -> Any:
    return value


@_lane_by_lane
def relu(builder: Any, lanes: Any) -> Any:
    """NaN stays NaN."""
    return builder.select(builder.fcmp_ordered("<", lanes, lanes.type(None)), lanes.type(None), lanes)


@_lane_by_lane
def add_product(builder: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """total + factor * lanes."""
    return builder.fadd(total, builder.fmul(factor, lanes, flags=_FUSED), flags=_FUSED)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The LANES floats of a contiguous array that start at an index, given as a tuple."""

    def code(context: Any, builder: Any, *call: Any) -> Any:
        pieces = [builder.load(pointer, align=4) for pointer in _pointers(context, builder, *call)]
        return cgutils.make_anonymous_struct(builder, pieces)

    return _LANES(array, index), code


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = _pointers(context, builder, signature, arguments)
        for piece, pointer in zip(_pieces(builder, arguments[2]), pointers, strict=True):
            builder.store(piece, pointer, align=4)

    return types.void(array, index, lanes), code


@intrinsic
def dot(_: Any, first: Any, second: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def add(a: Any, b: Any) -> Any:
            return builder.fadd(a, b, flags=_FUSED)

        def folded(vector: Any, width: int) -> Any:
            while (count := vector.type.count) > width:
                vector = add(*(_shuffled(builder, vector, range(at, at + count // 2)) for at in (0, count // 2)))
            return vector

        pairs = zip(*(_pieces(builder, lanes) for lanes in arguments), strict=True)
        *lines, rest = (builder.fmul(a, b, flags=_FUSED) for a, b in pairs)
        total = folded(add(folded(reduce(add, lines), PIECES[-1]), rest), 1)
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(first, second), code

"""Short vectors of floats for numba kernels, which the processor works on with single instructions (SIMD).

numba's own vector loops begin to pay at about 64 elements, and drift's are shorter. LLVM splits these vectors into
whatever registers the processor has. Arithmetic, `min`, `max` and `abs` work on them, with a vector or a number.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from stlwatch.explainer.regions.novelty import Singles

SIZE, DOUBLE_SIZE = 16, 32
CACHE_LINE = 64
WORD = ir.IntType(32)
# numba checks a signed index for being negative, which is slow in a short loop.
unsigned = cast(Callable[[Any], int], np.uint64)


def padded(count: int, size: int = SIZE) -> int:
    """Rounded up to whole vectors."""
    return -(-count // size) * size


def aligned_zeros(*shape: int) -> Singles:
    """An array that starts on a cache line. A vector that lies across two takes twice as long to read."""
    room = np.zeros(math.prod(shape) + SIZE, np.float32)
    start = -room.__array_interface__["data"][0] % CACHE_LINE // room.itemsize
    return room[start : start + len(room) - SIZE].reshape(shape)


def aligned(values: np.ndarray, size: int = SIZE) -> Singles:
    """An aligned copy, with zeros that fill its last axis up to whole vectors."""
    copy = aligned_zeros(*values.shape[:-1], padded(values.shape[-1], size))
    copy[..., : values.shape[-1]] = values
    return copy


class Vector(types.Type):
    def __init__(self, element: Any, size: int) -> None:
        super().__init__(f"vector({element}, {size})")
        self.element, self.size = element, size

    @property
    def in_llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.element == types.float32 else ir.DoubleType(), self.size)

    @property
    def suffix(self) -> str:
        return f"v{self.size}f{self.element.bitwidth}"


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.in_llvm))


def _repeated(builder: Any, value: Any, size: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, size)(None), value, WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(WORD, size)(None))


def _as_vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """A number among them is repeated, to match the first vector."""
    like = _first_vector(*kinds)
    return [
        value if kind == like else _repeated(builder, context.cast(builder, value, kind, like.element), like.size)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _call(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector) -> Any:
    kind, array = signature.args[0], context.make_array(signature.args[0])(context, builder, arguments[0])
    assert kind.layout == "C"
    assert kind.dtype == vector.element
    given = zip(cgutils.unpack_tuple(builder, arguments[1]), signature.args[1], strict=True)
    index = [context.cast(builder, value, own, types.intp) for value, own in given]
    return builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, index), vector.in_llvm.as_pointer())


def _mask(builder: Any, count: Any) -> Any:
    positions = ir.VectorType(WORD, SIZE)([*range(SIZE)])
    return builder.icmp_signed("<", positions, _repeated(builder, builder.trunc(count, WORD), SIZE))


def _loader(size: int) -> Any:
    def load(_: Any, array: Any, index: Any) -> Any:
        vector = Vector(array.dtype, size)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(_pointer(context, builder, signature, arguments, vector), align=4)

        return vector(array, index), generate

    return intrinsic(load)


load, load_double = _loader(SIZE), _loader(DOUBLE_SIZE)
"""From an index on, along the last axis. As with `store`, nothing checks that the array holds a whole vector there."""


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, vector), align=4)

    return types.none(array, index, vector), generate


@intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any) -> Any:
    """At most `count` values, and then zeros."""
    vector = Vector(array.dtype, SIZE)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, kind = _pointer(context, builder, signature, arguments, vector), vector.in_llvm
        mask = _mask(builder, arguments[2])
        return _call(builder, f"llvm.masked.load.{vector.suffix}.p0", kind, pointer, WORD(4), mask, kind(None))

    return vector(array, index, types.intp), generate


@intrinsic
def store_first(_: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, mask = _pointer(context, builder, signature, arguments, vector), _mask(builder, arguments[2])
        _call(builder, f"llvm.masked.store.{vector.suffix}.p0", ir.VoidType(), arguments[3], pointer, WORD(4), mask)

    return types.none(array, index, types.intp, vector), generate


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    """As float32."""
    return Vector(types.float32, SIZE)(types.float32), lambda _, builder, __, given: _repeated(builder, given[0], SIZE)


@intrinsic
def to_single(_: Any, vector: Any) -> Any:
    result = Vector(types.float32, vector.size)
    return result(vector), lambda _, builder, __, given: builder.fptrunc(given[0], result.in_llvm)


def _chooser(comparison: str) -> Any:
    def choose(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            holds = builder.fcmp_ordered(comparison, *_as_vectors(context, builder, signature.args[:2], given[:2]))
            return builder.select(holds, *_as_vectors(context, builder, signature.args[2:], given[2:]))

        return _first_vector(then, otherwise)(left, right, then, otherwise), generate

    return intrinsic(choose)


if_above, if_equal = _chooser(">"), _chooser("==")
"""Each takes `left, right, then, otherwise`."""


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, given: Any) -> Any:
        found = _call(builder, f"llvm.vector.reduce.fmax.{vector.suffix}", vector.in_llvm.element, given[0])
        found.fastmath.add("nnan")
        return found

    return vector.element(vector), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, given: Any) -> Any:
        element = vector.in_llvm.element
        found = _call(builder, f"llvm.vector.reduce.fadd.{vector.suffix}", element, element(-0.0), given[0])
        found.fastmath.add("reassoc")
        return found

    return vector.element(vector), generate


@intrinsic
def position_of(_: Any, vector: Any, value: Any) -> Any:
    """Of its first occurrence, or 0 if it has none."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        equal = builder.fcmp_ordered("==", *_as_vectors(context, builder, signature.args, given))
        bits = builder.zext(builder.bitcast(equal, ir.IntType(vector.size)), ir.IntType(64))
        return builder.and_(builder.cttz(bits, cgutils.false_bit), bits.type(vector.size - 1))

    return types.int64(vector, value), generate


def _define(function: Callable[..., Any], generate: Callable[[Any, Any, Any], Any]) -> None:
    def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return generate(builder, *_as_vectors(context, builder, signature.args, given))

    type_callable(function)(lambda _: lambda left, right: _first_vector(left, right))
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(lower)


_define(operator.add, lambda builder, left, right: builder.fadd(left, right, flags=["contract"]))
_define(operator.sub, lambda builder, left, right: builder.fsub(left, right, flags=["contract"]))
_define(operator.mul, lambda builder, left, right: builder.fmul(left, right, flags=["contract"]))
_define(operator.truediv, lambda builder, left, right: builder.fdiv(left, right))
_define(max, lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right))
_define(min, lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), left, right))
type_callable(abs)(lambda _: lambda value: _first_vector(value))
lower_builtin(abs, Vector)(
    lambda _, builder, kinds, given: _call(builder, f"llvm.fabs.{kinds.args[0].suffix}", given[0].type, given[0])
)

"""Sixteen float32 values at a time, for numba kernels.

numba's own vector loops begin to pay at about 64 elements, and drift's are shorter. With these, a sample takes a third
of the time. LLVM splits them into whatever vectors the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
VECTOR, WORD = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
MASK, POSITIONS = ir.VectorType(ir.IntType(1), LANES), ir.VectorType(WORD, LANES)
# numba checks a signed index for being negative, which is slow in a short loop.
unsigned = cast(Callable[[Any], int], np.uint64)
signed = cast(Callable[[Any], int], np.int64)


class LanesType(types.Type):
    pass


lanes = LanesType("lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def _repeated(builder: Any, value: Any, vector: ir.VectorType) -> Any:
    first = builder.insert_element(vector(None), value, WORD(0))
    return builder.shuffle_vector(first, first, POSITIONS(None))


def _call(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _locate(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """A pointer to the lanes; whether the array's last axis holds them all; and which it holds."""
    kind, array = signature.args[0], context.make_array(signature.args[0])(context, builder, arguments[0])
    given = zip(cgutils.unpack_tuple(builder, arguments[1]), signature.args[1], strict=True)
    index = [context.cast(builder, value, own, types.intp) for value, own in given]
    pointer = builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, index), VECTOR.as_pointer())
    left = builder.trunc(builder.sub(cgutils.unpack_tuple(builder, array.shape)[-1], index[-1]), WORD)
    held = builder.icmp_signed("<", POSITIONS([*range(LANES)]), _repeated(builder, left, POSITIONS))
    return pointer, builder.icmp_signed(">=", left, WORD(LANES)), held


def _is_singles(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def take(_: Any, array: Any, index: Any) -> Any:
    """From an index on along the last axis, with zeros past its end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, is_whole, held = _locate(context, builder, signature, arguments)
        result = cgutils.alloca_once(builder, VECTOR)
        with builder.if_else(is_whole, likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=4), result)
            with part:
                found = _call(builder, "llvm.masked.load.v16f32.p0", VECTOR, pointer, WORD(4), held, VECTOR(None))
                builder.store(found, result)
        return builder.load(result)

    return (lanes(array, index), generate) if _is_singles(array) else None


@intrinsic
def put(_: Any, array: Any, index: Any, values: Any) -> Any:
    """From an index on along the last axis, as far as it goes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, is_whole, held = _locate(context, builder, signature, arguments)
        with builder.if_else(is_whole, likely=True) as (whole, part):
            with whole:
                builder.store(arguments[2], pointer, align=4)
            with part:
                _call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), arguments[2], pointer, WORD(4), held)

    return (types.none(array, index, lanes), generate) if _is_singles(array) else None


@intrinsic
def each(_: Any, value: Any) -> Any:
    """One value in every lane."""
    return lanes(types.float32), lambda _, builder, __, arguments: _repeated(builder, arguments[0], VECTOR)


@intrinsic
def if_above(_: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return lanes(lanes, lanes, lanes, lanes), generate


@intrinsic
def largest(_: Any, values: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        found = _call(builder, "llvm.vector.reduce.fmax.v16f32", ir.FloatType(), arguments[0])
        found.fastmath.add("nnan")
        return found

    return types.float32(lanes), generate


def _define(function: Callable[..., Any], generate: Callable[[Any, Any, Any], Any]) -> None:
    type_callable(function)(lambda _: lambda left, right: lanes if left == right == lanes else None)
    lower_builtin(function, lanes, lanes)(lambda _, builder, __, arguments: generate(builder, *arguments))


_define(operator.add, lambda builder, left, right: builder.fadd(left, right, flags=["contract"]))
_define(operator.sub, lambda builder, left, right: builder.fsub(left, right, flags=["contract"]))
_define(operator.mul, lambda builder, left, right: builder.fmul(left, right, flags=["contract"]))
_define(max, lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right))
_define(min, lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), left, right))

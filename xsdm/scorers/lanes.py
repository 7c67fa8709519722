"""A fixed-width vector type for Numba, so that kernels state their SIMD in plain Python.

The operations are LLVM IR: the same kernel serves x86 and Arm, at any register width.
Arithmetic and comparison operators work lane by lane, and scalars broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import lower_builtin, models, register_model, type_callable

from xsdm.scorers.jit import intrinsic


def _register_bytes() -> int:
    features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    if features is None:
        features = codegen.get_host_cpu_features()
    return 64 if "+avx512bw" in features else 32 if "+avx2" in features else 16


REGISTER_BYTES = _register_bytes()
_PERMUTE = {64: "llvm.x86.avx512.permvar.sf.512", 32: "llvm.x86.avx2.permps"}
HAS_LOOKUP = REGISTER_BYTES in _PERMUTE
"""Whether the processor can index a register, which is quicker than indexing memory."""
CELLS = 32
"""Cells that a floating-point kernel takes at a time. Every tile is a multiple of it wide."""

Lanes: TypeAlias = Any
"""Several numbers of one type in registers. They exist only inside kernels."""
Native: TypeAlias = Any
"""One of Numba's types or contexts, or of llvmlite's values or builders, which are untyped."""


class LanesType(types.Type):
    def __init__(self, dtype: Native, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Native, kind: LanesType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def _broadcast(
    context: Native, builder: Native, value: Native, given: Native, kind: LanesType
) -> Native:
    if isinstance(given, LanesType):
        return value
    empty = ir.Constant(context.get_value_type(kind), None)
    scalar = context.cast(builder, value, given, kind.dtype)
    first = builder.insert_element(empty, scalar, cgutils.int32_t(0))
    zeros = ir.Constant(ir.VectorType(cgutils.int32_t, kind.count), None)
    return builder.shuffle_vector(first, empty, zeros)


def _first_lanes(*kinds: Native) -> Native:
    return next((kind for kind in kinds if isinstance(kind, LanesType)), None)


def _operands(
    context: Native, builder: Native, kinds: Native, values: Native, kind: LanesType
) -> list[Native]:
    return [_broadcast(context, builder, v, k, kind) for v, k in zip(values, kinds, strict=True)]


def _comparer(builder: Native, kind: LanesType) -> Native:
    if isinstance(kind.dtype, types.Float):
        return builder.fcmp_ordered
    return builder.icmp_signed if kind.dtype.signed else builder.icmp_unsigned


def _define_operator(function: Native, for_floats: str, for_integers: str) -> None:
    compares = not for_integers.isidentifier()

    @type_callable(function)
    def infer(context: Native) -> Callable[..., Native]:
        def typer(left: Native, right: Native) -> Native:
            kind = _first_lanes(left, right)
            return LanesType(types.boolean, kind.count) if kind is not None and compares else kind

        return typer

    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        kind = _first_lanes(*signature.args)
        left, right = _operands(context, builder, signature.args, args, kind)
        if compares:
            return _comparer(builder, kind)(for_integers, left, right)
        floats = isinstance(kind.dtype, types.Float)
        return getattr(builder, for_floats if floats else for_integers)(left, right)

    for pair in (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType):
        lower_builtin(function, *pair)(emit)


for _definition in [
    (operator.add, "fadd", "add"),
    (operator.sub, "fsub", "sub"),
    (operator.mul, "fmul", "mul"),
    (operator.truediv, "fdiv", "sdiv"),
    (operator.and_, "and_", "and_"),
    (operator.or_, "or_", "or_"),
    (operator.rshift, "lshr", "lshr"),
    (operator.gt, ">", ">"),
    (operator.lt, "<", "<"),
    (operator.eq, "==", "=="),
]:
    _define_operator(*_definition)


def _pointer(
    context: Native, builder: Native, signature: Native, args: Native, kind: LanesType
) -> Native:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), context.get_value_type(kind).as_pointer())


@intrinsic(prefer_literal=True)
def load(typing: Native, array: Native, offset: Native, count: Native) -> Native:
    """``count`` consecutive items of a contiguous array, from a flat offset."""
    kind = LanesType(array.dtype, count.literal_value)

    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        return builder.load(_pointer(context, builder, signature, args, kind), align=1)

    return kind(array, offset, count), emit


@intrinsic
def store(typing: Native, array: Native, offset: Native, values: Native) -> Native:
    def emit(context: Native, builder: Native, signature: Native, args: Native) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, values), align=1)

    return (types.void(array, offset, values), emit) if array.dtype == values.dtype else None


@intrinsic(prefer_literal=True)
def splat(typing: Native, value: Native, count: Native) -> Native:
    kind = LanesType(types.unliteral(value), count.literal_value)

    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        return _broadcast(context, builder, args[0], value, kind)

    return kind(value, count), emit


@intrinsic
def where(typing: Native, condition: Native, chosen: Native, other: Native) -> Native:
    kind = _first_lanes(chosen, other) or LanesType(chosen, condition.count)

    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        return builder.select(
            args[0], *_operands(context, builder, signature.args[1:], args[1:], kind)
        )

    return kind(condition, chosen, other), emit


@intrinsic
def any_lane(typing: Native, condition: Native) -> Native:
    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        bits = ir.IntType(condition.count)
        return builder.icmp_unsigned("!=", builder.bitcast(args[0], bits), bits(0))

    return types.boolean(condition), emit


@intrinsic
def to_bits(typing: Native, condition: Native) -> Native:
    """A condition on 32 lanes, as the bits of a uint32."""

    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        return builder.bitcast(args[0], ir.IntType(32))

    return types.uint32(condition), emit


@intrinsic
def lowest_bit(typing: Native, word: Native) -> Native:
    """The position of the lowest bit that is set, of which there must be one."""

    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        return builder.cttz(args[0], cgutils.true_bit)

    return word(word), emit


@intrinsic
def convert(typing: Native, values: Native, dtype: Native) -> Native:
    """Floats or signed integers to doubles, or anything to narrower integers."""
    kind = LanesType(dtype.dtype, values.count)

    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        if isinstance(kind.dtype, types.Float):
            cast = builder.fpext if isinstance(values.dtype, types.Float) else builder.sitofp
        else:
            cast = builder.fptosi if isinstance(values.dtype, types.Float) else builder.trunc
        return cast(args[0], context.get_value_type(kind))

    return kind(values, dtype), emit


@intrinsic(prefer_literal=True)
def repeat_word(typing: Native, word: Native, like: Native, count: Native) -> Native:
    """Lanes of an array's type, filled with the bits of a uint32. Cheaper than a byte's splat."""
    kind = LanesType(like.dtype, count.literal_value)
    words = LanesType(types.uint32, kind.count * kind.dtype.bitwidth // 32)

    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        filled = _broadcast(context, builder, args[0], word, words)
        return builder.bitcast(filled, context.get_value_type(kind))

    return kind(word, like, count), emit


@intrinsic
def lookup(typing: Native, table: Native, index: Native) -> Native:
    """``table[index % count]`` in each lane, for a register of words. Needs ``HAS_LOOKUP``."""

    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        floats = ir.VectorType(ir.FloatType(), table.count)
        kind = ir.FunctionType(floats, [floats, args[1].type])
        permute = cgutils.get_or_insert_function(builder.module, kind, _PERMUTE[REGISTER_BYTES])
        found = builder.call(permute, [builder.bitcast(args[0], floats), args[1]])
        return builder.bitcast(found, args[0].type)

    return table(table, index), emit


def _call_llvm(name: str, kind: LanesType) -> Callable[..., Native]:
    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        vector = context.get_value_type(kind)
        function = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector, [vector] * len(args)),
            f"llvm.{name}.v{kind.count}f{kind.dtype.bitwidth}",
        )
        return builder.call(function, _operands(context, builder, signature.args, args, kind))

    return emit


@intrinsic
def multiply_add(typing: Native, left: Native, right: Native, addend: Native) -> Native:
    kind = _first_lanes(left, right, addend)
    return kind(left, right, addend), _call_llvm("fmuladd", kind)


@intrinsic
def absolute(typing: Native, values: Native) -> Native:
    return values(values), _call_llvm("fabs", values)


@intrinsic
def square_root(typing: Native, values: Native) -> Native:
    return values(values), _call_llvm("sqrt", values)


@intrinsic
def low_bits_as_exponent(typing: Native, values: Native) -> Native:
    """The doubles whose exponent fields are the low bits of the given doubles."""

    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        words = ir.VectorType(ir.IntType(64), values.count)
        shifted = builder.shl(builder.bitcast(args[0], words), words([52] * values.count))
        return builder.bitcast(shifted, args[0].type)

    return values(values), emit


def _extreme(comparison: str) -> Callable[..., Native]:
    """Reduce the lanes to one, by comparing halves."""

    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        values = args[0]
        compare = _comparer(builder, signature.args[0])
        while (half := values.type.count // 2) > 0:
            positions = ir.VectorType(cgutils.int32_t, half)
            left, right = (
                builder.shuffle_vector(values, values, positions(list(range(first, first + half))))
                for first in (0, half)
            )
            values = builder.select(compare(comparison, left, right), left, right)
        return builder.extract_element(values, cgutils.int32_t(0))

    return emit


@intrinsic
def lowest(typing: Native, values: Native) -> Native:
    return values.dtype(values), _extreme("<")


@intrinsic
def highest(typing: Native, values: Native) -> Native:
    return values.dtype(values), _extreme(">")


@intrinsic
def minimum(typing: Native, left: Native, right: Native) -> Native:
    return left(left, right), _choose("<", left)


@intrinsic
def maximum(typing: Native, left: Native, right: Native) -> Native:
    return left(left, right), _choose(">", left)


def _choose(comparison: str, kind: LanesType) -> Callable[..., Native]:
    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        left, right = _operands(context, builder, signature.args, args, kind)
        return builder.select(_comparer(builder, kind)(comparison, left, right), left, right)

    return emit

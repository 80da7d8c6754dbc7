"""Lowers the pure ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from enzpy.compiler.backend.text import Code, llvm_type, memory_type, suffix
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Stmt
from enzpy.compiler.ir.types import BOOL, F64, INT, Type

# Calls a function of floats by its name in C: given the code, that name, the LLVM type and the operands.
MathCall = Callable[[Code, str, str, Sequence[str]], str]

_ON_INTEGERS = {
    ops.ADD: "add",
    ops.SUB: "sub",
    ops.MUL: "mul",
    ops.AND: "and",
    ops.OR: "or",
    ops.XOR: "xor",
    ops.WRAPPING_ADD: "add",
    ops.WRAPPING_SUB: "sub",
    ops.WRAPPING_MUL: "mul",
    ops.LT: "icmp slt",
    ops.LE: "icmp sle",
    ops.EQ: "icmp eq",
    ops.NE: "icmp ne",
    ops.UNSIGNED_LT: "icmp ult",
}
# A product may always fuse into a sum; whether it does is the sum's to say.
_ON_FLOATS = {
    ops.ADD: "fadd",
    ops.SUB: "fsub",
    ops.MUL: "fmul contract",
    ops.DIV: "fdiv",
    ops.NEG: "fneg",
    ops.LT: "fcmp olt",
    ops.LE: "fcmp ole",
    ops.EQ: "fcmp oeq",
    ops.NE: "fcmp une",
}
_INTEGER_INTRINSICS = {ops.MIN: "smin", ops.MAX: "smax"}
_FLOAT_INTRINSICS = {
    ops.MIN: "minimum",
    ops.MAX: "maximum",
    ops.ABS: "fabs",
    ops.NORM: "sqrt",
    **{op: op.name for op in (ops.SQRT, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT, ops.COPYSIGN)},
}
_OVERFLOWING = {ops.ADD_FITS: "sadd", ops.SUB_FITS: "ssub", ops.MUL_FITS: "smul"}


def lower_pure(code: Code, stmt: Stmt, args: Sequence[str], flags: str, math: MathCall, lanes: int = 0) -> str:
    """`flags` are those of a float sum. Given `lanes`, the operands and the result are vectors."""
    op, operand, hint = stmt.op, stmt.args[-1].type, stmt.result.name
    type_, test = llvm_type(operand, lanes), llvm_type(BOOL, lanes)
    if op is ops.SELECT:
        return code.let(f"select {test} {args[0]}, {type_} {args[1]}, {type_} {args[2]}", hint)
    if op is ops.CAST:
        return _cast(code, args[0], operand, stmt.result.type, lanes)
    if op in (ops.STOP, ops.WITH_SLOPE, ops.BUDGET):
        return args[0]
    instructions, intrinsics = (
        (_ON_FLOATS, _FLOAT_INTRINSICS) if operand.is_float else (_ON_INTEGERS, _INTEGER_INTRINSICS)
    )
    if op in instructions:
        return code.let(f"{instructions[op]}{flags} {type_} {', '.join(args)}", hint)
    if op in intrinsics:
        return code.call(type_, f"llvm.{intrinsics[op]}.{suffix(operand, lanes)}", *((type_, arg) for arg in args))
    if op is ops.STRONG_MUL:
        # The factor is cleared, not the product, which can then fuse into a sum. NaN times zero is still NaN.
        is_zero = code.let(f"fcmp ueq {type_} {args[0]}, zeroinitializer")
        factor = code.let(f"select {test} {is_zero}, {type_} zeroinitializer, {type_} {args[1]}")
        return code.let(f"fmul contract {type_} {args[0]}, {factor}", hint)
    if operand.is_float:
        return math(code, op.name, type_, args)
    return _on_integers(code, stmt, lanes, *args)


def _cast(code: Code, x: str, source: Type, target: Type, lanes: int) -> str:
    before, after = llvm_type(source, lanes), llvm_type(target, lanes)
    if target is BOOL:
        return code.let(f"{'fcmp une' if source.is_float else 'icmp ne'} {before} {x}, zeroinitializer")
    if target is INT and source.is_float:
        return code.call(after, f"llvm.fptosi.sat.{suffix(INT, lanes)}.{suffix(source, lanes)}", (before, x))
    if source.is_float:
        how = "fpext" if target is F64 else "fptrunc"
    else:
        how = "zext" if target is INT else "uitofp" if source is BOOL else "sitofp"
    return code.let(f"{how} {before} {x} to {after}")


def _on_integers(code: Code, stmt: Stmt, lanes: int, x: str, y: str = "") -> str:
    op, word, test = stmt.op, llvm_type(INT, lanes), llvm_type(BOOL, lanes)

    def spelled(operand: str | int) -> str:
        return f"splat (i64 {operand})" if lanes and isinstance(operand, int) else str(operand)

    def do(instruction: str, first: str | int, second: str | int) -> str:
        return code.let(f"{instruction} {word} {spelled(first)}, {spelled(second)}")

    def select(condition: str, then: str | int, otherwise: str | int) -> str:
        return code.let(f"select {test} {condition}, {word} {spelled(then)}, {word} {spelled(otherwise)}")

    def negated(condition: str) -> str:
        return code.let(f"xor {test} {condition}, {'splat (i1 true)' if lanes else 'true'}")

    if op is ops.NEG:
        return do("sub", 0, x)
    if op is ops.NOT:
        return negated(x)
    if op is ops.OFFSET:
        return code.let(f"getelementptr {memory_type(stmt.result.type.pointee)}, ptr {x}, i64 {y}", stmt.result.name)
    if op is ops.DISTANCE:
        gap = do("sub", *(code.let(f"ptrtoint ptr {pointer} to i64") for pointer in (x, y)))
        return do("sdiv", gap, stmt.args[0].type.pointee.size)
    if op in _OVERFLOWING:
        name, both = f"llvm.{_OVERFLOWING[op]}.with.overflow.{suffix(INT, lanes)}", f"{{ {word}, {test} }}"
        return negated(code.let(f"extractvalue {both} {code.call(both, name, (word, x), (word, y))}, 1"))
    if op in (ops.WRAP_INDEX, ops.IN_BOUNDS):
        wrapped = select(do("icmp slt", x, 0), do("add", x, y), x)
        return wrapped if op is ops.WRAP_INDEX else do("icmp ult", wrapped, y)
    if op is ops.SHIFT_RIGHT:
        return do("ashr", x, select(do("icmp ult", y, 64), y, 63))
    if op in (ops.SHIFT_LEFT, ops.UNSIGNED_SHIFT_RIGHT):
        return select(do("icmp ult", y, 64), do("shl" if op is ops.SHIFT_LEFT else "lshr", x, y), 0)

    # A division may have been hoisted above the check of its divisor, so it must never trap.
    if op in (ops.UNSIGNED_DIV, ops.UNSIGNED_MOD):
        by_zero = do("icmp eq", y, 0)
        return select(by_zero, 0, do("udiv" if op is ops.UNSIGNED_DIV else "urem", x, select(by_zero, 1, y)))
    assert op in (ops.FLOOR_DIV, ops.MOD), op
    awkward = do("icmp ult", do("add", y, 1), 2)  # 0 or -1
    divisor = select(awkward, 1, y)
    rest = do("srem", x, divisor)
    overshot = code.let(f"and {test} {do('icmp ne', rest, 0)}, {do('icmp slt', do('xor', rest, y), 0)}")
    if op is ops.MOD:
        return select(overshot, do("add", rest, y), rest)
    return select(awkward, do("mul", x, y), do("sub", do("sdiv", x, divisor), select(overshot, 1, 0)))

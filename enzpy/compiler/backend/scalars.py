"""Lowers the pure ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from enzpy.compiler.backend.text import Code, llvm_type, memory_type
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Stmt
from enzpy.compiler.ir.types import BOOL, F32, F64, INT, Type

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
    **{op: op.name for op in (ops.SQRT, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT, ops.COPYSIGN)},
}
_OVERFLOWING = {ops.ADD_FITS: "sadd", ops.SUB_FITS: "ssub", ops.MUL_FITS: "smul"}
_SUFFIXES = {F64: "f64", F32: "f32", INT: "i64"}


def lower_pure(code: Code, stmt: Stmt, args: Sequence[str], flags: str, math: MathCall) -> str:
    """`flags` are those of a float sum."""
    op, operand, hint = stmt.op, stmt.args[-1].type, stmt.result.name
    type_ = llvm_type(operand)
    if op is ops.SELECT:
        return code.let(f"select i1 {args[0]}, {type_} {args[1]}, {type_} {args[2]}", hint)
    if op is ops.CAST:
        return _cast(code, args[0], operand, stmt.result.type)
    if op is ops.STOP:
        return args[0]
    instructions, intrinsics = (
        (_ON_FLOATS, _FLOAT_INTRINSICS) if operand.is_float else (_ON_INTEGERS, _INTEGER_INTRINSICS)
    )
    if op in instructions:
        return code.let(f"{instructions[op]}{flags} {type_} {', '.join(args)}", hint)
    if op in intrinsics:
        return code.call(type_, f"llvm.{intrinsics[op]}.{_SUFFIXES[operand]}", *((type_, arg) for arg in args))
    if op is ops.STRONG_MUL:
        product = code.let(f"fmul contract {type_} {args[0]}, {args[1]}")
        return code.let(f"select i1 {code.let(f'fcmp oeq {type_} {args[0]}, 0.0')}, {type_} 0.0, {type_} {product}")
    if operand.is_float:
        return math(code, op.name, type_, args)
    return _on_integers(code, stmt, *args)


def _cast(code: Code, x: str, source: Type, target: Type) -> str:
    before, after = llvm_type(source), llvm_type(target)
    if target is BOOL:
        return code.let(f"fcmp une {before} {x}, 0.0" if source.is_float else f"icmp ne {before} {x}, 0")
    if target is INT and source.is_float:
        return code.call(after, f"llvm.fptosi.sat.i64.{_SUFFIXES[source]}", (before, x))
    if source.is_float:
        how = "fpext" if target is F64 else "fptrunc"
    else:
        how = "zext" if target is INT else "uitofp" if source is BOOL else "sitofp"
    return code.let(f"{how} {before} {x} to {after}")


def _on_integers(code: Code, stmt: Stmt, x: str, y: str = "") -> str:
    op, let = stmt.op, code.let

    def select(condition: str, then: str, otherwise: str) -> str:
        return let(f"select i1 {let(condition)}, i64 {then}, i64 {otherwise}")

    if op is ops.NEG:
        return let(f"sub i64 0, {x}")
    if op is ops.NOT:
        return let(f"xor i1 {x}, true")
    if op is ops.OFFSET:
        return let(f"getelementptr {memory_type(stmt.result.type.pointee)}, ptr {x}, i64 {y}", stmt.result.name)
    if op is ops.DISTANCE:
        gap = let(f"sub i64 {let(f'ptrtoint ptr {x} to i64')}, {let(f'ptrtoint ptr {y} to i64')}")
        return let(f"sdiv i64 {gap}, {stmt.args[0].type.pointee.size}")
    if op in _OVERFLOWING:
        pair = code.call("{ i64, i1 }", f"llvm.{_OVERFLOWING[op]}.with.overflow.i64", ("i64", x), ("i64", y))
        return let(f"xor i1 {let(f'extractvalue {{ i64, i1 }} {pair}, 1')}, true")
    if op in (ops.WRAP_INDEX, ops.IN_BOUNDS):
        wrapped = select(f"icmp slt i64 {x}, 0", let(f"add i64 {x}, {y}"), x)
        return wrapped if op is ops.WRAP_INDEX else let(f"icmp ult i64 {wrapped}, {y}")
    if op is ops.SHIFT_RIGHT:
        return let(f"ashr i64 {x}, {select(f'icmp ult i64 {y}, 64', y, '63')}")
    if op in (ops.SHIFT_LEFT, ops.UNSIGNED_SHIFT_RIGHT):
        return select(f"icmp ult i64 {y}, 64", let(f"{'shl' if op is ops.SHIFT_LEFT else 'lshr'} i64 {x}, {y}"), "0")

    # A division may have been hoisted above the check of its divisor, so it must never trap.
    if op in (ops.UNSIGNED_DIV, ops.UNSIGNED_MOD):
        result = let(f"{'udiv' if op is ops.UNSIGNED_DIV else 'urem'} i64 {x}, {select(f'icmp eq i64 {y}, 0', '1', y)}")
        return select(f"icmp eq i64 {y}, 0", "0", result)
    assert op in (ops.FLOOR_DIV, ops.MOD), op
    awkward = f"icmp ult i64 {let(f'add i64 {y}, 1')}, 2"  # 0 or -1
    divisor = select(awkward, "1", y)
    rest = let(f"srem i64 {x}, {divisor}")
    opposed = let(f"icmp slt i64 {let(f'xor i64 {rest}, {y}')}, 0")
    overshot = f"and i1 {let(f'icmp ne i64 {rest}, 0')}, {opposed}"
    if op is ops.MOD:
        return select(overshot, let(f"add i64 {rest}, {y}"), rest)
    quotient = let(f"sub i64 {let(f'sdiv i64 {x}, {divisor}')}, {select(overshot, '1', '0')}")
    return select(awkward, let(f"mul i64 {x}, {y}"), quotient)

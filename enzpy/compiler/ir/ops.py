"""The ops, each declared once with its effects and cost. Those of matrices and of launches are beside their users."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from enzpy.compiler.ir.attributes import (
    Allocation,
    Atomic,
    Branch,
    Callback,
    Callee,
    Contraction,
    Differentiation,
    Export,
    Failure,
    Loop,
    Positions,
    Rewrite,
    Rule,
    StackSlot,
    StaleView,
)
from enzpy.compiler.ir.nodes import Op, Stmt, Value


def _touched(stmt: Stmt, positions: Positions | None) -> tuple[Value, ...]:
    if stmt.op.data_operands is not None or stmt.op in (PUSH, POP):
        return stmt.args[:1]
    operands = stmt.args if positions is None else [stmt.args[k] for k in positions]
    return tuple(x for x in operands if x.type.is_pointer)


def pointers_read(stmt: Stmt) -> tuple[Value, ...]:
    """What the statement itself may read, leaving its blocks aside."""
    return _touched(stmt, stmt.attrs.reads) if stmt.op.reads else ()


def pointers_written(stmt: Stmt) -> tuple[Value, ...]:
    return _touched(stmt, stmt.attrs.writes) if stmt.op.writes else ()


def keeps_order(stmt: Stmt) -> bool:
    """Whether its place among effects shows. Of several checks that the user did not write, any may fail first."""
    return stmt.op.observable and (stmt.op is not CHECK or stmt.attr(Failure).explicit)


def _pure(name: str, fold: Callable[..., Any] | None = None, **traits: Any) -> Op:
    return Op(name, pure=True, fold=fold, **traits)


def _unsigned(function: Callable[[int, int], Any]) -> Callable[[int, int], Any]:
    return lambda a, b: function(a % 2**64, b % 2**64)


def _fits(function: Callable[[int, int], int]) -> Callable[[int, int], bool]:
    return lambda a, b: -(2**63) <= function(a, b) < 2**63


# Arithmetic. On integers these never overflow: the front end has checked, or knows. The `wrapping` ones may.
ADD = _pure("add", operator.add, commutative=True, attributes=Contraction)
SUB = _pure("sub", operator.sub, attributes=Contraction)
MUL = _pure("mul", operator.mul, commutative=True)
NEG = _pure("neg", operator.neg)
DIV = _pure("div", operator.truediv, cost=8)
MIN = _pure("min", np.minimum, commutative=True)  # NaN wins, as in NumPy
MAX = _pure("max", np.maximum, commutative=True)
# Of floats, as in Python: the first, unless the second is less or greater. Only derivatives tell them from a select.
PYTHON_MIN, PYTHON_MAX = _pure("python_min", min), _pure("python_max", max)
MINIMA, MAXIMA = (MIN, PYTHON_MIN), (MAX, PYTHON_MAX)
EXTREMES = (*MINIMA, *MAXIMA)
ABS = _pure("abs", abs)
STRONG_MUL = _pure("strong_mul", lambda a, b: a * b if a else a, cost=2)  # 0 if the first is 0, whatever the second
STOP = _pure("stop_gradient", lambda a: a, cost=0)
WITH_SLOPE = _pure("with_slope", cost=0)  # the first operand, with the derivative of the second
# (y, x, condition): y, but where the condition holds its derivative in x is NaN. See `autodiff/indeterminate.py`.
INDETERMINATE = _pure("indeterminate", cost=0)
# (y, x): the constant y, which a function of x tends to. It is flat, unless a logarithm's pole has made x infinite.
LIMIT = _pure("limit", cost=0)
SCALE_SLOPE = _pure("scale_slope", cost=0)  # (y, w): y, with its derivative times w, which no guard holds back

WRAPPING_ADD = _pure("wrapping_add", operator.add, commutative=True)
WRAPPING_SUB = _pure("wrapping_sub", operator.sub)
WRAPPING_MUL = _pure("wrapping_mul", operator.mul, commutative=True)
ADD_FITS = _pure("add_fits", _fits(operator.add), predicate=True, commutative=True)
SUB_FITS = _pure("sub_fits", _fits(operator.sub), predicate=True)
MUL_FITS = _pure("mul_fits", _fits(operator.mul), predicate=True, commutative=True)
WRAPPING = {ADD: WRAPPING_ADD, SUB: WRAPPING_SUB, MUL: WRAPPING_MUL}
FITS = {ADD: ADD_FITS, SUB: SUB_FITS, MUL: MUL_FITS}

# Division rounds down, and gives 0 for a divisor of 0.
FLOOR_DIV = _pure("floor_div", lambda a, b: b and a // b, cost=12)
MOD = _pure("mod", lambda a, b: b and a % b, cost=12)
UNSIGNED_DIV = _pure("unsigned_div", _unsigned(lambda a, b: b and a // b), cost=10)
UNSIGNED_MOD = _pure("unsigned_mod", _unsigned(lambda a, b: b and a % b), cost=10)

# Bits of integers, and logic on bools. A shift by 64 or more moves every bit out.
AND = _pure("and", operator.and_, commutative=True)
OR = _pure("or", operator.or_, commutative=True)
XOR = _pure("xor", operator.xor, commutative=True)
NOT = _pure("not", operator.not_, predicate=True)
SHIFT_LEFT = _pure("shift_left", lambda a, b: a << min(b % 2**64, 64))
SHIFT_RIGHT = _pure("shift_right", lambda a, b: a >> min(b % 2**64, 64))
UNSIGNED_SHIFT_RIGHT = _pure("unsigned_shift_right", _unsigned(lambda a, b: a >> min(b, 64)))

LT = _pure("lt", operator.lt, predicate=True)
LE = _pure("le", operator.le, predicate=True)
EQ = _pure("eq", operator.eq, predicate=True, commutative=True)
NE = _pure("ne", operator.ne, predicate=True, commutative=True)
UNSIGNED_LT = _pure("unsigned_lt", _unsigned(operator.lt), predicate=True)
SELECT = _pure("select")
CAST = _pure("cast")  # between bools, integers and floats; a float is truncated, and saturates

BUDGET = _pure("budget", cost=0)  # (count, snapshots): the count of a checkpointed loop
IN_BOUNDS = _pure("in_bounds", lambda i, n: -n <= i < n, predicate=True)
WRAP_INDEX = _pure("wrap_index", lambda i, n: i + n if i < 0 else i, cost=2)
OFFSET = _pure("offset")  # a pointer moved by a number of elements
DISTANCE = _pure("distance")  # in elements, from the second pointer to the first

# Functions of floats, under their names in C.
SQRT = _pure("sqrt", np.sqrt, cost=10)
NORM = _pure("norm", np.sqrt, cost=10)  # the root of a sum of squares, whose derivative at 0 is 0
FLOOR, CEIL = _pure("floor", np.floor), _pure("ceil", np.ceil)
TRUNC, RINT = _pure("trunc", np.trunc), _pure("rint", np.rint)
COPYSIGN = _pure("copysign", np.copysign)
EXP, EXP2, EXPM1, LOG, LOG2, LOG10, LOG1P, SIN, COS, TAN, SINH, COSH, TANH, CBRT, HYPOT, FMOD = (
    _pure(name, getattr(np, name), cost=30)
    for name in (
        *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"),
        *("sinh", "cosh", "tanh", "cbrt", "hypot", "fmod"),
    )
)
ASIN, ACOS, ATAN, ATAN2, ASINH, ACOSH, ATANH = (
    _pure(f"a{name}", getattr(np, f"arc{name}"), cost=60)
    for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
)
TANH_SLOPE = _pure("tanh_slope", cost=4)  # (x, tanh(x)): 1 / cosh(x)**2
POW = _pure("pow", np.power, cost=80)
ERF, ERFC = _pure("erf", math.erf, cost=60), _pure("erfc", math.erfc, cost=60)
LGAMMA, TGAMMA = _pure("lgamma", cost=100), _pure("tgamma", cost=100)

# Memory. An access is never checked: `check` is an op of its own, so that the reverse sweep need not repeat it.
ALLOC = Op("alloc", cost=20, attributes=Allocation)  # (elements)
LOAD = Op("load", data_operands=0, reads=True)
STORE = Op("store", data_operands=1, writes=True, attributes=Rewrite)
ACCUMULATE = Op("accumulate", data_operands=1, reads=True, writes=True)  # `+=` on a float, in any order
# An indivisible update that gives the old value.
ATOMIC = Op("atomic", data_operands=1, reads=True, writes=True, cost=20, attributes=Atomic)
# (pointer, lowest offset, elements): a copy that keeps the original's strides. It is dropped if neither is changed, or,
# given a fourth operand, if that pointer cannot overlap the original.
SNAPSHOT = Op("snapshot", reads=True, cost=100)
# (copy, original, condition): where that holds, NumPy has a view in place of the copy. See `checks/stale_views.py`.
STANDS_IN = Op("stands_in", reads=True, attributes=StaleView)
# (pointer, lowest offset, elements): the same memory, through which no derivative passes.
STOP_ARRAY = Op("stop_array")
# (pointer, *shape, *strides, wanted): hands an array to Python as a result.
EXPORT = Op("export", reads=True, observable=True, attributes=Export)
NEW_STACK = Op("stack", cost=20)
# (stack, *values) and (stack) -> values.
PUSH = Op("push", reads=True, writes=True, attributes=StackSlot)
POP = Op("pop", reads=True, writes=True, attributes=StackSlot)

CHECK = Op("check", observable=True, attributes=Failure)  # (condition, *details)
# A call into Python. A pointer that it returns is to fresh memory.
CALLBACK = Op("callback", reads=True, writes=True, observable=True, cost=1000, attributes=Callback)

THREADS = Op("threads")  # how many may share a parallel loop

# Control flow.
IF = Op("if", attributes=Branch)  # (condition), with two blocks
# (count, *initial); the body takes (counter, *carried) and yields the next carried values.
FOR = Op("for", attributes=Loop)
WHILE = Op("while", attributes=Loop)  # the same, and it also stops once its first carried value is false
FUNCTION = Op("function", attributes=Callee)  # see `calls.py`
CALL = Op("call")  # (function, *arguments)
LOOPS = (FOR, WHILE)

# Differentiation: see `regions.py`. None of these reaches the back end.
REVERSE = Op("reverse", reads=True, writes=True, attributes=Differentiation)
FORWARD = Op("forward", reads=True, writes=True, attributes=Differentiation)
REGIONS = frozenset((REVERSE, FORWARD))
CUSTOM = Op("custom", reads=True, attributes=Rule)
CLOBBER = Op("clobber", writes=True, observable=True)  # (*pointers) that the caller may overwrite between two passes
SUSPEND = Op("suspend", reads=True, writes=True, observable=True)  # where the two passes of split mode meet

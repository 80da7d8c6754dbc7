"""Operators that emit straight-line IR, so that one formula serves every format and lane count.

No instruction carries a fast-math flag and every fused multiply-add is explicit. LLVM may therefore not change a
rounding, which is what makes scalar and vector code agree.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from .formats import DOUBLE, Format, Type


@dataclass
class Body:
    """The instructions of one function, and the intrinsics they need declared."""

    type: Type
    lines: list[str] = field(default_factory=list)
    declarations: set[str] = field(default_factory=set)

    def emit(self, instruction: str) -> str:
        name = f"%t{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def retyped(self, type_: Type) -> Body:
        """A view that emits into the same function with another type."""
        return Body(type_, self.lines, self.declarations)

    def real(self, value: Real | float) -> Real:
        if isinstance(value, Real):
            return value
        literal = f"0x{DOUBLE.encode(self.type.format.round(value)):016X}"  # LLVM spells floats as doubles too.
        return Real(self, self.type.splat(self.type.format.name, literal))

    def bits(self, value: Bits | int) -> Bits:
        if isinstance(value, Bits):
            return value
        return Bits(self, self.type.splat(f"i{self.type.format.bits}", str(value)))

    def intrinsic(self, name: str, *operands: Real | float) -> Real:
        callee = f"{self.type} @llvm.{name}.{self.type.suffix}"
        self.declarations.add(f"declare {callee}({', '.join(str(self.type) for _ in operands)})")
        arguments = self.type.annotate(self.real(operand).name for operand in operands)
        return Real(self, self.emit(f"call {callee}({arguments})"))


@dataclass(frozen=True, eq=False)
class Real:
    """A floating-point value. As in Python, a comparison with NaN is false."""

    body: Body
    name: str

    def _apply(self, opcode: str, other: Real | float) -> str:
        return self.body.emit(f"{opcode} {self.body.type} {self.name}, {self.body.real(other).name}")

    def __add__(self, other: Real | float) -> Real:
        return Real(self.body, self._apply("fadd", other))

    def __sub__(self, other: Real | float) -> Real:
        return Real(self.body, self._apply("fsub", other))

    def __mul__(self, other: Real | float) -> Real:
        return Real(self.body, self._apply("fmul", other))

    def __truediv__(self, other: Real | float) -> Real:
        return Real(self.body, self._apply("fdiv", other))

    def __rtruediv__(self, other: float) -> Real:
        return self.body.real(other) / self

    def __neg__(self) -> Real:
        return Real(self.body, self.body.emit(f"fneg {self.body.type} {self.name}"))

    def __abs__(self) -> Real:
        return self.body.intrinsic("fabs", self)

    def __lt__(self, other: Real | float) -> Mask:
        return Mask(self.body, self._apply("fcmp olt", other))

    def __gt__(self, other: Real | float) -> Mask:
        return Mask(self.body, self._apply("fcmp ogt", other))

    def equals(self, other: Real | float) -> Mask:
        return Mask(self.body, self._apply("fcmp oeq", other))

    def at_most(self, limit: float) -> Real:
        """Keeps NaN, and unlike `llvm.minimum` is one instruction on x86."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: float) -> Real:
        return (self < limit).select(limit, self)

    def with_sign_of(self, other: Real) -> Real:
        return self.body.intrinsic("copysign", self, other)

    def convert(self, format_: Format) -> Real:
        """The nearest value in the other format."""
        target = self.body.retyped(replace(self.body.type, format=format_))
        opcode = "fpext" if format_ is DOUBLE else "fptrunc"
        return Real(target, target.emit(f"{opcode} {self.body.type} {self.name} to {target.type}"))

    def as_bits(self) -> Bits:
        return Bits(self.body, self.body.emit(f"bitcast {self.body.type} {self.name} to {self.body.type.integer}"))


@dataclass(frozen=True, eq=False)
class Bits:
    """An unsigned integer as wide as the format. Arithmetic wraps."""

    body: Body
    name: str

    def _apply(self, opcode: str, other: Bits | int) -> str:
        return self.body.emit(f"{opcode} {self.body.type.integer} {self.name}, {self.body.bits(other).name}")

    def __add__(self, other: Bits | int) -> Bits:
        return Bits(self.body, self._apply("add", other))

    def __sub__(self, other: Bits | int) -> Bits:
        return Bits(self.body, self._apply("sub", other))

    def __and__(self, other: Bits | int) -> Bits:
        return Bits(self.body, self._apply("and", other))

    def __or__(self, other: Bits | int) -> Bits:
        return Bits(self.body, self._apply("or", other))

    def __xor__(self, other: Bits | int) -> Bits:
        return Bits(self.body, self._apply("xor", other))

    def __lshift__(self, count: int) -> Bits:
        return Bits(self.body, self._apply("shl", count))

    def __rshift__(self, count: int) -> Bits:
        return Bits(self.body, self._apply("lshr", count))

    def __lt__(self, other: Bits | int) -> Mask:
        return Mask(self.body, self._apply("icmp ult", other))

    def as_real(self) -> Real:
        return Real(self.body, self.body.emit(f"bitcast {self.body.type.integer} {self.name} to {self.body.type}"))


@dataclass(frozen=True, eq=False)
class Mask:
    """One truth value per lane."""

    body: Body
    name: str

    def __and__(self, other: Mask) -> Mask:
        return Mask(self.body, self.body.emit(f"and {self.body.type.mask} {self.name}, {other.name}"))

    def __or__(self, other: Mask) -> Mask:
        return Mask(self.body, self.body.emit(f"or {self.body.type.mask} {self.name}, {other.name}"))

    def select(self, if_true: Real | float, if_false: Real | float) -> Real:
        body = self.body
        choices = f"{body.type} {body.real(if_true).name}, {body.type} {body.real(if_false).name}"
        return Real(body, body.emit(f"select {body.type.mask} {self.name}, {choices}"))


@dataclass(frozen=True)
class Partial:
    """The results of a formula that holds only where `valid` does. The other lanes go to libm."""

    results: tuple[Real, ...]
    valid: Mask


def fma(a: Real, b: Real | float, c: Real | float) -> Real:
    """a * b + c, rounded once."""
    return a.body.intrinsic("fma", a, b, c)

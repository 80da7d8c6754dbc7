"""Tagged numbers: those whose type depends on the path taken, as that of `max(x[i], 0.0)` does for a float32 `x`.

Such a number is held in the type that promotion gives, and has a flag for each type that it may really have. Where the
holder cannot represent a case, that has an IR value of its own. Most uses read only the holder, and the rest is dead.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

import numpy as np

from enzpy.compiler.frontend.values.objects import DType, Object, Scalar
from enzpy.compiler.ir.nodes import Value

NumberType = tuple[DType, bool]  # and whether it is weak


class Home(IntEnum):
    """Where the value of a case is. A later one can stand for an earlier."""

    ZERO = 0  # in the holder; it is a zero, or the NaN that one made
    HELD = 1  # in the holder
    OWN = 2  # apart, and rounded or wrapped in the holder
    TOTAL = 3  # apart, while the holder has the same sum in its own precision


class Form(NamedTuple):
    """What is known of a case while compiling."""

    dtype: DType
    weak: bool
    home: Home
    constant: float | None = None

    @property
    def type(self) -> NumberType:
        return self.dtype, self.weak

    @property
    def is_held(self) -> bool:
        return self.home <= Home.HELD

    @property
    def has_value(self) -> bool:
        """Whether it needs an IR value of its own."""
        return not self.is_held and self.constant is None

    def moved(self, old: DType, new: DType) -> Form:
        """The same case in another holder."""
        if self.constant is not None:
            return form_of_constant(self.type, self.constant, new)
        fits = any(_holds(new, dtype) for dtype in (old, self.dtype))
        return self._replace(home=Home.OWN) if self.home is Home.HELD and not fits else self


class Case(NamedTuple):
    form: Form
    when: Value
    ir: Value | None = None  # its value, if that is neither held nor constant


@dataclass(frozen=True, slots=True)
class Tagged(Scalar):
    cases: tuple[Case, ...] = ()

    def ir_values(self) -> Iterator[Value]:
        yield self.ir
        yield from (ir for case in self.cases for ir in (case.when, case.ir) if ir is not None)


def is_held(x: Object) -> bool:
    return not isinstance(x, Tagged) or all(case.form.is_held for case in x.cases)


def holder(x: Object) -> Object:
    return Scalar(x.ir, x.dtype, x.weak) if isinstance(x, Tagged) else x


def untagged(x: Object) -> Object:
    """A plain number, if one has its value on every path."""
    return holder(x) if is_held(x) else x


def array_dtype(x: Scalar) -> DType:
    """That of an array made from it, which cannot depend on the path: one that loses no case."""
    if not isinstance(x, Tagged) or (x.dtype.kind == "f" and is_held(x)):
        return x.dtype
    return np.result_type(*(case.form.dtype for case in x.cases))


def _holds(wide: DType, dtype: DType) -> bool:
    return bool(np.can_cast(dtype, wide)) and not (dtype.kind in "iu" and dtype.itemsize == 8 and wide.kind == "f")


def form_of_constant(type_: NumberType, value: float, dtype: DType) -> Form:
    if dtype.kind == "f":
        with np.errstate(all="ignore"):
            is_float = isinstance(value, float) or abs(value) <= 2**53
            exact = is_float and (value != value or float(dtype.type(value)) == value)
    else:
        exact = dtype.kind == "b" or np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    return Form(*type_, Home.ZERO if value == 0 else Home.HELD if exact else Home.OWN, value)


def unite(forms: Sequence[Form]) -> Form:
    """One form for several of one dtype, in one holder."""

    def both(a: Form, b: Form) -> Form:
        constant = a.constant if repr(a.constant) == repr(b.constant) else None
        return Form(a.dtype, a.weak and b.weak, max(a.home, b.home), constant)

    return reduce(both, forms)

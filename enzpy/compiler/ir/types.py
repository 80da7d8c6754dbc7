"""The types of IR values. Every value is a scalar: an array is a pointer, with its extents and strides beside it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    name: str
    size: int
    is_float: bool = False
    element: Type | None = None  # what a pointer points to

    @property
    def is_pointer(self) -> bool:
        return self.element is not None

    @property
    def pointee(self) -> Type:
        assert self.element is not None, f"{self} is not a pointer"
        return self.element

    @property
    def loaded(self) -> Type:
        """The type of a value read from memory of this type."""
        return INT if self in NARROW_RANGES else self

    def __repr__(self) -> str:
        return self.name


BOOL = Type("bool", 1)
INT = Type("i64", 8)
F32 = Type("f32", 4, is_float=True)
F64 = Type("f64", 8, is_float=True)

# These exist only in memory: loads widen them and stores truncate.
I8, I16, I32 = Type("i8", 1), Type("i16", 2), Type("i32", 4)
U8, U16, U32 = Type("u8", 1), Type("u16", 2), Type("u32", 4)
NARROW_RANGES = {
    **{signed: (-(2 ** (8 * signed.size - 1)), 2 ** (8 * signed.size - 1) - 1) for signed in (I8, I16, I32)},
    **{unsigned: (0, 2 ** (8 * unsigned.size) - 1) for unsigned in (U8, U16, U32)},
}

INT_MIN, INT_MAX = -(2**63), 2**63 - 1
MAX_EXTENT = 2**48  # no array has more elements than this


@cache
def pointer(element: Type) -> Type:
    return Type(f"*{element.name}", 8, element=element)


STACK = pointer(Type("stack", 24))
CODE = Type("function", 0)  # see `calls.py`

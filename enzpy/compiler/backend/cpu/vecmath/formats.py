"""The two IEEE formats, and the LLVM scalar and vector types made of them."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    fraction_bits: int
    struct_code: str

    @property
    def bias(self) -> int:
        return (1 << (self.bits - self.fraction_bits - 2)) - 1

    @property
    def sign_mask(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to an integer, and leaves that integer in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits

    def round(self, number: float) -> float:
        return float(struct.unpack(self.struct_code, struct.pack(self.struct_code, number))[0])

    def encode(self, number: float) -> int:
        return int.from_bytes(struct.pack(self.struct_code, number), "little")

    def split(self, number: Fraction, count: int) -> list[float]:
        """`count` numbers of this format, largest first, whose sum is `number` to `count` times the precision."""
        parts = []
        for _ in range(count):
            parts.append(self.round(float(number)))
            number -= Fraction(parts[-1])
        return parts


DOUBLE = Format("double", bits=64, fraction_bits=52, struct_code="<d")
FLOAT = Format("float", bits=32, fraction_bits=23, struct_code="<f")


@dataclass(frozen=True)
class Type:
    format: Format
    lanes: int | None = None  # None for a scalar, which LLVM tells apart from a vector of one.

    @staticmethod
    def parse(text: str) -> Type:
        for format_ in (DOUBLE, FLOAT):
            if text == format_.name:
                return Type(format_)
            if vector := re.fullmatch(rf"<(1|2|4|8|16|32) x {format_.name}>", text):
                return Type(format_, int(vector[1]))
        raise ValueError(f"expected double, float or a vector of 1, 2, 4, 8, 16 or 32 of them, not `{text}`")

    def __str__(self) -> str:
        return self.shaped(self.format.name)

    @property
    def integer(self) -> str:
        return self.shaped(f"i{self.format.bits}")

    @property
    def mask(self) -> str:
        return self.shaped("i1")

    @property
    def suffix(self) -> str:
        """The type as the names of LLVM's intrinsics spell it."""
        return f"v{self.lanes}f{self.format.bits}" if self.lanes else f"f{self.format.bits}"

    def shaped(self, element: str) -> str:
        return f"<{self.lanes} x {element}>" if self.lanes else element

    def splat(self, element: str, literal: str) -> str:
        return f"splat ({element} {literal})" if self.lanes else literal

    def symbol(self, function: str) -> str:
        return f"@enzpy.{function}.{self.suffix}"

    def annotate(self, operands: Iterable[str]) -> str:
        return ", ".join(f"{self} {operand}" for operand in operands)

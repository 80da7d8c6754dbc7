"""The modes of differentiation."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Sized
from typing import Any


@dataclasses.dataclass(frozen=True, repr=False)
class Mode:
    """How to differentiate. Start from one of the named modes, and adjust it with `replace`."""

    __module__ = "enzpy"  # where a pickle finds the named modes

    reverse: bool
    split: bool = False
    return_primal: bool = False
    width: int | None = None  # None: that of the batch annotations, or 1
    modified_between: bool | tuple[bool, ...] = True
    strong_zero: bool = False

    def replace(self, **changes: Any) -> Mode:
        """A mode that differs in `width`, `modified_between`, `return_primal` or `strong_zero`."""
        for name, value in changes.items():
            if name not in _OPTIONS:
                raise TypeError(f"a mode has no option {name!r}; it has {', '.join(_OPTIONS)}")
            wanted, fits = _OPTIONS[name]
            if not fits(value):
                raise (ValueError if type(value) is int and name == "width" else TypeError)(
                    f"{name} must be {wanted}, not {value!r}"
                )
        return dataclasses.replace(self, **changes)

    def width_with(self, shadows: Iterable[Sized]) -> int:
        """The width of a call whose arguments have these shadows."""
        widths = {len(lanes) for lanes in shadows if lanes} | ({self.width} if self.width else set())
        if len(widths) > 1:
            raise ValueError(
                f"the mode and the shadows must agree on one width, but have {sorted(widths)}; "
                "give every `BatchDuplicated` that many shadows, and use it in place of `Duplicated`"
            )
        return max(widths, default=1)

    def _spelling(self) -> tuple[str, dict[str, Any]]:
        """The nearest named mode, and the options in which this one differs from it."""
        name = ("Reverse" if self.reverse else "Forward") + "Split" * self.split
        name += "WithPrimal" if self.return_primal else "NoPrimal" * self.split
        usual = globals()[name]
        return name, {key: getattr(self, key) for key in _OPTIONS if getattr(self, key) != getattr(usual, key)}

    def __repr__(self) -> str:
        name, changes = self._spelling()
        return f"{name}.replace({', '.join(f'{key}={x!r}' for key, x in changes.items())})" if changes else name

    def __reduce__(self) -> str | tuple[Any, ...]:
        name, changes = self._spelling()
        return name if self is globals()[name] else (operator.methodcaller("replace", **changes), (globals()[name],))


def _is_bool(value: object) -> bool:
    return isinstance(value, bool)


_OPTIONS: dict[str, tuple[str, Any]] = {
    "width": ("a positive int", lambda value: value is None or (type(value) is int and value > 0)),
    "modified_between": (
        "a bool, or a tuple with a bool for each argument",
        lambda value: _is_bool(value) or (isinstance(value, tuple) and all(map(_is_bool, value))),
    ),
    "return_primal": ("a bool", _is_bool),
    "strong_zero": ("a bool", _is_bool),
}

Forward = Mode(reverse=False)
ForwardWithPrimal = Mode(reverse=False, return_primal=True)
Reverse = Mode(reverse=True)
ReverseWithPrimal = Mode(reverse=True, return_primal=True)
ReverseSplitNoPrimal = Mode(reverse=True, split=True)
ReverseSplitWithPrimal = Mode(reverse=True, split=True, return_primal=True)

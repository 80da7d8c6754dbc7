"""The annotations that say what is to be differentiated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False)
class AnnotatedType:
    """`Active[float]` and its like."""

    activity: type[Annotation]
    type: Any

    def __repr__(self) -> str:
        return f"{self.activity.__name__}[{self.type.__name__ if isinstance(self.type, type) else self.type}]"


class Annotation:
    __slots__ = ("value",)
    shadows: tuple[Any, ...] = ()

    def __init__(self, value: Any) -> None:
        self.value = value

    def __class_getitem__(cls, type_: Any) -> AnnotatedType:
        return AnnotatedType(cls, type_)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value!r})"


class Const(Annotation):
    """No derivative with respect to the value is wanted."""

    __slots__ = ()


class Active(Annotation):
    """In reverse mode: a float, or an immutable structure of floats, whose derivative is returned."""

    __slots__ = ()


class Val(Annotation):
    """A value that the code is compiled for. The function receives the value itself."""

    __slots__ = ()


class Duplicated(Annotation):
    """A value and its shadow, which has the same structure and holds its derivative."""

    __slots__ = ("shadow",)

    def __init__(self, value: Any, shadow: Any) -> None:
        self.value = value
        self.shadow = shadow

    @property
    def shadows(self) -> tuple[Any, ...]:  # type: ignore[override]
        return (self.shadow,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value!r}, {self.shadow!r})"


class DuplicatedNoNeed(Duplicated):
    """Like `Duplicated`, but the final contents of the value's arrays are not wanted."""

    __slots__ = ()


class MixedDuplicated(Duplicated):
    """Like `Duplicated`, and the derivatives of floats that cannot be changed in place are returned."""

    __slots__ = ()


class BatchDuplicated(Annotation):
    """A value and several shadows, which are all computed in one pass."""

    __slots__ = ("shadows",)

    def __init__(self, value: Any, shadows: tuple[Any, ...]) -> None:
        if not isinstance(shadows, tuple | list) or not shadows:
            raise TypeError(f"{type(self).__name__} takes a tuple of one or more shadows; for one, use Duplicated")
        self.value = value
        self.shadows = tuple(shadows)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value!r}, {self.shadows!r})"


class BatchDuplicatedNoNeed(BatchDuplicated):
    """Like `BatchDuplicated`, but the final contents of the value's arrays are not wanted."""

    __slots__ = ()


BY_NAME: dict[str, type[Annotation]] = {
    annotation.__name__: annotation
    for annotation in (
        *(Const, Active, Val, Duplicated, DuplicatedNoNeed, MixedDuplicated),
        *(BatchDuplicated, BatchDuplicatedNoNeed),
    )
}

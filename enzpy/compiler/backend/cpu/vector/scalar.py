"""What code in lanes leaves to the scalar code around it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from enzpy.compiler.backend.lowering import Lowering
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import Stmt, Value
from enzpy.errors import Span


class ScalarLowering(Lowering, ABC):
    @abstractmethod
    def fail(self, failure: Failure, details: Sequence[Value], span: Span | None) -> None:
        """Leave the function with a failure."""

    @abstractmethod
    def lower_alloc(self, stmt: Stmt, lanes: int = 1) -> None:
        """Allocate the array once for each lane."""

    @abstractmethod
    def grow(self, stack: str, size: int, span: Span | None) -> None:
        """Make room on a stack for so many more bytes."""

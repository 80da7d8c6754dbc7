"""A call with its arrays taken out, and the derivatives of that call. `library/operations.py` compiles them."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from enzpy.activities import Annotation, Val
from enzpy.bridge.places import Locate, places_of
from enzpy.bridge.snapshots import Snapshot
from enzpy.bridge.templates import substitute
from enzpy.compiler.job.forms import PULLBACK, PUSHFORWARD, Form, Operand, Place, Sweep
from enzpy.compiler.job.manifest import Step
from enzpy.compiler.job.naming import function_name
from enzpy.errors import CompileError
from enzpy.modes import Mode
from enzpy.runtime import variants
from enzpy.runtime.calls import Call, parse
from enzpy.runtime.program import Program
from enzpy.wrappers import Transformed

_ACCEPTED: weakref.WeakSet[Program] = weakref.WeakSet()


class _Flattened(Transformed):
    __slots__ = ()

    def __call__(self, *args: Any) -> NoReturn:
        raise RuntimeError("an operation exists only in compiled code")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Operation:
    function: Any
    args: tuple[Any, ...]
    form: Form
    snapshot: Snapshot | None = None  # of the first call, once it has been made
    log: Any = None  # of that call, if Python holds it. Under `vmap` it is a tuple, with one for each element.

    @staticmethod
    def extract(
        f: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        is_operand: Callable[[Any], bool],
        is_weak: Callable[[Any], bool] = lambda x: False,
        narrow: bool = False,
        log: str | None = None,
        locate: Locate = lambda x: None,
    ) -> tuple[Operation, list[Any]]:
        """The operation, and the operands that were in the arguments and in the closure of `f`."""
        operands: list[Any] = []
        places: list[Place] = []

        def take(x: Any) -> Operand:
            operands.append(x)
            return _operand(len(operands) - 1)

        def extracted(tree: Any, chosen: Callable[[Any], bool]) -> Any:
            first = len(operands)
            template = substitute(tree, chosen, take)
            if len(operands) - first > 1:
                places.extend(places_of(operands, first, locate))
            return template

        args = (*args, *kwargs.values())
        for x in args:
            if isinstance(x, Annotation) and not isinstance(x, Val):
                raise TypeError(f"`{type(x).__name__}` is for `autodiff`; this function takes plain values")
        args = tuple(extracted(x, is_operand) for x in args)
        # The NumPy arrays that it captures stay where they are, since it may write to them.
        function = extracted(f, lambda x: is_operand(x) and not isinstance(x, np.ndarray))
        form = Form(len(args), tuple(kwargs), tuple(map(is_weak, operands)), function is not f, narrow, log=log)
        return Operation(function, args, form._replace(places=tuple(map(tuple, places))) if places else form), operands

    def __repr__(self) -> str:
        return " of ".join([*(sweep[0] for sweep in reversed(self.form.sweeps)), function_name(self.function)])

    def pushforward(self, operands: int, inputs: Sequence[int], outputs: Sequence[int]) -> Operation:
        return self._swept(*self.form.sweeps, (PUSHFORWARD, operands, tuple(inputs), tuple(outputs)))

    def pullback(self, operands: int, inputs: Sequence[int], outputs: Sequence[int]) -> Operation:
        return self._swept(*self.form.sweeps, (PULLBACK, operands, tuple(inputs), tuple(outputs)))

    def outermost(self) -> tuple[Operation, Sweep]:
        """Of a derivative: what it is the derivative of, and how."""
        return self._swept(*self.form.sweeps[:-1]), Sweep(*self.form.sweeps[-1])

    def _swept(self, *sweeps: Any) -> Operation:
        return self.with_form(sweeps=sweeps)

    def with_form(self, **changes: Any) -> Operation:
        return dataclasses.replace(self, form=self.form._replace(**changes))

    def operand_at(self, step: Step) -> int | None:
        """Which operand a step of the manifest leads to, if it does to any."""
        position = step.key[0] - 1 - len(self.args) if step.access == "root" else -1
        return position if position >= 0 else None

    def keyword_at(self, step: Step) -> str | None:
        position = step.key[0] - 1 - len(self.args) if step.access == "root" else 0
        return self.form.keywords[position] if -len(self.form.keywords) <= position < 0 else None

    def as_first_called(self) -> contextlib.AbstractContextManager[None]:
        return self.snapshot.restored() if self.snapshot else contextlib.nullcontext()

    def prepare(
        self,
        operands: Sequence[Any],
        mode: Mode | None = None,
        native_entry: bool = False,
    ) -> Prepared:
        """Find or compile its code. The operands are arrays or their types, with annotations if there is a mode."""
        form = self.form if self.form.sweeps or mode else self.form._replace(higher_order=False)
        function = _Flattened(self.function, "operation", tuple(form))
        call = parse(mode, (function, *self.args, *operands), "AnyDuplicated" if mode else None)
        call = call._replace(job=dataclasses.replace(call.job, native_entry=True)) if native_entry else call
        with self.as_first_called():
            program, found = variants.obtain(call.job, call.arguments)
        if program not in _ACCEPTED:
            self._require_pure(program)
            _ACCEPTED.add(program)
        return Prepared(self, call, program, found)

    def _require_pure(self, program: Program) -> None:
        for step, *_ in program.interface.outcomes[0].updates:
            raise CompileError(
                f"`{self}` assigns to a global, a cell or an attribute of `{program.interface.labels[step]}`",
                remedy="another framework may run it any number of times, so return the new value instead",
            )
        if _has_choice(program.interface.outcomes[0].result):
            raise CompileError(
                f"the structure of what `{self}` returns is not known until it runs",
                remedy="return numbers and arrays, in a structure that is the same for every call",
            )


def _has_choice(recipe: Any) -> bool:
    if isinstance(recipe, dict):
        return any(map(_has_choice, recipe.values()))
    return isinstance(recipe, list) and (recipe[:1] == ["choice"] or any(map(_has_choice, recipe)))


@cache
def _operand(position: int) -> Operand:
    return Operand(Val(position))


class Prepared(NamedTuple):
    """An operation's code, with the object at each step of its manifest."""

    operation: Operation
    call: Call
    program: Program
    found: list[Any]

    def remembering(self) -> Operation:
        """The operation, bound for good to what this call reads from Python. Ask before the code has run."""
        if self.operation.snapshot:
            return self.operation
        function, args, form = self.operation.function, self.operation.args, self.operation.form
        snapshot = Snapshot(self.program.interface, self.found, len(args))
        return Operation(function, tuple(map(snapshot.as_it_was, args)), form, snapshot)

    def possible_state(self) -> str:
        """The names of the captured arrays in which a call may leave something for the next."""
        interface = self.program.interface
        steps = (p.step for p in interface.parameters if p.carries_state and p.shadow_of is None)
        return " or ".join(f"`{interface.labels[step]}`" for step in steps)

    def results(self) -> list[tuple[int, np.dtype[Any], int]] | None:
        """For each result, the request that allocates it, its dtype and its rank. None if the code always raises."""
        recipe = self.program.interface.outcomes[0].result
        if recipe[0] == "constant":
            return None
        requests = self.program.interface.requests
        numbers = {request["what"][1]: k for k, request in enumerate(requests) if request["what"][0] == "array"}
        chosen = [numbers[index] for _, index in recipe[1][0][1]]
        return [(k, np.dtype(requests[k]["what"][2]), len(requests[k]["args"])) for k in chosen]

    def structure(self) -> Any:
        """The function's result, with a position among the flat results for each leaf."""
        return self.program.finishers[0]((), self.found, self.found, collections.defaultdict(tuple))[1]


def filled(structure: Any, results: Sequence[Any]) -> Any:
    return substitute(structure, lambda x: type(x) is int, results.__getitem__)

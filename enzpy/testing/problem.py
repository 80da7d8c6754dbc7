"""A call as a map between vectors: plainly, in forward mode and in reverse mode."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from enzpy import Active, Const, Duplicated, Forward, MixedDuplicated, Reverse, Val, autodiff, grad, jvp
from enzpy.signatures import holds_floats
from enzpy.structures import as_array, is_array, leaves, tree_map
from enzpy.testing.arguments import Argument
from enzpy.testing.derived import DerivedAttributes
from enzpy.testing.layout import Layout, Slot, Vector, has_overlaps, is_single, widened
from enzpy.testing.paths import is_immutable, parts
from enzpy.testing.snapshot import Snapshot
from enzpy.testing.weighting import leaves_at, weighted_sum


class Problem:
    """Maps the floats in the differentiated arguments to those in the result and those that the call overwrites.

    The function is the first of `arguments`. Every call gets new copies of the differentiated ones.
    """

    def __init__(self, arguments: Sequence[Argument], rng: np.random.Generator, is_gradient: bool = False) -> None:
        self._arguments, self._is_gradient = arguments, is_gradient
        self._inputs = Layout(tuple(None if a.constant is not None else a.value for a in arguments))
        if not self._inputs.size:
            raise TypeError("check_gradients has nothing to differentiate: pass a float or a float array, not in Const")
        self._snapshot = Snapshot([a.value for a in arguments if a.constant is not None or not is_array(a.value)])
        self._derived = DerivedAttributes(self._inputs.example)
        # `autodiff` works in place, so it refuses such attributes and may refuse arrays that overlap.
        constants = [a.value for a in arguments if isinstance(a.constant, Const)]
        self._on_copies = bool(self._derived.names) or any(map(has_overlaps, (self._inputs.example, *constants)))
        self.point = self._inputs.read(self._inputs.example)

        result, final = self._run(self.point, wide=False)
        self._result = Layout(float(result) if type(result) is int else result)
        examples = [slot.example for slot in (*self._inputs.slots, *self._result.slots)]
        self.single = any(map(is_single, (*examples, *self._snapshot.arrays)))
        self._wide = self._accepts_float64()
        self._written = self._find_written(self._inputs.read(final), rng)
        result, final = self._run(self.point, self._wide)
        self.centre = self._outputs(result, final)
        stays_single = any(map(is_single, leaves((result, final))))
        self.plain_epsilon = float(np.finfo(np.float32 if stays_single else np.float64).eps)
        if not self.centre.size:
            raise ValueError("f neither returns a float nor changes a differentiated argument: nothing to check")
        for output in np.flatnonzero(~np.isfinite(self.centre))[:1]:
            raise ValueError(f"{self.output_name(output)} is {self.centre[output]}: check at a point where f is finite")

    def evaluate(self, point: Vector) -> Vector:
        """The outputs of the plain call, which are NaN outside its domain."""
        try:
            return self._outputs(*self._run(point, self._wide))
        except Exception:
            return np.full_like(self.centre, np.nan)

    def push_forward(self, tangent: Vector) -> Vector:
        values, shadows = self._inputs.build(self.point), self._inputs.build(tangent)
        shadows = tree_map(lambda leaf: 0 if type(leaf) is int else leaf, shadows)  # one may be declared a float
        if self._on_copies:
            constants = [argument.constant for argument in self._arguments]
            slots = self._written_slots(self._split(np.ones_like(self.centre))[1])
            picked, final = leaves_at(self._inputs.example, [slot.path for slot in slots]), np.zeros(self._inputs.size)

            def outputs(*args: Any) -> Any:
                result, state = _with_final(*args)
                return result, picked(state)

            _, (result, written) = self._call(jvp, outputs, (values, *constants), (shadows, *[None] * len(constants)))
            for slot, leaf in zip(slots, written, strict=True):
                slot.put(final, leaf)
            return np.concatenate([self._result.read(result), final[self._written]])
        annotated = [
            Duplicated(value, shadow) if argument.constant is None else argument.constant
            for argument, value, shadow in zip(self._arguments, values, shadows, strict=True)
        ]
        returned = self._call(autodiff, Forward, *annotated)
        return self._outputs(returned[0] if returned else None, shadows)

    def pull_back(self, seed: Vector) -> Vector:
        result_seed, final_seed = self._split(seed)
        if self._on_copies:
            result_sum, final_sum = self._result_sum(result_seed), self._final_sum(final_seed)

            def objective(*args: Any) -> Any:
                result, final = _with_final(*args)
                return result_sum(result) + final_sum(final)

            constants = [argument.constant for argument in self._arguments]
            return self._inputs.add_up(self._call(grad(objective), self._inputs.build(self.point), *constants))
        values, shadows = self._inputs.build(self.point), self._inputs.build(final_seed)
        f, *args = (self._for_reverse(i, values[i], shadows[i]) for i in range(len(values)))
        if self._result.size:
            total = self._result_sum(result_seed)
            (derivs,) = self._call(autodiff, Reverse, lambda f, *args: total(f(*args)), Active, f, *args)
        else:
            (derivs,) = self._call(autodiff, Reverse, f, Const, *args)
            derivs = (None, *derivs)
        return self._inputs.read(shadows) + self._inputs.read(derivs, scalars_only=True)

    def of_gradient(self, rng: np.random.Generator) -> "Problem":
        """The same for the gradient of a randomly weighted sum of the outputs."""
        function, *arguments = self._arguments
        if function.constant is None:
            raise TypeError("check_gradients cannot differentiate twice with respect to what f captures")
        weights = rng.uniform(0.5, 1.5, self.centre.size) if self.centre.size > 1 else np.ones(1)
        result_weights, final_weights = self._split(weights)
        f, result_sum, final_sum = function.value, self._result_sum(result_weights), self._final_sum(final_weights)

        def objective(*args: Any) -> Any:
            result = f(*args)
            return result_sum(result) + final_sum((None, *args))

        gradient = grad(objective, tuple(i for i, a in enumerate(arguments) if a.constant is None))
        return Problem([Argument("f", gradient, Const(gradient)), *arguments], rng, is_gradient=True)

    def input_name(self, index: int) -> str:
        (position, *steps), subscript = self._inputs.locate(index)
        return self._arguments[int(position[1:-1])].name + "".join(steps) + subscript

    def output_name(self, index: int) -> str:
        if index >= self._result.size:
            return f"the final {self.input_name(self._written[index - self._result.size])}"
        if self._is_gradient and self._result.size == self._inputs.size:
            return f"the gradient in {self.input_name(index)}"
        steps, subscript = self._result.locate(index)
        return "the result" + "".join(steps) + subscript

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            # The result may be a captured array, which is about to be restored.
            return tree_map(lambda leaf: as_array(leaf).copy() if is_array(leaf) else leaf, function(*args))
        finally:
            self._snapshot.restore()

    def _run(self, point: Vector, wide: bool) -> tuple[Any, Any]:
        """The result of the plain call, and the final state of the differentiated arguments."""
        values = self._inputs.build(point, wide)
        self._derived.refresh(values)
        f, *args = (
            value if argument.constant is None else self._plain_constant(argument, wide)
            for argument, value in zip(self._arguments, values, strict=True)
        )
        return self._call(f, *args), values

    def _plain_constant(self, argument: Argument, wide: bool) -> Any:
        if isinstance(argument.constant, Val):
            return argument.constant if self._is_gradient else argument.value
        if wide and self.single and not callable(argument.value):
            return widened(argument.value)
        return argument.value

    def _accepts_float64(self) -> bool:
        """Differences in float32 are too coarse to be a good judge, so they are a last resort."""
        if self.single:
            try:
                self._run(self.point, wide=True)
            except Exception:
                return False
        return True

    def _find_written(self, final: Vector, rng: np.random.Generator) -> Any:
        """The inputs that the call changes. A second point catches those that it happens to leave equal here."""
        changed = _differ(final, self.point)
        nearby = self.point + 1e-4 * rng.uniform(0.5, 1.0, self.point.size) * np.maximum(np.abs(self.point), 1e-3)
        with contextlib.suppress(Exception):
            start = self._inputs.read(self._inputs.build(nearby, self._wide))
            changed |= _differ(self._inputs.read(self._run(nearby, self._wide)[1]), start)
        return np.flatnonzero(changed)

    def _outputs(self, result: Any, final: Any) -> Vector:
        written = self._inputs.read(final)[self._written] if self._written.size else ()
        return np.concatenate([self._result.read(result), written])

    def _split(self, outputs: Vector) -> tuple[Vector, Vector]:
        """The inverse of `_outputs`, with zeros for the inputs that are not written."""
        final = np.zeros(self._inputs.size)
        final[self._written] = outputs[self._result.size :]
        return outputs[: self._result.size], final

    def _result_sum(self, weights: Vector) -> Callable[[Any], Any]:
        return weighted_sum(self._result.example, {slot.path: slot.make(weights) for slot in self._result.slots})

    def _final_sum(self, weights: Vector) -> Callable[[Any], Any]:
        shares, written = self._inputs.shared_out(weights), self._written_slots(weights)
        return weighted_sum(self._inputs.example, {slot.path: slot.make(shares) for slot in written})

    def _written_slots(self, weights: Vector) -> list[Slot]:
        return [slot for slot in self._inputs.slots if weights[slot.span].any()]

    def _for_reverse(self, position: int, value: Any, shadow: Any) -> Any:
        if (constant := self._arguments[position].constant) is not None:
            return constant
        if _is_plain_value(value):
            return Active(value)
        mixed = any(slot.immutable and slot.path[0] == f"[{position}]" for slot in self._inputs.slots)
        return MixedDuplicated(value, shadow) if mixed else Duplicated(value, shadow)


def _with_final(varying: tuple[Any, ...], *constants: Any) -> tuple[Any, Any]:
    """Calls the first of them with the others. Each is in one of the two, and None in the other."""
    f, *args = [constant if x is None else x for x, constant in zip(varying, constants, strict=True)]
    return f(*args), varying


def _is_plain_value(x: Any) -> bool:
    if is_immutable(x):
        return all(map(_is_plain_value, (parts(x) or {}).values()))
    return holds_floats(x) and not is_array(x)


def _differ(a: Vector, b: Vector) -> Any:
    return (a != b) & ~(np.isnan(a) & np.isnan(b))

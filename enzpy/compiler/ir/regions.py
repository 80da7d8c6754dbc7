"""How the statements that ask for a derivative arrange their operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Differentiation, Settings
from enzpy.compiler.ir.nodes import Stmt, Value

Batch = tuple[Value, ...]  # one derivative for each unit of the width


class TrueZeros(NamedTuple):
    """The results of the ops whose chain rule takes zero times infinity for zero. See `analysis/singularities.py`."""

    strong: frozenset[Value] = frozenset()  # where the tangent or adjoint is zero
    absorbing: frozenset[tuple[Value, int]] = frozenset()  # where the partial in the operand at that position is
    flat: frozenset[Value] = frozenset()  # square roots whose derivative at zero is zero
    tiny: frozenset[Value] = frozenset()  # reciprocals of exponentials, whose squares would underflow to a false zero

    def renamed(self, new: Callable[[Value], Value]) -> TrueZeros:
        absorbing = frozenset((new(result), position) for result, position in self.absorbing)
        strong, flat, tiny = (frozenset(map(new, values)) for values in (self.strong, self.flat, self.tiny))
        return TrueZeros(strong, absorbing, flat, tiny)


@dataclass(frozen=True)
class Region:
    """The operands of `reverse` or `forward`, whose one block is the code to differentiate.

    The block takes the `inputs`, which are floats and pointers, and its first `outputs` results are differentiated.
    Whatever else it uses is constant. The statement's results are the block's, followed by batches: in reverse mode
    the adjoint of each float input, in forward mode the tangent of each output.
    """

    settings: Settings
    inputs: tuple[Value, ...]
    partners: tuple[Batch, ...]  # for each input: its shadows, its tangents, or nothing for a float in reverse mode
    outputs: int
    seeds: tuple[Batch, ...] = ()  # for each output in reverse mode; in split mode they come from `suspend`
    zeros: TrueZeros | None = None  # for a piece: what was found of the whole region

    @property
    def args(self) -> tuple[Value, ...]:
        return (*self.inputs, *flat(self.partners), *flat(self.seeds))

    @property
    def attrs(self) -> Differentiation:
        shadows = tuple(range(len(self.inputs), len(self.args)))
        return Differentiation(self.settings, self.outputs, shadows, self.zeros)

    def knowing(self, zeros: TrueZeros) -> Region:
        return replace(self, zeros=zeros)

    @staticmethod
    def of(stmt: Stmt) -> Region:
        settings, inputs = stmt.attr(Differentiation).settings, stmt.args[: len(stmt.body.params)]
        groups = iter(grouped(stmt.args[len(inputs) :], settings.width))
        partners = tuple(next(groups) if x.type.is_pointer or stmt.op is ops.FORWARD else () for x in inputs)
        return Region(
            settings,
            inputs,
            partners,
            stmt.attr(Differentiation).outputs,
            tuple(groups),
            stmt.attr(Differentiation).zeros,
        )


def flat(groups: Sequence[Batch]) -> list[Value]:
    return [value for lanes in groups for value in lanes]


def grouped(values: Sequence[Value], width: int) -> list[Batch]:
    return [tuple(values[start : start + width]) for start in range(0, len(values), width)]

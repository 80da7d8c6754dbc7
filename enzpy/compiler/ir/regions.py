"""How the statements that ask for a derivative arrange their operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Stmt, Value

Lanes = tuple[Value, ...]  # one derivative for each unit of the width


class TrueZeros(NamedTuple):
    """The results of the ops whose chain rule takes zero times infinity for zero. See `analysis/singularities.py`."""

    strong: frozenset[Value] = frozenset()  # where the tangent or adjoint is zero
    absorbing: frozenset[tuple[Value, int]] = frozenset()  # where the partial in the operand at that position is
    flat: frozenset[Value] = frozenset()  # square roots whose derivative at zero is zero

    def renamed(self, new: Callable[[Value], Value]) -> TrueZeros:
        absorbing = frozenset((new(result), position) for result, position in self.absorbing)
        return TrueZeros(frozenset(map(new, self.strong)), absorbing, frozenset(map(new, self.flat)))


@dataclass(frozen=True)
class Settings:
    """What a derivative's region is to do, apart from its operands."""

    width: int = 1
    level: int = 0  # how many derivatives enclose this one in the source
    strong_zero: bool = False
    split: bool = False
    piece: bool = False  # it is one iteration or branch of a larger region, so its tape stays in cache
    large: bool = False  # it is a piece, but a whole time step, whose tape may not stay in cache
    guarded: bool = False  # it is such a piece, and its seeds may be zeros from a branch not taken
    inert: bool = False  # it is in an `inactive` function, so what it stores has no further derivative
    zeros: TrueZeros | None = None  # for a piece: what was found of the whole region

    @property
    def cached(self) -> bool:
        return self.piece and not self.large


@dataclass(frozen=True)
class Region:
    """The operands of `reverse` or `forward`, whose one block is the code to differentiate.

    The block takes the `inputs`, which are floats and pointers, and its first `outputs` results are differentiated.
    Whatever else it uses is constant. The statement's results are the block's, followed by lanes: in reverse mode
    the adjoint of each float input, in forward mode the tangent of each output.
    """

    settings: Settings
    inputs: tuple[Value, ...]
    partners: tuple[Lanes, ...]  # for each input: its shadows, its tangents, or nothing for a float in reverse mode
    outputs: int
    seeds: tuple[Lanes, ...] = ()  # for each output in reverse mode; in split mode they come from `suspend`

    @property
    def args(self) -> tuple[Value, ...]:
        return (*self.inputs, *flat(self.partners), *flat(self.seeds))

    @property
    def attrs(self) -> dict[str, Any]:
        shadows = tuple(range(len(self.inputs), len(self.args)))
        return {"settings": self.settings, "outputs": self.outputs, "writes": shadows}

    def knowing(self, zeros: TrueZeros) -> Region:
        return replace(self, settings=replace(self.settings, zeros=zeros))

    @staticmethod
    def of(stmt: Stmt) -> Region:
        settings, inputs = stmt.attrs["settings"], stmt.args[: len(stmt.body.params)]
        groups = iter(grouped(stmt.args[len(inputs) :], settings.width))
        partners = tuple(next(groups) if x.type.is_pointer or stmt.op is ops.FORWARD else () for x in inputs)
        return Region(settings, inputs, partners, stmt.attrs["outputs"], tuple(groups))


@dataclass(frozen=True)
class Rule:
    """The attribute `rule` of `custom`, whose second block is the derivative of its first, for one lane.

    The first block takes the statement's operands, which are floats and pointers, and yields its results,
    of which the first `outputs` are differentiable. The second block takes those results, then a bool for each input
    (in reverse mode each output too) that says whether it has a derivative, and one for whether zeros in give zeros
    out. In reverse mode it goes on to take the lane, a shadow for each pointer input and an adjoint or shadow for each
    output, and yields an adjoint for each float input. In forward mode it takes a tangent or shadow for each input,
    and yields one for each output. A shadow that does not exist is null. The attribute `changes` lists the operands
    that may be written.
    """

    name: str
    level: int  # the derivative that it is for; any other differentiates the first block
    outputs: int


def flat(groups: Sequence[Lanes]) -> list[Value]:
    return [value for lanes in groups for value in lanes]


def grouped(values: Sequence[Value], width: int) -> list[Lanes]:
    return [tuple(values[start : start + width]) for start in range(0, len(values), width)]

"""One run of an operation on real tensors, and the tape that it leaves for the backward pass."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from enzpy.activities import Duplicated
from enzpy.bridge.operations import Operation
from enzpy.modes import Mode, ReverseSplitWithPrimal
from enzpy.runtime.logs import Log, running_with
from enzpy.runtime.tapes import run_reverse
from enzpy.structures import make_zero
from enzpy.torch.recomputation import require_repeatable
from enzpy.torch.tensors import as_array, as_tensor, on_device_of


class Run:
    def __init__(self, operation: Operation, taped: Sequence[int] = (), remembers: bool = True) -> None:
        """`taped` has the operands whose gradients are likely to be wanted. `remembers` is whether any may be."""
        self.operation, self.taped, self.remembers = operation, taped, remembers
        self.structure: Any = None
        self._paused: list[tuple[Any, ...]] = []  # a list, so that only one thread can take it

    def __call__(self, tensors: Sequence[Any]) -> list[Any]:
        self._refuse_tracing()
        with on_device_of(tensors):
            return self._forward(tensors)

    def _refuse_tracing(self) -> None:
        if torch._C._len_torch_dispatch_stack() and get_proxy_mode():
            raise NotImplementedError(
                f"`make_fx`, which `torch.func.linearize` uses, would record the result of `{self.operation}` as a "
                "constant; use `torch.compile` or `torch.func.jvp`"
            )

    def _forward(self, tensors: Sequence[Any]) -> list[Any]:
        operands, mode = [as_array(x) for x in tensors], None
        for k in self.taped:
            operands[k] = Duplicated(operands[k], make_zero(operands[k]))
        if self.taped:  # PyTorch counts the changes to a tensor, so the tape need not guard against them
            mode = _split_mode(len(self.operation.args), len(operands))
        prepared = self.operation.prepare(operands, mode)
        if self.remembers:
            self.operation = prepared.remembering()
            if not self.operation.form.sweeps:
                self.operation = dataclasses.replace(self.operation, log=Log())
        with running_with(self.operation.log):
            result = prepared.program.run(prepared.program.fit(prepared.found))
        if self.taped:
            tape, result, (seeds, _) = result
            shadows = prepared.call.arguments.shadows
            self._paused.append((tape, seeds, shadows, [(x.detach(), x._version) for x in tensors]))
        arrays, self.structure = result
        if (prepared.program.calls_python or prepared.possible_state()) and not self.operation.form.sweeps:
            require_repeatable(self.operation, arrays)
        return [as_tensor(x) for x in arrays]

    def reverse(
        self, tensors: Sequence[Any], inputs: Sequence[int], outputs: Sequence[int], cotangents: Sequence[Any]
    ) -> list[Any]:
        """The gradients of the inputs. If there is no tape for these tensors, the operation runs again."""
        self._refuse_tracing()
        try:
            tape, seeds, shadows, seen = self._paused.pop()
        except IndexError:
            tape = None
        if tape is None or not set(inputs) <= set(self.taped) or not all(map(_is_unchanged, tensors, seen)):
            return Run(self.operation.pullback(len(tensors), inputs, outputs))([*tensors, *cotangents])
        with on_device_of(tensors):
            for k, cotangent in zip(outputs, cotangents, strict=True):
                seeds[k][...] = as_array(cotangent)
            run_reverse(tape, shadows, ())
            return [as_tensor(shadows[k - len(tensors)][0]) for k in inputs]


@cache
def _split_mode(arguments: int, operands: int) -> Mode:
    return ReverseSplitWithPrimal.replace(modified_between=(True,) * arguments + (False,) * operands)


def _is_unchanged(saved: Any, seen: tuple[Any, int]) -> bool:
    """Hooks and compilers may save a copy of a tensor, and then let the original be overwritten."""
    original, version = seen
    return bool(saved.data_ptr() == original.data_ptr() and original._version == version)

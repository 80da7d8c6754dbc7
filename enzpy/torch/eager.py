"""Operations as nodes of autograd. A derivative is such a node too, so they nest, and `torch.func` can map them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from enzpy.bridge.operations import Operation
from enzpy.torch.runs import Run


class Node:
    """What one application of `enzpy_function` computes."""

    def __init__(self, run: Run, compute: Callable[[Sequence[Any]], list[Any]] | None = None) -> None:
        """`compute` is a quicker way to the results of `run`."""
        self.run, self._compute, self._used = run, compute, False

    def compute(self, tensors: Sequence[Any]) -> list[Any]:
        if self._used:  # `torch.jit.trace` keeps the node, but each call needs a tape and a log of its own
            self.run, self._compute = Run(self.run.operation, self.run.taped), None
        self._used = True
        return (self._compute or self.run)(tensors)


def apply(operation: Operation, tensors: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The structure of the result, and its tensors."""
    run = Run(operation, needing_gradients(tensors))
    if is_transformed():
        run.operation = operation.with_form(higher_order=_is_higher_order(run))
        results = enzpy_function.apply(Node(run), *tensors)
    elif run.taped:
        results = _PlainFunction.apply(run, *tensors)
    else:
        run.remembers = False
        results = run(tensors)
    return run.structure, results


def needing_gradients(tensors: Sequence[Any]) -> list[int]:
    return [k for k, x in enumerate(tensors) if x.requires_grad] if torch.is_grad_enabled() else []


def is_transformed() -> bool:
    """Whether `torch.func`, forward mode or a tracer is watching, so that even a call with no gradient needs a node."""
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0 or torch.jit.is_tracing())


def _is_higher_order(run: Run) -> bool:
    """Whether derivatives of the call are being taken one inside another."""
    kinds = torch._C._functorch.TransformType
    levels = [level.key() for level in torch._C._functorch.get_interpreter_stack() or ()]
    nested = sum(kind in (kinds.Grad, kinds.Jvp) for kind in levels) > 1
    return nested or bool(run.taped and forward_ad._current_level >= 0)


def _reverse(run: Run, inputs: Sequence[int], outputs: Sequence[int], operands: Sequence[Any]) -> list[Any]:
    count = len(operands) - len(outputs)
    return run.reverse(operands[:count], inputs, outputs, operands[count:])


def _spread(values: Sequence[Any], positions: Sequence[int], count: int) -> list[Any]:
    given = dict(zip(positions, values, strict=True))
    return [given.get(k) for k in range(count)]


class enzpy_function(torch.autograd.Function):  # type: ignore[misc]
    """PyTorch shows this name, as when it refuses to save a trace."""

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(node: Node, *tensors: Any) -> tuple[Any, ...]:
        return tuple(node.compute(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
        ctx.run, ctx.floats = inputs[0].run, [y.is_floating_point() for y in output]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        run, tensors = ctx.run, ctx.saved_tensors
        inputs = [k for k, needed in enumerate(ctx.needs_input_grad[1:]) if needed]
        outputs = [k for k, cotangent in enumerate(cotangents) if cotangent is not None and ctx.floats[k]]
        if not inputs or not outputs:
            return (None,) * (1 + len(tensors))
        seeds = [cotangents[k] for k in outputs]
        if any(map(torch._C._functorch.is_legacy_batchedtensor, seeds)):
            raise NotImplementedError(
                f"`{run.operation}` cannot take `is_grads_batched` or `vectorize`; use `torch.func.jacrev` or `vmap`"
            )
        if torch.is_grad_enabled() or is_transformed():
            pullback = Run(run.operation.pullback(len(tensors), inputs, outputs))
            gradients = enzpy_function.apply(Node(pullback, partial(_reverse, run, inputs, outputs)), *tensors, *seeds)
        else:
            gradients = run.reverse(tensors, inputs, outputs, seeds)
        return (None, *_spread(gradients, inputs, len(tensors)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        tensors = ctx.saved_tensors
        inputs = [k for k, tangent in enumerate(tangents) if tangent is not None]
        outputs = [k for k, is_float in enumerate(ctx.floats) if is_float]
        node = Node(Run(ctx.run.operation.pushforward(len(tensors), inputs, outputs)))
        found = enzpy_function.apply(node, *tensors, *(tangents[k] for k in inputs)) if outputs else ()
        return tuple(_spread(found, outputs, len(ctx.floats)))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], node: Node, *tensors: Any) -> tuple[Any, ...]:
        if not info.batch_size:
            raise ValueError(f"`{node.run.operation}` cannot be mapped over an empty batch")
        rows, logs, operation = [], [], node.run.operation
        own_logs = any(axis is not None for axis in axes[1 : 1 + len(operation.form.weak)])
        for k in range(info.batch_size):
            row = [x if axis is None else x.select(axis, k) for x, axis in zip(tensors, axes[1:], strict=True)]
            log = operation.log[k] if own_logs and type(operation.log) is tuple else operation.log
            run = Run(dataclasses.replace(node.run.operation, log=log), needing_gradients(row))
            rows.append(enzpy_function.apply(Node(run), *row))
            logs.append(run.operation.log)
            node.run.operation, node.run.structure = run.operation, run.structure
        node.run.operation = dataclasses.replace(node.run.operation, log=tuple(logs) if own_logs else logs[0])
        return tuple(map(torch.stack, zip(*rows, strict=True))), (0,) * len(rows[0])


class _PlainFunction(torch.autograd.Function):  # type: ignore[misc]
    """For reverse mode alone. PyTorch inspects the signature at each call of a function that has `setup_context`."""

    @staticmethod
    def forward(ctx: Any, run: Run, *tensors: Any) -> tuple[Any, ...]:
        results = tuple(run(tensors))
        enzpy_function.setup_context(ctx, (Node(run), *tensors), results)
        return results

    backward = staticmethod(enzpy_function.backward)

"""Operations as nodes of autograd. A derivative is such a node too, so they nest, and `torch.func` can map them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from enzpy.bridge.operations import Operation
from enzpy.torch.runs import Run


class Node:
    """What one application of `_Function` computes."""

    def __init__(self, run: Run, compute: Callable[[Sequence[Any]], list[Any]] | None = None) -> None:
        """`compute` is a quicker way to the results of `run`."""
        self.run, self.compute = run, compute or run


def apply(operation: Operation, tensors: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The structure of the result, and its tensors."""
    run = Run(operation, needing_gradients(tensors))
    if is_transformed():
        results = _Function.apply(Node(run), *tensors)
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


def _reverse(run: Run, inputs: Sequence[int], outputs: Sequence[int], operands: Sequence[Any]) -> list[Any]:
    count = len(operands) - len(outputs)
    return run.reverse(operands[:count], inputs, outputs, operands[count:])


def _spread(values: Sequence[Any], positions: Sequence[int], count: int) -> list[Any]:
    given = dict(zip(positions, values, strict=True))
    return [given.get(k) for k in range(count)]


class _Function(torch.autograd.Function):  # type: ignore[misc]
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
            gradients = _Function.apply(Node(pullback, partial(_reverse, run, inputs, outputs)), *tensors, *seeds)
        else:
            gradients = run.reverse(tensors, inputs, outputs, seeds)
        return (None, *_spread(gradients, inputs, len(tensors)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        tensors = ctx.saved_tensors
        inputs = [k for k, tangent in enumerate(tangents) if tangent is not None]
        outputs = [k for k, is_float in enumerate(ctx.floats) if is_float]
        node = Node(Run(ctx.run.operation.pushforward(len(tensors), inputs, outputs)))
        found = _Function.apply(node, *tensors, *(tangents[k] for k in inputs)) if outputs else ()
        return tuple(_spread(found, outputs, len(ctx.floats)))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], node: Node, *tensors: Any) -> tuple[Any, ...]:
        if not info.batch_size:
            raise ValueError(f"`{node.run.operation}` cannot be mapped over an empty batch")
        rows = []
        for k in range(info.batch_size):
            row = [x if axis is None else x.select(axis, k) for x, axis in zip(tensors, axes[1:], strict=True)]
            run = Run(node.run.operation, needing_gradients(row))
            rows.append(_Function.apply(Node(run), *row))
            node.run.operation, node.run.structure = run.operation, run.structure
        return tuple(map(torch.stack, zip(*rows, strict=True))), (0,) * len(rows[0])


class _PlainFunction(torch.autograd.Function):  # type: ignore[misc]
    """For reverse mode alone. PyTorch inspects the signature at each call of a function that has `setup_context`."""

    @staticmethod
    def forward(ctx: Any, run: Run, *tensors: Any) -> tuple[Any, ...]:
        results = tuple(run(tensors))
        _Function.setup_context(ctx, (Node(run), *tensors), results)
        return results

    backward = staticmethod(_Function.backward)

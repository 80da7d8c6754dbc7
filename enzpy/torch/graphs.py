"""Operations as custom operators, which `torch.compile` can put in a graph.

A graph holds only tensors and plain values. So an operation is named by a key, and a run by a ticket: a tensor
that keeps the run, with its tape, alive for as long as the graph keeps the tensor.

Graphs are saved and cached, so a key is a digest of what the operation computes: it never means another one.
"""

from __future__ import annotations

import hashlib
import itertools
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from enzpy.bridge.operations import Operation, Prepared, filled
from enzpy.bridge.shapes import predict_shapes
from enzpy.bridge.templates import substitute
from enzpy.errors import CompileError
from enzpy.rules.custom import RULES
from enzpy.torch.eager import needing_gradients
from enzpy.torch.runs import Run
from enzpy.torch.tensors import array_type

_OPERATIONS: dict[str, Operation] = {}  # by key; graphs may use them at any time
_RUNS: dict[int, Run] = {}  # by ticket
_tickets = itertools.count()


def apply(operation: Operation, tensors: Sequence[Any]) -> Any:
    if operation.form.captures:
        raise TypeError(f"`{operation}` has come to capture a tensor, which a graph would not see; pass it instead")
    prepared = operation.prepare(list(map(array_type, tensors)))
    digest = _digest(prepared)
    # Two functions that are alike now may capture different variables, so each use has an entry of its own.
    keys = (f"{digest}-{k}" for k in itertools.count())
    key = next(key for key in keys if _OPERATIONS.setdefault(key, operation) is operation)
    return filled(prepared.structure(), torch.ops.enzpy.forward(key, list(tensors), needing_gradients(tensors)))


def _digest(prepared: Prepared) -> str:
    """Of the code and the captured values. It would not show externals or rules, so with those it is unique."""
    interface = prepared.program.interface
    if RULES or any(step.kind[0] == "external" for step in interface.steps):
        return uuid.uuid4().hex
    digest = hashlib.blake2b(repr((prepared.call.job.key, interface.steps)).encode(), digest_size=16)
    for parameter in interface.parameters:
        if prepared.operation.operand_at(interface.steps[parameter.step]) is None:
            x = prepared.found[parameter.step]
            if hasattr(x, "__cuda_array_interface__"):
                return uuid.uuid4().hex
            digest.update(repr(np.shape(x)).encode() + np.asarray(x, parameter.dtype).tobytes())
    return digest.hexdigest()


def unknown_function() -> Exception:
    return RuntimeError(
        "this graph calls a function of `enzpy.torch` that it cannot carry out of the process that made it; "
        "save the model's `state_dict`, and build and export or compile the model in this process"
    )


def _operation(key: str) -> Operation:
    if key not in _OPERATIONS:
        raise unknown_function()
    return _OPERATIONS[key]


def concrete(tree: Any) -> Any:
    """Makes the graph depend on the value of each number that the compiler had left open."""
    types = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    return substitute(tree, lambda x: type(x) in types, lambda x: types[type(x)](x))


def _forward(key: str, tensors: list[Any], taped: list[int]) -> list[Any]:
    run, ticket = Run(_operation(key), taped, remembers=bool(taped)), np.array([next(_tickets)])
    results = run(tensors)
    _RUNS[int(ticket[0])] = run
    weakref.finalize(ticket, _RUNS.pop, int(ticket[0]))
    return [*results, torch.from_numpy(ticket)]


def _forward_types(key: str, tensors: list[Any], taped: list[int]) -> list[Any]:
    prepared = _operation(key).prepare(list(map(array_type, tensors)))
    shapes = predict_shapes(prepared, [tuple(map(int, x.shape)) for x in tensors])
    if None in shapes:
        raise CompileError(
            f"a graph must know the shapes that `{prepared.operation}` returns, but they depend on a tensor's contents",
            remedy="pass sizes as Python integers, or wrap the function in `torch.compiler.disable`",
        )
    dtypes = [getattr(torch, dtype.name) for _, dtype, _ in prepared.results() or ()]
    results = [tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    return [*results, torch.empty(1, dtype=torch.int64, device="cpu")]


def _backward(
    ticket: Any, tensors: list[Any], inputs: list[int], outputs: list[int], cotangents: list[Any]
) -> list[Any]:
    return [x.contiguous() for x in _RUNS[int(ticket)].reverse(tensors, inputs, outputs, cotangents)]


def _backward_types(ticket: Any, tensors: list[Any], inputs: list[int], *_: Any) -> list[Any]:
    return [tensors[k].new_empty(tensors[k].shape) for k in inputs]


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
    ctx.taped, ctx.outputs = inputs[2], [k for k, y in enumerate(output) if y.is_floating_point()]
    ctx.save_for_backward(output[-1], *inputs[1])


def _differentiate(ctx: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
    ticket, *tensors = ctx.saved_tensors
    found = torch.ops.enzpy.backward(ticket, tensors, ctx.taped, ctx.outputs, [cotangents[k] for k in ctx.outputs])
    gradients = dict(zip(ctx.taped, found, strict=True))
    return None, [gradients.get(k) for k in range(len(tensors))], None


_forward_op = torch.library.custom_op(
    "enzpy::forward", _forward, mutates_args=(), schema="(str key, Tensor[] tensors, int[] taped) -> Tensor[]"
)
_forward_op.register_fake(_forward_types)
_forward_op.register_autograd(_differentiate, setup_context=_save)
_backward_op = torch.library.custom_op(
    "enzpy::backward",
    _backward,
    mutates_args=(),
    schema="(Tensor ticket, Tensor[] tensors, int[] inputs, int[] outputs, Tensor[] cotangents) -> Tensor[]",
)
_backward_op.register_fake(_backward_types)

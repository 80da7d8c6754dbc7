"""One forward or reverse sweep over a function of floats and arrays, from which the other transforms are made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from enzpy.compiler.frontend.derivatives.derive import differentiate
from enzpy.compiler.frontend.derivatives.regions import Derived, Request
from enzpy.compiler.frontend.flow.trees import is_float, zero_like
from enzpy.compiler.frontend.values.objects import Annotated, Object
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.modes import ForwardWithPrimal, ReverseWithPrimal


def derive(t: Tracer, request: Request) -> Derived:
    labels = ["the function", *(f"argument {k}" for k in range(len(request.arguments) - 1))]
    return differentiate(t, replace(request, labels=labels))


def pull_back(
    t: Tracer,
    f: Object,
    inputs: Sequence[Object],
    width: int = 1,
    cotangents: Callable[[Object], Sequence[Object]] | None = None,
) -> tuple[Object, list[list[Object]]]:
    """The result, and for each seed of the batch the adjoints of the inputs: floats, and arrays that may be changed."""
    shadows = [tuple(zero_like(t, x) for _ in range(width)) for x in inputs]
    arguments = [
        Annotated("Active", x) if is_float(x) else Annotated("BatchDuplicated", x, s)
        for x, s in zip(inputs, shadows, strict=True)
    ]
    mode = ReverseWithPrimal.replace(width=width)
    request = Request(
        mode,
        [Annotated("Const", f), *arguments],
        (),
        None if cotangents else "Active",
        cotangents=cotangents,
        batched=True,
    )
    derived = derive(t, request)
    columns = [returned or own for returned, own in zip(derived.derivatives[1:], shadows, strict=True)]
    return derived.result, [[column[lane] for column in columns] for lane in range(width)]


def push_forward(
    t: Tracer, f: Object, inputs: Sequence[Object], lanes: Sequence[Sequence[Object]]
) -> tuple[Object, Object]:
    """The result, and its tangent for each member of a batch of tangents of the inputs."""
    arguments = [Annotated("BatchDuplicated", x, tuple(lane[k] for lane in lanes)) for k, x in enumerate(inputs)]
    mode = ForwardWithPrimal.replace(width=len(lanes))
    derived = derive(t, Request(mode, [Annotated("Const", f), *arguments], (), batched=True))
    return derived.result, derived.derivatives or (None,) * len(lanes)

"""The primitive behind `enzpy.jax.function`. Each of its derivatives is the same primitive, on another operation.

No tape passes through XLA: a pullback runs the function again, and reverses it in the same custom call. If the
function calls Python, it is given the ticket of the first run's log, and reads that instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from enzpy.bridge.operations import Operation
from enzpy.compiler.job.forms import FETCH_LOG, KEEP_LOG, PUSHFORWARD
from enzpy.jax.calls import Binding, custom_call, not_on_cpu, prepare, vary_alike
from enzpy.jax.once import run_once

_PRIMITIVES = {False: Primitive("enzpy"), True: Primitive("enzpy_calling_python")}
_ONCE = Primitive("enzpy_once")
_ANCHOR = np.int32(0)  # only its operands can keep a call in a loop
_TICKET = jax.ShapeDtypeStruct((), jnp.int32)


def apply(operation: Operation, operands: Sequence[Any], results: Sequence[Any], effect: bool = False) -> list[Any]:
    """`results` has something with the shape and the dtype of each. `effect` is whether it calls Python."""
    types = tuple(jax.ShapeDtypeStruct(y.shape, y.dtype) for y in results)
    operands = vary_alike(operands) if operands or not effect else [_ANCHOR]
    return list(_PRIMITIVES[effect].bind(*operands, operation=operation, results=types))


def call_once(call: Callable[..., list[Any]], operands: Sequence[Any], has_side_effect: bool) -> list[Any]:
    """A call with no derivative, which JAX neither repeats nor takes out of its loop."""
    return list(_ONCE.bind(_ANCHOR, *operands, call=call, has_side_effect=has_side_effect))


def _run_once(anchor: Any, *operands: Any, call: Callable[..., list[Any]], has_side_effect: bool) -> list[Any]:
    return call(*operands)


def _types_and_effects(anchor: Any, *operands: Any, call: Callable[..., list[Any]], has_side_effect: bool) -> Any:
    traced = jax.make_jaxpr(call)(*operands)
    return traced.out_avals, traced.effects if has_side_effect else set()


def _run(*operands: Any, operation: Operation, results: Sequence[Any], effect: bool) -> list[Any]:
    """Only this compiles. Reverse mode makes a pushforward just to transpose it, and `f` may have no forward rule."""
    arrays = [jnp.asarray(x) for x in operands]
    binding = Binding(prepare(operation, arrays), len(arrays))
    return custom_call(binding.target, [*arrays, *binding.captured], results, effect)


def _types(*operands: Any, operation: Operation, results: Sequence[Any]) -> Any:
    return jax.make_jaxpr(lambda *arrays: custom_call("enzpy", arrays, results))(*operands).out_avals


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, operation: Operation, results: Sequence[Any], effect: bool
) -> Any:
    again = operation.with_form(higher_order=True)  # any derivative of this one is taken around another
    operation = again if operation.form.sweeps else operation
    if effect:
        types = results if operation.form.log == KEEP_LOG else [*results, _TICKET]
        ys = apply(again.with_form(log=KEEP_LOG), primals, types, effect)
        operands, ys, operation = [*primals, ys[-1]], ys[: len(results)], operation.with_form(log=FETCH_LOG)
    else:
        operands, ys = list(primals), apply(again, primals, results)
    inputs = [k for k, x in enumerate(primals) if _is_float(x) and type(tangents[k]) is not ad.Zero]
    outputs = [k for k, y in enumerate(ys) if _is_float(y)] if inputs else []
    found = {}
    if outputs:
        pushforward = operation.pushforward(len(operands), inputs, outputs)
        derived = apply(pushforward, [*operands, *(tangents[k] for k in inputs)], [results[k] for k in outputs])
        found = dict(zip(outputs, derived, strict=True))
    return ys, [found[k] if k in found else ad.Zero(jax.typeof(y).to_tangent_aval()) for k, y in enumerate(ys)]


def _transpose(cotangents: Sequence[Any], *operands: Any, operation: Operation, **_: Any) -> list[Any]:
    unknown = [k for k, x in enumerate(operands) if ad.is_undefined_primal(x)]
    if not operation.form.sweeps or min(unknown, default=len(operands)) < operation.outermost()[1].operands:
        raise NotImplementedError(f"`{operation}` is not known to be linear, so it has no transpose; use `jax.vjp`")
    inner, sweep = operation.outermost()
    given = [k for k, cotangent in enumerate(cotangents) if type(cotangent) is not ad.Zero]
    if not given or not unknown:
        return [None] * len(operands)
    wanted = [sweep.seeded[k - sweep.operands] for k in unknown]
    if sweep.direction == PUSHFORWARD:
        transposed = inner.pullback(sweep.operands, wanted, [sweep.outputs[k] for k in given])
    else:
        transposed = inner.pushforward(sweep.operands, [sweep.inputs[k] for k in given], wanted)
    arguments = [*operands[: sweep.operands], *(cotangents[k] for k in given)]
    found = dict(zip(unknown, apply(transposed, arguments, [operands[k].aval for k in unknown]), strict=True))
    return [found.get(k) for k in range(len(operands))]


def _batch(operands: Sequence[Any], axes: Sequence[int | None], primitive: Any, **parameters: Any) -> Any:
    mapped = {k: jnp.moveaxis(operands[k], axis, 0) for k, axis in enumerate(axes) if axis is not None}
    results = jax.lax.map(
        lambda slices: primitive.bind(*(slices.get(k, x) for k, x in enumerate(operands)), **parameters), mapped
    )
    return results, [0] * len(results)


def _refuse(platform: str, *_: Any, **__: Any) -> None:
    raise not_on_cpu(platform)


def _refuse_derivative(*_: Any) -> None:
    raise ValueError("`jit_call` cannot be differentiated; use `enzpy.jax.function(f)`, or `jax.lax.stop_gradient`")


def _is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(x).dtype, jnp.floating))


for _effect, _each in _PRIMITIVES.items():
    _each.multiple_results = True
    _each.def_impl(partial(_run, effect=_effect))
    _each.def_abstract_eval(_types)
    ad.primitive_jvps[_each] = partial(_jvp, effect=_effect)
    ad.primitive_transposes[_each] = _transpose
    batching.primitive_batchers[_each] = partial(_batch, primitive=_each)
    mlir.register_lowering(_each, mlir.lower_fun(partial(_run, effect=_effect), multiple_results=True), platform="cpu")
run_once(_PRIMITIVES[True])

_ONCE.multiple_results = True
_ONCE.def_impl(_run_once)
_ONCE.def_effectful_abstract_eval(_types_and_effects)
batching.primitive_batchers[_ONCE] = partial(_batch, primitive=_ONCE)
mlir.register_lowering(_ONCE, mlir.lower_fun(_run_once, multiple_results=True), platform="cpu")
run_once(_ONCE)

# It changes nothing, but cannot be compiled for another platform: there XLA would only say that a target is missing.
on_cpu = Primitive("enzpy_on_cpu")
on_cpu.multiple_results = True
on_cpu.def_impl(lambda *values: values)
on_cpu.def_abstract_eval(lambda *types: types)
batching.primitive_batchers[on_cpu] = lambda values, axes: (on_cpu.bind(*values), axes)
ad.primitive_jvps[on_cpu] = _refuse_derivative
mlir.register_lowering(on_cpu, lambda context, *values: values, platform="cpu")
for _each in (*_PRIMITIVES.values(), _ONCE, on_cpu):
    mlir.register_lowering(_each, lambda context, *_, **__: _refuse(context.module_context.platforms[0]))

"""The compiled side of `enzpy.bridge`: any function, or a derivative of it, from flat arrays to flat arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from enzpy.compiler.frontend.derivatives.arguments import private_copy
from enzpy.compiler.frontend.derivatives.copies import independent_copy
from enzpy.compiler.frontend.flow.trees import is_branch, map_leaves
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.logs import logged, logged_by_caller, open_log
from enzpy.compiler.frontend.values.numbers import as_bool, as_ir, convert, integer, type_of
from enzpy.compiler.frontend.values.objects import (
    FLOAT64,
    INT64,
    Annotated,
    Known,
    Object,
    Record,
    Scalar,
    is_number,
    storage,
)
from enzpy.compiler.frontend.values.overlaps import rejoined, site_of
from enzpy.compiler.frontend.values.registry import intrinsic, primitive
from enzpy.compiler.frontend.values.runtime_lists import Series, contents_of
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.logs import ask_for_number
from enzpy.compiler.ir.nodes import ONE, Value, const
from enzpy.compiler.ir.types import INT
from enzpy.compiler.job.forms import CALLERS_LOG, FETCH_LOG, KEEP_LOG, PUSHFORWARD, Form, Operand, Place, Sweep
from enzpy.errors import CompileError
from enzpy.library.sweeps import pull_back, push_forward

Flat = Callable[[Sequence[Object]], list[Object]]  # of numbers and arrays
_TICKET = np.dtype(np.int32)
_TOLERANCES = {"float64": 1e-5, "float32": 1e-3}


@intrinsic("enzpy.apply_operation", lenient=True)
def apply_operation(t: Tracer, f: Object, form: Object, /, *given: Object) -> Object:
    """Returns new arrays, and the structure of the result of `f` with their positions for its leaves."""
    form, structures = Form(*form), []
    templates, operands = given[: form.arguments], given[form.arguments :]
    positional = form.arguments - len(form.keywords)

    def call(values: Sequence[Object]) -> list[Object]:
        copies = [_argument(t, x, weak) for x, weak in zip(values, form.weak, strict=False)]
        fill = partial(_filled, t, _overlapping(t, copies, [Place(*place) for place in form.places]))
        args = [private_copy(t, x, k) for k, x in enumerate(fill(templates))]
        keywords = dict(zip(form.keywords, args[positional:], strict=True))
        log = open_log(t) if form.log == KEEP_LOG else None
        if form.log == FETCH_LOG:
            log = integer(ask_for_number(t.b, "fetch_log", convert(t, values[-1], INT64)))
        with logged_by_caller(t) if form.log == CALLERS_LOG else logged(t, log) if form.log else nullcontext():
            y = t.call(fill(f) if form.captures else f, *args[:positional], **keywords)
        results: list[Object] = []
        structures.append(map_leaves(t, partial(_numbered, t, results, form.narrow), y, opens=_has_fixed_parts))
        if form.log == KEEP_LOG:
            ticket = 0 if log is None else integer(ask_for_number(t.b, "keep_log", as_ir(t, log)))
            results.append(Scalar(convert(t, ticket, _TICKET), _TICKET))
        return results

    flat: Flat = call
    for sweep in form.sweeps:
        flat = partial(_differentiated, t, flat, Sweep(*sweep))
    log = open_log(t) if form.state else None

    def run() -> list[Object]:
        # The inner derivatives have been taken before, in another call.
        again = frozenset(range(1, len(form.sweeps)))
        with t.setting(higher_order=form.higher_order, repeated=again), logged(t, log) if form.state else nullcontext():
            return _new_arrays(t, flat([x if x.ndim else x.load(t.b, ()) for x in operands]))

    arrays = run()
    if form.state:
        count = len(arrays) - (form.log == KEEP_LOG and not form.sweeps)
        _require_alike(t, arrays[:count], run()[:count], form.state)
    return tuple(arrays), None if form.sweeps else structures[0]


def _require_alike(t: Tracer, first: Sequence[Object], second: Sequence[Object], state: str) -> None:
    """The results of one call and of the next. They may differ as a solver's do that starts from its last answer."""
    problem = (
        f"the function's results depend on what an earlier call left in {state}, but JAX gives each call a copy; "
        "pass the state as an argument and return the new one, or use `jit_call` with `has_side_effect=True`"
    )
    for x, y in zip(first, second, strict=True):
        tolerance = _TOLERANCES.get(x.dtype.name, 0.0)
        alike = t.call(Known("numpy.allclose"), x, y, tolerance, tolerance**2, equal_nan=True)
        t.b.check(as_bool(t, alike), Failure("ValueError", problem.replace("{", "{{").replace("}", "}}")))


def _new_arrays(t: Tracer, results: Sequence[Object]) -> list[Object]:
    arrays: list[Object] = []
    for x in results:
        is_new = isinstance(x, View) and t.inputs.position_of(x.pointer) is None
        is_new = is_new and all(x.pointer is not other.pointer for other in arrays)
        arrays.append(x if is_new else t.call(Known("numpy.array"), x))
    return arrays


def _argument(t: Tracer, x: Object, weak: bool) -> Object:
    if not weak or x.dtype.kind == "b":
        return independent_copy(t, x)
    dtype = FLOAT64 if x.dtype.kind == "f" else INT64
    return Scalar(convert(t, x, dtype), dtype, weak=True)


def _overlapping(t: Tracer, values: Sequence[Object], places: Sequence[Place]) -> list[Object]:
    """The operands, sharing memory as they did before the framework took them apart."""
    b, bases, models, result = t.b, dict[int, Value](), [], list(values)
    for operand, group, offset, strides, repeats in places:
        x = values[operand]
        if group not in bases:
            bases[group] = b.alloc(storage(x.dtype), ONE)  # only to measure from
        model = View.dense(b, b.offset(bases[group], const(INT, offset)), x.dtype, x.shape)
        if strides is not None:
            model = View.strided(model.pointer, x.dtype, x.shape, [const(INT, stride) for stride in strides])
        models.append(replace(model, repeats=repeats))
    joined = rejoined(t, site_of(t, "operands"), models, [values[place.operand] for place in places])
    for place, view in zip(places, joined, strict=True):
        result[place.operand] = view
    return result


def _filled(t: Tracer, values: Sequence[Object], template: Object) -> Object:
    def is_operand(x: Object) -> bool:
        return isinstance(x, Record) and x.cls.object is Operand

    def fill(x: Object) -> Object:
        if not is_operand(x):
            return x
        position: Annotated = x.cell("position").value
        return values[position.value]

    return map_leaves(
        t, fill, template, opens=lambda x: is_branch(x) and not is_operand(x), cells_of=lambda x: x.state()
    )


def _has_fixed_parts(x: Object) -> bool:
    return is_branch(x) and not isinstance(contents_of(x), Series)


def _numbered(t: Tracer, results: list[Object], narrow: bool, leaf: Object) -> Object:
    if leaf is None or isinstance(leaf, str):
        return leaf
    if isinstance(contents_of(leaf), Series):  # a list whose length is not known until it runs
        leaf = t.call(Known("numpy.array"), leaf)
    if not (is_number(leaf) or isinstance(leaf, View)):
        raise CompileError(
            f"the result holds {describe(leaf)}, which cannot be handed to another framework",
            remedy="return numbers and arrays, in a structure that is the same for every call",
        )
    dtype = type_of(leaf)[0]
    wanted = np.dtype(f"{dtype.kind}4") if narrow and dtype.itemsize == 8 else dtype
    if isinstance(leaf, View) and leaf.ndim:
        results.append(leaf if wanted == dtype and not leaf.sequence else t.call(Known("numpy.array"), leaf, wanted))
    else:
        results.append(Scalar(convert(t, leaf, wanted), wanted))
    return len(results) - 1


def _differentiated(t: Tracer, flat: Flat, sweep: Sweep, values: Sequence[Object]) -> list[Object]:
    operands, seeds = values[: sweep.operands], [independent_copy(t, x) for x in values[sweep.operands :]]

    def chosen(t: Tracer, *varying: Object) -> Object:
        given = dict(zip(sweep.inputs, varying, strict=True))
        results = flat([given.get(k, x) for k, x in enumerate(operands)])
        return tuple(results[k] for k in sweep.outputs)

    inputs = [independent_copy(t, operands[k]) for k in sweep.inputs]
    if sweep.direction == PUSHFORWARD:
        return list(push_forward(t, primitive(chosen), inputs, [seeds])[1][0])
    return pull_back(t, primitive(chosen), inputs, cotangents=lambda _: [tuple(seeds)])[1][0]

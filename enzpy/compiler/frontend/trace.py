"""The front end's way in: from a job and its live arguments to a function in IR."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from enzpy.activities import Annotation
from enzpy.compiler.checks.ruled_copies import refuse_visible_copies
from enzpy.compiler.frontend.boundary.export import Exporter
from enzpy.compiler.frontend.boundary.kinds import convert
from enzpy.compiler.frontend.calls import call
from enzpy.compiler.frontend.derivatives.derive import autodiff_result, differentiate
from enzpy.compiler.frontend.derivatives.derived_attributes import retrace_if_prepared
from enzpy.compiler.frontend.derivatives.regions import Request
from enzpy.compiler.frontend.flow.rolled_loops import REFUSALS, review_rolled_loops
from enzpy.compiler.frontend.flow.trees import leaves
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.importer import ARGUMENT, CAPTURED, SHADOW, STATIC, Importer
from enzpy.compiler.frontend.values.inputs import NativeInputs
from enzpy.compiler.frontend.values.logs import finish
from enzpy.compiler.frontend.values.objects import Annotated, Known, Object, Scalar, Unusable
from enzpy.compiler.frontend.values.orders import retrace_if_order_shows
from enzpy.compiler.frontend.values.overlaps import review
from enzpy.compiler.frontend.values.rolling import RollingHints
from enzpy.compiler.frontend.values.small_extents import extents_worth_fixing
from enzpy.compiler.frontend.values.tracer import Hints, Retrace, Tracer, Unreachable
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Function, Value
from enzpy.compiler.job.description import Arguments, Interface, Job, Outcome
from enzpy.compiler.job.naming import function_name, parameter_names
from enzpy.errors import CompileError

_NOTHING = Outcome(["constant", None], [])


@dataclass
class Traced:
    function: Function
    interface: Interface
    signature: list[list[Value]]  # the function's parameters, grouped as the interface's are
    objects: list[Any]  # what each step of the manifest led to
    is_rolled: bool  # whether it would be other code without `tables`


def trace(job: Job, arguments: Arguments, fix_globals: bool = True, tables: bool = True) -> Traced:
    """`fix_globals` compiles in global integers and some small extents: faster code, which a change outdates.

    Without `tables`, every loop over a list is unrolled: see `values/rolling.py`.
    """
    hints = Hints(fixed_integers="globals" if fix_globals else "none", rolling=RollingHints(tables))
    wasted = 0  # the nodes that earlier attempts traced, a part of which counts towards the limit
    suspects: list[str] = []  # the kept integers that have yet to be tried alone as floats
    trial = None
    while True:
        t, known = Tracer(hints, call), hints.about_sharing()
        t.importer = Importer(t.b, t.written, partial(convert, t), hints.fixed_integers, job.overlap == "identical")
        t.inputs = NativeInputs(t)
        helpers = hints.about_helpers()
        t.nodes = handicap = wasted // 5
        try:
            traced = _Entry(t, job, arguments).trace()
            review_rolled_loops(t, traced.function)
            review(t, traced.function, job.joined)
            if (hints.about_sharing(), hints.about_helpers()) != (known, helpers):
                continue
            if trial := suspects.pop() if suspects else None:
                hints.kept_integers.discard(trial)
                continue
            small = extents_worth_fixing(traced.function.body, t) if fix_globals else set()
            if small <= hints.fixed_extents:
                return traced
            hints.fixed_extents |= small
        except Retrace:
            continue
        except REFUSALS as error:
            if t.shared:  # it may have needed a number that one computes, and an error is to name the right call
                hints.shares_helpers = False
                continue
            if t.rolling.retreat(hints.rolling):
                continue
            if not isinstance(error, CompileError):
                raise
            if hints.about_sharing() != known:
                continue
            hints.rolling = RollingHints(tables)
            if t.importer.varying_integers:  # it may have needed the value of one
                hints.fixed_integers = "all"
            elif trial and trial in t.made_floats:
                hints.kept_integers.add(trial)
            elif t.made_floats:
                hints.kept_integers.update(t.made_floats)
                suspects = t.made_floats if len(t.made_floats) > 1 else []
            else:
                raise
        finally:
            wasted += t.nodes - handicap


def _refuse_stray_annotations(value: Object, label: str) -> None:
    if isinstance(value, Known) and isinstance(value.object, type) and issubclass(value.object, Annotation):
        raise TypeError(f"{label} is a class; annotate a value with it, as in `{value.object.__name__}(x)`")
    if isinstance(value, Annotated):
        raise TypeError(f"{label} is {describe(value)}, but an annotation goes once around a whole argument")
    for k, item in enumerate(value) if isinstance(value, tuple) else ():
        _refuse_stray_annotations(item, f"{label}[{k}]")


class _Entry:
    def __init__(self, t: Tracer, job: Job, arguments: Arguments) -> None:
        self.t, self.job, self.arguments = t, job, arguments
        self.name = function_name(arguments.values[0])
        positional = len(arguments.values) - 1 - len(job.keywords)
        self.names = [self.name, *parameter_names(arguments.values[0], positional), *job.keywords]
        self.outcomes: list[Outcome] = []
        self.late_seeds: list[object] = []
        self.returns_nothing = False

    def trace(self) -> Traced:
        t, job, importer = self.t, self.job, self.t.importer
        annotated = [self.load(position) for position in range(len(job.activities))]
        no_need = (a.value for a in annotated if a.activity.endswith("NoNeed"))
        discarded = frozenset(leaf.pointer for value in no_need for leaf in leaves(t, value) if isinstance(leaf, View))
        t.returns_copies = job.types[0][:2] == ("transformed", "operation")
        exporter = Exporter(t)
        try:
            self.outcomes.append(exporter.outcome(self.differentiate(annotated) if job.mode else self.call(annotated)))
            finish(t)
        except Unreachable as unreachable:
            unreachable.end_at(t.b.root)
        self.outcomes += [_NOTHING] * (1 + bool(job.mode and job.mode.split) - len(self.outcomes))
        if t.mutates:
            importer.keep_dicts_apart_from_objects()
        params = [value for values in t.inputs.signature for value in values]
        body = Block(params, t.b.root.stmts, exporter.values)
        function = Function(self.name, body, t.inputs.extents, job.overlap == "any", discarded)
        retrace_if_prepared(t)
        if t.shared and (ops.STANDS_IN in body.ops or t.ruled_copies):
            t.hints.shares_helpers = False
            raise Retrace
        retrace_if_order_shows(t, function)
        refuse_visible_copies(function, t.ruled_copies)
        interface = Interface(
            self.name, importer.steps, importer.labels, t.inputs.parameters, self.outcomes, self.late_seeds
        )
        interface.returns_nothing = self.returns_nothing
        return Traced(function, interface, t.inputs.signature, importer.objects, t.rolling.is_used)

    def load(self, position: int) -> Annotated:
        importer, activity, name = self.t.importer, self.job.activities[position], self.names[position]
        role = STATIC if activity == "Val" else ARGUMENT if position else CAPTURED
        value = importer.root(self.arguments.values[position], position, -1, role, name)
        if isinstance(value, Unusable) and (not position or value.step is None):
            raise value.refuse()
        if self.job.mode:
            _refuse_stray_annotations(value, f"argument `{name}`")
        shadows = enumerate(self.arguments.shadows[position])
        label = f"the shadow of {name}"
        return Annotated(activity, value, tuple(importer.root(x, position, lane, SHADOW, label) for lane, x in shadows))

    def call(self, annotated: list[Annotated]) -> Object:
        values = [argument.value for argument in annotated]
        positional = len(values) - len(self.job.keywords)
        return self.t.call(*values[:positional], **dict(zip(self.job.keywords, values[positional:], strict=True)))

    def differentiate(self, annotated: list[Annotated]) -> Object:
        t, mode = self.t, self.job.mode
        assert mode is not None
        labels = [f"argument `{name}`" if k else f"the function `{name}`" for k, name in enumerate(self.names)]
        request = Request(mode, annotated, labels, self.job.return_activity, pause=self.pause if mode.split else None)
        derived = differentiate(t, request)
        self.returns_nothing = derived.returns_nothing
        if not mode.split:
            return autodiff_result(mode, derived)
        self.late_seeds += map(self.seed_source, derived.seeds)
        return (derived.derivatives[1:],)

    def pause(self, result: Object, shadow: Object) -> list[Value]:
        finish(self.t)
        exporter = Exporter(self.t)
        self.outcomes[:] = [exporter.outcome((result, shadow))]
        return exporter.values

    def seed_source(self, seed: Object) -> object:
        inputs = self.t.inputs
        if isinstance(seed, Scalar) and (position := inputs.position_of(seed.ir)) is not None:
            return [inputs.parameters[position].step]
        return seed if isinstance(seed, int) else None

"""Compares each way of compiling a program with what CPython says."""

import importlib
import re
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from unittest import mock

import numpy as np
from fuzz_oracle import EXPECTED_ERRORS, Meaning, Point, agree, define
from fuzz_programs import ARRAYS

import enzpy
from enzpy import Active, BatchDuplicated, Const, Duplicated, ForwardWithPrimal, ReverseWithPrimal, autodiff
from enzpy.compiler import llvm
from enzpy.compiler.frontend.flow import helpers, rolled_loops
from enzpy.compiler.schedule import threads
from enzpy.runtime import loader, store, support, variants
from enzpy.runtime.calls import parse
from enzpy.runtime.dispatch import Form, Site

MARGIN = 16  # elements on either side of each array, which must stay NaN


# What a checkpointed loop refuses: arrays whose identity depends on the data.
_STATED_LIMITS = re.compile("may have a second name|checkpointed loop (uses a changing|reads an) array|64-bit integer")


class Disagreement(Exception):
    pass


def check(program):
    """Raises at the first fault. Returns how many points each comparison has judged."""
    meaning, judged = Meaning(program), Counter()
    points = [point for size in program.sizes if (point := Point(meaning, size)).is_sound]
    with compiling_at(program.level):
        for name in program.checks:
            for point in points:
                try:
                    judged[name] += _judge(CHECKS[name], point)
                except Exception as error:
                    if isinstance(error, enzpy.CompileError | OverflowError) and _STATED_LIMITS.search(str(error)):
                        break
                    error.add_note(f"in the check {name!r}, at {point.size}")
                    error.check, error.size = name, tuple(point.size.values())
                    raise
    return +judged


@contextmanager
def compiling_at(level):
    """LLVM's optimiser takes most of the time, and is the part least likely to be wrong. Nothing is cached,
    every `prange` goes to the threads, every long list is rolled, a helper is shared from its second call, and new
    memory is full of NaN.
    """
    with (
        mock.patch.object(llvm, "emit_object", partial(llvm.emit_object, level=level)),
        mock.patch.object(store, "write", lambda *_: None),
        mock.patch.object(store, "read", lambda *_: ()),
        mock.patch.object(variants, "_PROGRAMS", {}),
        mock.patch.object(rolled_loops, "_WORTH_ROLLING", 0),
        mock.patch.object(threads, "_LEAST_WORK", 0),
        mock.patch.object(threads, "_COST_OF_A_COPY", 0),
        mock.patch.multiple(helpers, FEWEST_CALLS=2, LEAST_WEIGHT=0, LEAST_SAVED=0),
        mock.patch.dict(support.symbols(), enzpy_alloc=_poisoning_allocator().address("allocate")),
    ):
        yield


@cache
def _poisoning_allocator():
    text = """
        declare ptr @enzpy_alloc(ptr, i64, i32)
        declare ptr @memset(ptr, i32, i64)
        define ptr @allocate(ptr %frame, i64 %bytes, i32 %list) {
          %memory = call ptr @enzpy_alloc(ptr %frame, i64 %bytes, i32 %list)
          %failed = icmp eq ptr %memory, null
          %poisoned = select i1 %failed, i64 0, i64 %bytes
          call ptr @memset(ptr %memory, i32 255, i64 %poisoned)
          ret ptr %memory
        }"""
    return loader.load(llvm.emit_object(text), ["allocate"])


def _judge(comparison, point):
    if point.error:
        try:
            comparison(Trial(point))
        except EXPECTED_ERRORS:
            return True
        raise Disagreement(f"no exception: CPython raises {point.error!r}")
    try:
        judged = comparison(trial := Trial(point)) is not False
        trial.require_margins()
        return judged
    except Disagreement:
        if point.hangs_on_rounding():
            return False
        raise


class Trial:
    """One call's own copies of a point's arguments."""

    def __init__(self, point):
        self.point, self.meaning, self.f = point, point.meaning, point.meaning.f
        self.shadows, self.arrays = {}, []
        self.values = {name: self.copy(name, value) for name, value in point.values.items()}

    def copy(self, name, value):
        if self.meaning.program.on_gpu and isinstance(value, np.ndarray):
            return importlib.import_module("cupy").array(value.astype(self.meaning.dtype) if name in ARRAYS else value)
        if name not in ARRAYS:
            return float(value) if name in self.meaning.active else value
        step = 2 if name in self.meaning.program.strided else 1
        memory = np.full(step**value.ndim * value.size + 2 * MARGIN, np.nan, self.meaning.dtype)
        array = memory[MARGIN : len(memory) - MARGIN].reshape(
            [step * extent for extent in value.shape], order="CF"[step - 1]
        )
        array = array[(slice(None, None, -2),) * value.ndim] if step == 2 else array
        array[...] = value
        self.arrays.append((name, array, memory))
        return array

    def require(self, what, got, wanted, scale=0.0, tolerance=0.0):
        if not agree(got := fetch(got), fetch(wanted), max(tolerance, self.meaning.tolerance), min(scale, 1e9)):
            raise Disagreement(f"{what} is {got}, but should be {wanted}")

    def require_margins(self):
        for name, array, memory in self.arrays:
            array[...] = np.nan
            if not np.isnan(memory).all():
                raise Disagreement(f"write: outside {name} or its shadow")

    def annotated(self, lanes):
        """Each lane has a shadow for every active argument, except for a float in reverse mode."""
        arguments = {name: Const(value) for name, value in self.values.items()}
        for name in self.meaning.active:
            value = self.values[name]
            if name not in lanes[0]:
                arguments[name] = Active(value)
                continue
            self.shadows[name] = shadows = tuple(self.copy(name, lane[name]) for lane in lanes)
            arguments[name] = BatchDuplicated(value, shadows) if len(lanes) > 1 else Duplicated(value, shadows[0])
        return self.meaning.in_order(arguments)

    def gradient(self, derivatives, lane=0):
        returned = dict(zip(self.meaning.parameters, derivatives))
        batched = lambda x: x[lane] if isinstance(x, tuple) else x
        return {name: batched(self.shadows.get(name, returned[name])) for name in self.meaning.active}

    def require_primal(self, result):
        if not self.point.error:
            for name, wanted in self.point.outputs.items():
                self.require(f"primal: {name}", result if name == "f" else self.values[name], wanted)

    def require_gradient(self, gradient, weights):
        """The dot-product test: the gradient along the direction is the weighted sum of the tangents."""
        if not self.point.error:
            terms = np.concatenate([np.ravel(fetch(gradient[name]) * self.point.direction[name]) for name in gradient])
            wanted = sum(np.sum(weights[name] * self.point.tangents[name]) for name in weights)
            self.require("gradient: along a direction", terms.sum(), wanted, np.abs(np.nan_to_num(terms)).sum())


def fetch(x):
    return x.get() if hasattr(x, "__cuda_array_interface__") else x


def primal(trial):
    trial.require_primal(enzpy.jit(trial.f)(*trial.meaning.in_order(trial.values)))


def reverse(trial, differentiate=autodiff):
    derivatives, result = differentiate(ReverseWithPrimal, trial.f, *trial.annotated([trial.point.weights]))
    trial.require_primal(result)
    trial.require_gradient(gradient := trial.gradient(derivatives), trial.point.weights)
    return gradient


def plain(trial):
    """The pipeline that optimises nothing and tapes everything, and the optimised one against it."""

    def differentiate(mode, *given):
        call = parse(mode, given)
        return Site().run(call._replace(job=replace(call.job, optimise=False)), Form(mode, given))

    wanted, got = reverse(trial, differentiate), reverse(Trial(trial.point))
    for name in wanted:
        trial.require(f"gradient: the optimised one of {name}", got[name], wanted[name])


def batched(trial):
    weights = trial.point.weights
    lanes = [weights, trial.point.noise(name for name in weights if name != "f") | {"f": 1.0}]
    derivatives, result = autodiff(ReverseWithPrimal.replace(width=2), trial.f, *trial.annotated(lanes))
    trial.require_primal(result)
    for lane, seeds in enumerate(lanes):
        trial.require_gradient(trial.gradient(derivatives, lane), seeds)


def split(trial):
    """The caller overwrites every array between the passes."""
    weights = trial.point.weights | {"f": -0.75}
    arguments = trial.annotated([weights])
    first, second = enzpy.autodiff_thunk(enzpy.ReverseSplitWithPrimal, trial.f, Active, *arguments)
    tape, result, _ = first(*arguments)
    trial.require_primal(result)
    for name in trial.values.keys() & ARRAYS:
        trial.values[name][...] = np.nan
    (derivatives,) = second(*arguments, weights["f"], tape)
    trial.require_gradient(trial.gradient(derivatives), weights)


def forward(trial, factors=(1.0,)):
    point = trial.point
    lanes = [{name: factor * value for name, value in point.direction.items()} for factor in factors]
    tangent, result = autodiff(ForwardWithPrimal, trial.f, *trial.annotated(lanes))
    trial.require_primal(result)
    tangents = trial.shadows | {"f": tangent if len(factors) > 1 else (tangent,)}
    for name, wanted in ({} if point.error else point.tangents).items():
        for got, factor in zip(tangents[name], factors):
            trial.require(f"tangent: {name}", got, factor * wanted)


def second_order(trial):
    """Forward or reverse mode over reverse mode."""
    point, meaning = trial.point, trial.meaning
    if not point.error and (wanted := point.curvature()) is None:
        return False
    active, passive = meaning.active, [name for name in trial.values if name not in meaning.active]
    directions = [trial.copy(name, point.direction[name]) for name in active]
    arguments = [*(trial.values[name] for name in active + passive), *directions]
    slope = define(_slope_source(meaning, active, passive), "slope", vars(enzpy) | {"np": np, "f": trial.f})
    if meaning.program.seed % 2:
        gradient = enzpy.grad(slope, tuple(range(len(active))))(*arguments)
        got = sum(np.sum(fetch(x) * point.other_direction[name]) for name, x in zip(active, gradient))
    else:
        pairs = [Duplicated(trial.values[name], trial.copy(name, point.other_direction[name])) for name in active]
        (got,) = autodiff(enzpy.Forward, slope, *pairs, *arguments[len(active) :])
    if not point.error:
        trial.require("second derivative: along two directions", got, wanted, tolerance=1e-6)


def _slope_source(meaning, active, passive):
    """A function that gives the derivative of `f` along a direction, by reverse mode."""
    annotation = lambda x: x if x not in active else f"Duplicated({x}, d_{x})" if x in ARRAYS else f"Active({x})"
    arguments = meaning.in_order({name: annotation(name) for name in active + passive})
    lines = [f"def slope({', '.join([*active, *passive, *(f'along_{x}' for x in active)])}):"]
    lines += [f"    d_{x} = np.zeros({x}.shape, {x}.dtype)" for x in active if x in ARRAYS]
    lines += [f"    (returned,) = autodiff(Reverse, f, {', '.join(arguments)})"]
    derivative = lambda x: f"d_{x}" if x in ARRAYS else f"returned[{meaning.parameters.index(x)}]"
    terms = [f"{'np.sum' * (x in ARRAYS)}({derivative(x)} * along_{x})" for x in active]
    return "\n".join([*lines, f"    return {' + '.join(terms)}", ""])


CHECKS = {
    **{function.__name__: function for function in (primal, reverse, plain, batched, split, forward, second_order)},
    "batched_forward": partial(forward, factors=(1.0, -2.0, 0.5)),
}

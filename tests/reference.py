"""The truth that tests hold enzpy to: the uncompiled function, and its finite differences.

A call maps the floats in its arguments to those in its result and in the final state of its arguments. Shadows start
random, so one comparison with that map's Jacobian also covers accumulation and the zeroing of what is overwritten.
"""

import copy
import dataclasses
import os
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest

import enzpy
from enzpy import Active, BatchDuplicated, Const, Duplicated, MixedDuplicated, Ref, Val

MODES = ("jit", "forward", "reverse")
ALL_MODES = (*MODES, "split")
_STEP = 2.0**-12


def sample(*shape, low=0.5, high=1.5, seed=0, dtype=np.float64):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(dtype)


class Programs(list):
    """Functions with their arguments. `@programs(*args)` adds one, and `@programs.each` runs a test on them all."""

    def __call__(self, *args):
        return lambda f: self.add(f.__name__, f, *args)

    def add(self, name, f, *args):
        self.append(pytest.param(f, args, id=name))
        return f

    def each(self, test):
        return pytest.mark.parametrize(("f", "args"), self)(test)


def _is_instance_of_a_plain_class(x):
    plain = hasattr(x, "__dict__") and type(x).__flags__ & (1 << 9) and not isinstance(x, type)
    return isinstance(x, types.SimpleNamespace) or (plain and type(x).__module__.startswith("test_"))


class _Forgetful(dict):
    """Remembers an object only until it is asked for."""

    def get(self, key, default):
        return self.pop(key, default)


def rebuild(x, change, made=None):
    """A copy of a structure, with the same sharing, and `change` applied to each array and number."""
    made = {} if made is None else made
    if isinstance(x, float | np.floating):
        return change(x)
    if isinstance(x, tuple):
        return tuple.__new__(type(x), [rebuild(item, change, made) for item in x])
    if isinstance(x, int | np.number | np.bool_):
        return change(x)
    if id(x) in made:
        return made[id(x)]
    if isinstance(x, np.ndarray):
        made[id(x)] = change(x)
    elif isinstance(x, list):
        made[id(x)] = [rebuild(item, change, made) for item in x]
    elif isinstance(x, dict):
        made[id(x)] = {key: rebuild(item, change, made) for key, item in x.items()}
    elif isinstance(x, Ref):
        made[id(x)] = Ref(rebuild(x.value, change, made))
    elif isinstance(x, types.FunctionType) and x.__closure__:
        cells = tuple(types.CellType(rebuild(cell.cell_contents, change, made)) for cell in x.__closure__)
        made[id(x)] = types.FunctionType(x.__code__, x.__globals__, x.__name__, x.__defaults__, cells)
    elif (dataclasses.is_dataclass(x) and not isinstance(x, type)) or _is_instance_of_a_plain_class(x):
        twin = made[id(x)] = copy.copy(x)
        for name in [field.name for field in dataclasses.fields(x)] if dataclasses.is_dataclass(x) else vars(x):
            object.__setattr__(twin, name, rebuild(getattr(x, name), change, made))
    return made.get(id(x), x)


def is_float(leaf):
    return np.asarray(leaf).dtype.kind == "f"


def numbers_in(x, repeats=False):
    found = []
    rebuild(x, lambda leaf: found.append(leaf) or leaf, _Forgetful() if repeats else {})
    return found


def floats_in(x):
    return np.concatenate([np.zeros(0), *(np.ravel(leaf) for leaf in numbers_in(x) if is_float(leaf))])


def _copy_of(array):
    """With the same strides, which decide what code is compiled."""
    if array.flags.forc:
        return array.copy(order="K")
    reach = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    memory = np.zeros(sum(map(abs, reach)) + array.itemsize, np.uint8)
    twin = np.ndarray(array.shape, array.dtype, memory, -sum(min(r, 0) for r in reach), array.strides)
    twin[...] = array
    return twin


def clone(x):
    return rebuild(x, lambda leaf: _copy_of(leaf) if isinstance(leaf, np.ndarray) else leaf)


def with_floats(x, values, dtype=None):
    """A copy of the structure whose floats come from a vector."""
    remaining = iter(values)

    def fill(leaf):
        if not is_float(leaf):
            return clone(leaf)
        taken = np.array([next(remaining) for _ in range(np.size(leaf))], dtype or np.asarray(leaf).dtype)
        return taken.reshape(leaf.shape) if isinstance(leaf, np.ndarray) else (dtype or type(leaf))(taken[0])

    return rebuild(x, fill)


def assert_close(got, want, rtol=1e-7, scale=1.0):
    """The numbers and arrays of two structures have the same shapes and values. NaN equals NaN."""
    got_leaves, want_leaves = numbers_in(got, repeats=True), numbers_in(want, repeats=True)
    assert list(map(np.shape, got_leaves)) == list(map(np.shape, want_leaves)), f"got {got}, want {want}"
    for a, b in zip(got_leaves, want_leaves, strict=True):
        size = np.max(np.abs(np.nan_to_num(np.asarray(b, float), posinf=0, neginf=0)), initial=scale)
        np.testing.assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol, rtol * size / 10)


def jacobian_of(f, x):
    """Of a function from vector to vector, to fourth order."""
    columns = np.zeros((f(x).size, x.size))
    for k, step in enumerate(_STEP * np.eye(x.size)):
        near, far = f(x + step) - f(x - step), f(x + 2 * step) - f(x - 2 * step)
        columns[:, k] = (8 * near - far) / (12 * _STEP)
    return columns


def differences(f, x):
    """The derivative of the uncompiled `f` at a float or an array, with the result's axes first."""
    columns = jacobian_of(lambda v: np.ravel(f(with_floats(x, v, np.float64))) * 1.0, floats_in(x))
    return columns.reshape(np.shape(f(clone(x))) + np.shape(x))


def _fixed_floats(x):
    """How many floats it holds that cannot be changed in place."""
    if isinstance(x, tuple):
        return sum(map(_fixed_floats, x))
    if dataclasses.is_dataclass(x) and x.__dataclass_params__.frozen:
        return sum(_fixed_floats(getattr(x, field.name)) for field in dataclasses.fields(x))
    return isinstance(x, float | np.floating)


class _Call:
    """What one call must do. Each check makes its own copy of the arguments."""

    def __init__(self, f, args, width):
        self.f, self.width, self.rng = f, width, np.random.default_rng(0)
        self.marks = [type(x) if isinstance(x, Const | Val) else None if floats_in(x).size else Const for x in args]
        self.initial = [x.value if isinstance(x, Const | Val) else x for x in args]
        self.varied = [k for k, mark in enumerate(self.marks) if mark is None]
        self.mutable = [k for k in self.varied if _fixed_floats(args[k]) < floats_in(args[k]).size]
        self.final = clone(self.initial)
        with np.errstate(all="ignore"):
            self.result = clone(f(*self.final))
        single = any(np.asarray(leaf).dtype == np.float32 for leaf in numbers_in((self.initial, self.result)))
        self.rtol = 5e-4 if single else 1e-6

    def jacobian(self):
        def outputs(point):
            args = clone(self.initial)
            for k, x in zip(self.varied, with_floats([args[k] for k in self.varied], point, np.float64), strict=True):
                args[k] = x
            result = rebuild(self.f(*args), lambda leaf: leaf * 1.0)
            return np.concatenate([floats_in(result), floats_in([args[k] for k in self.mutable])])

        with np.errstate(all="ignore"):
            return jacobian_of(outputs, floats_in([self.initial[k] for k in self.varied]))

    def random_like(self, x):
        size = floats_in(x).size
        return with_floats(x, self.rng.uniform(0.5, 1.5, size) * self.rng.choice([-1, 1], size))

    def expect_primal(self, result, args):
        assert (result is None) == (self.result is None), f"got {result}, want {self.result}"
        assert_close(result, self.result, self.rtol / 1e3 if self.rtol < 1e-5 else self.rtol)
        assert_close(args, self.final, self.rtol / 1e3 if self.rtol < 1e-5 else self.rtol)
        dtypes = [[x.dtype for x in numbers_in(y) if isinstance(x, np.ndarray)] for y in (result, self.result)]
        assert dtypes[0] == dtypes[1]

    def expect(self, got, want):
        assert_close(got, want, self.rtol, np.max(np.abs(floats_in(self.result)), initial=1.0))

    def duplicated(self, x, shadows):
        return BatchDuplicated(x, tuple(shadows)) if self.width > 1 else Duplicated(x, shadows[0])

    def lanes(self, x):
        return x if self.width > 1 else (x,)

    def jit(self):
        args = clone(self.initial)
        passed = [Val(x) if mark is Val else x for x, mark in zip(args, self.marks, strict=True)]
        self.expect_primal(enzpy.jit(self.f)(*passed), args)

    def forward(self):
        args = clone(self.initial)
        shadows = [self.random_like({k: args[k] for k in self.varied}) for _ in range(self.width)]
        tangents = [floats_in(lane) for lane in shadows]
        annotated = [
            mark(x) if mark else self.duplicated(x, [lane[k] for lane in shadows])
            for k, (x, mark) in enumerate(zip(args, self.marks, strict=True))
        ]
        *dy, result = enzpy.autodiff(enzpy.ForwardWithPrimal.replace(width=self.width), self.f, *annotated)
        self.expect_primal(result, args)
        jacobian = self.jacobian()
        for own, lane, tangent in zip(self.lanes(dy[0]) if dy else [()] * self.width, shadows, tangents, strict=True):
            self.expect(
                np.concatenate([floats_in(own), floats_in([lane[k] for k in self.mutable])]), jacobian @ tangent
            )

    def reverse(self, split=False):
        args = clone(self.initial)
        shadows = [self.random_like({k: args[k] for k in self.mutable}) for _ in range(self.width)]
        on_entry = [floats_in(lane) for lane in shadows]

        def annotate(k, x):
            if k not in self.mutable:
                return (self.marks[k] or Active)(x)
            own = [lane[k] for lane in shadows]
            return MixedDuplicated(x, *own) if _fixed_floats(x) else self.duplicated(x, own)

        annotated = [annotate(k, x) for k, x in enumerate(args)]
        derivatives, seeds = (self.in_two_passes if split else self.in_one_pass)(annotated, args)
        assert [d is not None for d in derivatives] == [isinstance(x, Active | MixedDuplicated) for x in annotated]
        jacobian = self.jacobian()
        for n, (lane, seed, entry) in enumerate(zip(shadows, seeds, on_entry, strict=True)):
            got = [
                _total(lane.get(k), derivatives[k] is not None and self.lanes(derivatives[k])[n]) for k in self.varied
            ]
            self.expect(floats_in(got), np.concatenate([seed, entry]) @ jacobian)

    def in_one_pass(self, annotated, args):
        mode = enzpy.ReverseWithPrimal.replace(width=self.width)
        if self.result is None or np.isscalar(self.result):
            derivatives, result = enzpy.autodiff(mode, self.f, *annotated)
            self.expect_primal(result, args)
            return derivatives, [np.ones(int(result is not None))] * self.width
        weights = self.random_like(rebuild(self.result, lambda leaf: leaf * 1.0))
        derivatives, total = enzpy.autodiff(mode, _weighted, Const(self.f), Const(weights), *annotated)
        self.expect((total, args), (_dot(weights, self.result), self.final))
        return derivatives[2:], [floats_in(weights)] * self.width

    def in_two_passes(self, annotated, args):
        returns = Const if self.result is None else Active if np.isscalar(self.result) else Duplicated
        mode = enzpy.ReverseSplitWithPrimal.replace(width=self.width)
        forward, reverse = enzpy.autodiff_thunk(mode, self.f, returns, *annotated)
        tape, result, shadow = forward(*annotated)
        self.expect_primal(result, args)
        for leaf in numbers_in((args, result)):
            if isinstance(leaf, np.ndarray) and leaf.flags.writeable:
                leaf[...] = np.nan if is_float(leaf) else 99
        seeds = [self.random_like(1.0 if returns is Active else self.result) for _ in range(self.width)]
        for lane, seed in zip(self.lanes(shadow), seeds, strict=True) if returns is Duplicated else ():
            for target, values in zip(numbers_in(lane), numbers_in(seed), strict=True):
                assert not target.any()
                target[...] = values
        given = [tuple(seeds) if self.width > 1 else seeds[0]] if returns is Active else []
        return reverse(*annotated, *given, tape)[0], [floats_in(seed) for seed in seeds]

    def split(self):
        """Only arrays of a structured result have shadows to seed."""
        if np.isscalar(self.result) or all(isinstance(leaf, np.ndarray) for leaf in numbers_in(self.result)):
            self.reverse(split=True)


def _total(shadow, returned):
    """The adjoint of one argument. A mixed one has it in two places, and its shadow's own floats stay as they were."""
    if shadow is None or returned is False:
        return returned if shadow is None else shadow
    if isinstance(shadow, tuple):
        return tuple(map(_total, shadow, returned))
    if _fixed_floats(shadow) and dataclasses.is_dataclass(shadow):
        return [_total(getattr(shadow, f.name), getattr(returned, f.name)) for f in dataclasses.fields(shadow)]
    return shadow + returned if isinstance(shadow, float | np.floating) else shadow


def _dot(weights, y):
    if isinstance(y, dict):
        return _dot(tuple(weights.values()), tuple(y.values()))
    if isinstance(y, tuple) or (isinstance(y, list) and isinstance(weights, list)):
        total = 0.0
        for weight, item in zip(weights, y, strict=True):
            total = total + _dot(weight, item)
        return total
    return 0.0 if y is None else np.sum(weights * y) if isinstance(y, np.ndarray) else weights * y


def _weighted(f, weights, *args):
    return _dot(weights, f(*args))


def check(f, *args, modes=MODES, width=1):
    """Hold each mode to the uncompiled `f`. Every float is differentiated, but for those in a `Const` or `Val`."""
    call = _Call(f, args, width)
    for mode in modes:
        try:
            getattr(call, mode)()
        except Exception as error:
            error.add_note(f"in mode {mode}")
            raise


def run_script(folder, source, **environment):
    """Run a program in a new process whose cache is in `folder`, and return what it printed."""
    script = Path(folder) / "script.py"
    script.write_text(textwrap.dedent(source), encoding="utf-8")
    root = str(Path(enzpy.__file__).resolve().parent.parent)
    own = {
        "ENZPY_CACHE_DIR": str(Path(folder) / "cache"),
        "PYTHONPATH": os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")])),
    }
    done = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env=os.environ | own | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

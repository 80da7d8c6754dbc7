"""`enzpy.jax`, against the real JAX."""

import copy
import functools
import gc
import math
import re
import sys
import threading

import numpy as np
import pytest
from interop_models import (
    Fit,
    Line,
    V,
    X,
    close,
    energy,
    gradient,
    in_place,
    second_differences,
    slope,
    smooth,
    structured,
)
from reference import run_script

import enzpy
from enzpy import CompileError, Val

jax = pytest.importorskip("jax")
jnp = jax.numpy

from enzpy.jax import function, jit_call  # noqa: E402

jax.config.update("jax_num_cpu_devices", 2)
EAGER_AND_JIT = pytest.mark.parametrize("stage", [lambda f: f, jax.jit], ids=["eager", "jit"])


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def targets(f, *args):
    return re.findall(r"custom_call @(\w+)", jax.jit(f).lower(*args).as_text())


def run_to_the_end(f, *args):
    return jax.block_until_ready(f(*args))


# Calls.


@EAGER_AND_JIT
def test_structures_go_in_and_come_out(stage):
    result = stage(lambda w, b, k: jit_call(structured, {"w": w, "b": [b]}, Line(k, V), 3))(X, 0.5, 2.0)
    expected = structured({"w": X, "b": [0.5]}, Line(2.0, V), 3)
    assert type(result["fit"]) is Fit and result["note"] is None
    assert result["largest"] == expected["largest"]
    close(result["fit"].loss, expected["fit"].loss)
    close(result["fit"].residuals, expected["fit"].residuals)


@EAGER_AND_JIT
def test_inputs_are_not_changed_and_results_may_be_views_of_them(stage):
    def views(x, y):
        return in_place(x), y, y[::-2], V, x

    x = jnp.array(X)
    for got, expected in zip(stage(lambda x: jit_call(views, x, x))(x), views(X.copy(), X), strict=True):
        close(got, expected)
    close(x, X)


def test_no_python_runs_for_results_or_errors():
    def pick(x, k):
        return np.zeros(3) + x[k]

    compiled = jax.jit(lambda x, k: jit_call(pick, x, k)).lower(X, 1).compile()
    ours = []

    def note(frame, event, _):
        if event == "call" and "enzpy" in frame.f_globals.get("__name__", ""):
            ours.append(frame.f_code.co_name)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        close(compiled(X, 1), pick(X, 1))
        with pytest.raises(Exception, match="IndexError"):
            run_to_the_end(compiled, X, 9)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert not ours


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint8, np.int64, np.bool_])
def test_dtypes_are_kept(dtype):
    def reverse(x, first):
        out = x[::-1].copy()
        out[0] = first
        return out, x[1]

    x = np.array([1, 0, 3]).astype(dtype)
    for got, expected in zip(jit_call(reverse, x, jnp.asarray(x[1])), reverse(x, x[1]), strict=True):
        assert got.dtype == dtype
        np.testing.assert_array_equal(got, expected)


def test_with_32_bits_results_narrow_and_captured_values_do_not():
    tiny, table = 1e-12, 1 + np.arange(3) * 1e-12

    def f(x):
        return x * ((1 + tiny - 1) * 1e12 + (table[2] - 1) * 1e12), x.size

    with jax.enable_x64(False):
        y, size = jax.jit(function(f))(X)
        dx = jax.grad(lambda x: function(f)(x)[0].sum())(X)
    assert (y.dtype, size.dtype, dx.dtype) == (np.float32, np.int32, np.float32)
    close(y, f(X)[0], 1e-5)
    close(dx, f(np.ones(5))[0], 1e-5)


def test_a_traced_python_float_stays_weak():
    single = X.astype(np.float32)
    assert jax.jit(function(lambda x, k: x * k))(single, 2.0).dtype == (single * 2.0).dtype
    close(jax.grad(lambda k: function(lambda x, k: np.sum(x * k * k))(single, k))(2.0), 4 * X.sum(), 1e-5)


def test_tiny_floats_are_not_flushed():
    assert np.asarray(jax.jit(lambda x: jit_call(lambda x: x * 3, x))(np.full(3, 1e-310)))[0] == 1e-310 * 3


def test_empty_arrays():
    value, dx = jax.value_and_grad(lambda x: function(smooth)(x, x).sum())(np.zeros(0))
    assert value == 0 and dx.shape == (0,)


def test_a_new_shape_or_captured_value_compiles_nothing():
    def scaled(scale, table):
        return lambda x: scale * x[1:] + table.sum()

    jit_call(scaled(1.0, V), X)
    compiles = enzpy.cache_info().compiles
    close(jit_call(scaled(3.0, X[:2]), X[:3]), scaled(3.0, X[:2])(X[:3]))
    assert enzpy.cache_info().compiles == compiles


# Shapes.


def evolve(u):
    while np.abs(u).max() > 0.1:
        u = u * 0.5 + u[::-1] * 0.1
    return u


def shrink(u, steps):
    for _ in range(steps):
        u = u[1:] - u[:-1]
    return u


def every_third(x):
    kept = []
    for i in range(x.size):
        if i % 3 == 0:
            kept.append(x[i])
    return np.array(kept)


def halve(x, depth):
    return x * 1.0 if depth == 0 else halve(x * 0.5, depth - 1)


def guarded(x, span, dt):
    if x[0] > 100:
        raise ValueError("too large")
    return np.ones((int(span / dt), 2)) * x[0] if x[1] > 0 else np.zeros((int(span / dt), 2))


def history(u, steps):
    states = []
    for _ in range(steps):
        u = np.sin(u)
        states.append(u)
    return np.stack(states)


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (evolve, ()),
        (shrink, (3,)),
        (every_third, ()),
        (halve, (4,)),
        (guarded, (1.0, 0.3)),
        (history, (3,)),
        (lambda x: x[:, None] * x[:3], ()),
        (lambda x, axes: x.reshape(axes), (Val((1, -1)),)),
    ],
)
def test_shapes_are_worked_out_without_running(f, args):
    plain = [x.value if isinstance(x, Val) else x for x in args]
    close(jax.jit(lambda x: jit_call(f, x, *args))(X), f(X, *plain))


def test_a_shape_that_depends_on_data_must_be_declared_and_is_checked():
    def positive(x):
        return x[x > 0] ** 2

    with pytest.raises(CompileError, match="result_shapes"):
        jit_call(positive, X)
    with pytest.raises(ValueError, match="ranks"):
        jit_call(positive, X, result_shapes=[(3, 1)])
    close(jit_call(positive, X, result_shapes=[(3,)]), positive(X))
    close(jax.grad(lambda x: function(positive, result_shapes=[(3,)])(x).sum())(X), 2 * X * (X > 0))
    with pytest.raises(Exception, match=r"has the shape \(4,\)"):
        run_to_the_end(lambda: jit_call(positive, V, result_shapes=[(3,)]))


# Errors.


class Diverged(Exception):
    pass


def checked(x, k):
    if x[0] > 5:
        raise Diverged(f"100% of {x[0]:.2f} at {k}, é")
    if x[0] < -5:
        raise ValueError("shape", x.shape, np.float32(x[1]))
    return x[k]


@pytest.mark.parametrize(
    ("first", "k", "message"),
    [
        (0.0, 7, r"IndexError: index 7 is out of bounds.*size 5\n  in `checked` at .*test_jax.py:\d+"),
        (6.126, 1, "Diverged: 100% of 6.13 at 1, é"),
        (-6.0, 1, r"ValueError: \(shape, \(5,\), -1.1\)"),
    ],
)
def test_an_error_in_f_is_a_jax_error(first, k, message):
    x = jnp.asarray(X).at[0].set(first)
    for run in (jax.jit(function(checked)), jax.jit(jax.grad(function(checked)))):
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
            run_to_the_end(run, x, k)
        assert np.isfinite(run(X, 1)).all()


def test_a_function_that_always_raises():
    def broken(x):
        raise NotImplementedError("later")

    with pytest.raises(Exception, match="NotImplementedError: later"):
        run_to_the_end(lambda: jit_call(broken, X))


def test_an_error_in_a_parallel_loop():
    def gather(x, index):
        out = np.empty(index.size)
        for i in enzpy.prange(index.size):
            out[i] = math.sin(x[index[i]])
        return out

    index = np.arange(100_000) % 5
    close(jit_call(gather, X, index), np.sin(X[index]))
    with pytest.raises(Exception, match="IndexError: index 5"):
        run_to_the_end(lambda: jit_call(gather, X, index + 1))


COUNT = 0.0


def counting(x):
    global COUNT
    COUNT += 1
    return x


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jit_call(3, X), TypeError, "takes a function"),
        (lambda: jit_call(energy, jnp.ones(3, jnp.bfloat16)), TypeError, "bfloat16"),
        (lambda: jit_call(energy, jax.random.key(0)), TypeError, "key"),
        (lambda: jit_call(energy, enzpy.Duplicated(X, V)), TypeError, "plain values"),
        (lambda: jit_call(energy, X, backend_config="fast"), TypeError, "must be a dict"),
        (lambda: jit_call(energy, X, backend_config={"fast": True}), (TypeError, CompileError), "fast"),
        (lambda: jax.jit(lambda k: jit_call(energy, X, backend_config={"k": k}))(1.0), TypeError, "traced"),
        (lambda: jit_call(energy, X, result_shapes=(3,)), TypeError, "list of shapes"),
        (lambda: enzpy.grad(energy)(jnp.asarray(X)), TypeError, r"enzpy\.jax\.function"),
        (lambda: jit_call(counting, X), CompileError, "return the new value"),
        (lambda: jit_call(lambda x: x if x[0] > 0 else None, X), CompileError, "same for every call"),
    ],
)
def test_bad_calls_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("f", [function(energy), lambda x: jit_call(energy, x)])
def test_a_gpu_is_refused(f):
    with pytest.raises(NotImplementedError, match=r"only on the CPU.*cuda"):
        jax.jit(f).trace(X).lower(lowering_platforms=("cuda",))


# Side effects and configuration.


@pytest.mark.parametrize("has_side_effect", [False, True])
def test_only_a_side_effect_keeps_an_unused_call(has_side_effect):
    log = np.zeros((2, 2))[:, 0]

    def record(x):
        log[0] += 1
        log[1] += x

    @jax.jit
    def program(xs):
        return jax.lax.scan(lambda c, x: (jit_call(record, x, has_side_effect=has_side_effect), x), None, xs)[1]

    run_to_the_end(program, X)
    jax.effects_barrier()
    close(log, np.array([5, X.sum()]) * has_side_effect)


def test_a_written_array_outlives_its_python_names():
    def counter():
        count = np.zeros(100_000)

        def step(x):
            count[:] += x
            return count[-1]

        return jax.jit(lambda x: jit_call(step, x, has_side_effect=True)).lower(1.0).compile()

    compiled = counter()
    gc.collect()
    assert [float(compiled(2.0)) for _ in range(3)] == [2, 4, 6]


def configured(x, scale=1.0, terms=1, flip=False, kind="sin", weights=(1.0,), small=np.float32(0), step=np.int8(1)):
    y = np.sin(x[:terms]) if kind == "sin" else np.cos(x[:terms])
    return (-y if flip else y) * scale * weights[-1] + small + step


@pytest.mark.parametrize(
    "config",
    [
        {"terms": 3, "scale": -0.1, "flip": True},
        {"kind": "cos", "weights": (1.0, 4.0), "terms": 2},
        {"weights": V, "small": np.float32(0.25), "step": np.int8(-3)},
    ],
)
@EAGER_AND_JIT
def test_backend_config_reaches_f(stage, config):
    close(stage(lambda x: jit_call(configured, x, backend_config=config))(X), configured(X, **config))


def test_backend_config_travels_as_attributes_of_one_target():
    def call(scale):
        return lambda x: jit_call(configured, x, backend_config={"scale": scale, "terms": 2})

    assert targets(call(2.5), X) == targets(call(7.0), X)
    assert re.search(r"scale = 2\.50*e\+00 : f64, terms = 2 : i64", jax.jit(call(2.5)).lower(X).as_text())


def test_print_and_externals_reach_python(capfd):
    def logarithm(x):
        return np.array([math.log(value) for value in x])

    log = enzpy.rules.external(logarithm, returns=enzpy.Array[float, 1])
    enzpy.rules.reverse_rule(log)(lambda args, y, dy: (dy / args[0],))

    def f(x):
        print("size", x.size)
        return np.sum(log(x))

    close(jax.jit(function(f))(X**2), np.sum(np.log(X**2)))
    assert capfd.readouterr().out == "size 5\n"
    with pytest.raises(Exception, match=r"ValueError: (math domain|expected a positive)"):
        run_to_the_end(jax.jit(function(f)), X)
    for stage in (lambda g: g, jax.jit):
        close(stage(jax.grad(function(f)))(X**2), 1 / X**2)


# Derivatives.


@EAGER_AND_JIT
def test_both_modes_and_second_derivatives(stage):
    layer = function(smooth)
    expected = gradient(lambda x: smooth(x, x * V), X)
    close(stage(jax.jacfwd(lambda x: layer(x, x * V)))(X), expected)
    close(stage(jax.jacrev(lambda x: layer(x, x * V)))(X), expected)
    for outer in (jax.jacfwd, jax.jacrev):
        close(stage(outer(jax.grad(function(energy))))(X), second_differences(energy, X), 1e-5)


def test_linearize_and_transpose():
    jacobian = gradient(lambda x: smooth(x, V), X)
    layer = function(lambda x: smooth(x, V))
    close(jax.linearize(layer, X)[1](V), jacobian @ V)
    close(jax.linear_transpose(jax.vjp(layer, X)[1], X)((V,))[0], jacobian @ V)
    with pytest.raises(NotImplementedError, match="linear"):
        jax.linear_transpose(layer, X)(V)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.checkpoint], ids=["plain", "checkpoint"])
def test_scan_cond_and_vmap_under_grad(wrap):
    layer, gains = function(smooth), np.stack([V, X, V * X])

    def loss(x):
        step = wrap(lambda u, gain: (jax.lax.cond(gain[0] > 0.5, layer, lambda u, _: 2 * u, u, gain), None))
        return jax.vmap(function(energy))(jax.lax.scan(step, x, gains)[0] * gains).sum()

    def plain(x):
        return sum(energy(4 * smooth(x, V) * gain) for gain in gains)

    close(jax.jit(jax.grad(loss))(X), gradient(plain, X))
    close(jax.jvp(loss, (X,), (V,))[1], slope(plain, X, V))


def test_gradients_of_structures_with_unused_and_integer_results():
    def loss(f, w, b, k):
        return f({"w": w, "b": [b]}, Line(k, V), power=4)["fit"].loss

    dw, db, dk = jax.grad(lambda *args: loss(function(structured), *args), (0, 1, 2))(X, 0.5, 2.0)
    close(np.r_[dw, db, dk], gradient(lambda p: loss(structured, p[:5], p[5], p[6]), np.r_[X, 0.5, 2.0]))


def test_a_function_that_changes_its_argument_or_captured_scratch():
    scratch = np.zeros(5)

    def f(x):
        scratch[:] = in_place(x)
        return energy(scratch)

    dx = jax.grad(function(f))(X)
    assert not scratch.any()
    close(dx, gradient(lambda x: f(x.copy()), X))


@EAGER_AND_JIT
def test_a_closure_over_traced_values(stage):
    loss = jax.grad(lambda gain: function(lambda x: smooth(x, gain)[-1])(X))
    close(stage(loss)(V), gradient(lambda gain: smooth(X, gain)[-1], V))


POWER = 2


@EAGER_AND_JIT
def test_derivatives_see_what_the_call_saw(stage, monkeypatch):
    def model(x, wrap):
        table = np.ones(5)
        for k, bend in enumerate((np.sin, np.tanh, np.cos)):
            monkeypatch.setitem(globals(), "POWER", k + 1)
            table += 0.5
            x = wrap(lambda u: bend(u * table + k) ** POWER)(x)
        return x.sum()

    close(stage(jax.grad(lambda x: model(x, function)))(X), gradient(lambda x: model(x, lambda f: f), X))


def test_a_captured_list_that_grows_before_the_derivative_is_reported():
    weights = [1.0]
    _, pullback = jax.vjp(function(lambda x: x * sum(weights)), X)
    weights.append(2.0)
    with pytest.raises(RuntimeError, match="`weights` was changed"):
        pullback(V)


def test_shard_map():
    mesh, rows = jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Auto,)), jax.P("rows")
    layer = jax.shard_map(function(smooth), mesh=mesh, in_specs=(rows, jax.P()), out_specs=rows)
    both = np.r_[X, V]

    def plain(x, gain):
        return np.r_[smooth(x[:5], gain), smooth(x[5:], gain)] @ both

    dx, dgain = jax.jit(jax.grad(lambda x, gain: jnp.vdot(layer(x, gain), both), (0, 1)))(both, V)
    close(dx, gradient(lambda x: plain(x, V), both))
    close(dgain, gradient(lambda gain: plain(both, gain), V))


@pytest.mark.slow
def test_a_later_process_has_the_same_target_and_compiles_nothing(tmp_path):
    script = """
        import re, jax, enzpy, enzpy.jax
        text = jax.jit(jax.grad(enzpy.jax.function(lambda x: x[0] * x[1]))).lower(jax.numpy.ones(2)).as_text()
        print(enzpy.cache_info().compiles > 0, *re.findall(r"custom_call @(\\w+)", text))
        """
    first, second = (run_script(tmp_path, script).split() for _ in range(2))
    assert (first[0], second[0]) == ("True", "False")
    assert first[1:] == second[1:] and first[1].startswith("enzpy_")


@pytest.mark.parametrize(
    "holding",
    [
        lambda a: functools.partial(lambda a, x: a * x, a),
        lambda a: functools.partial(lambda x, a: a * x, a=a),
        lambda a: enzpy.grad(lambda x: np.sum(a * x * x) / 2),
        lambda a: function(lambda x: a * x),
    ],
    ids=["partial", "partial by keyword", "transform", "wrapped twice"],
)
def test_a_traced_value_is_found_in_any_kind_of_callable(holding):
    close(jax.grad(lambda a: function(holding(a))(X).sum())(2.0), X.sum())


def test_a_wrapped_function_is_a_helper_to_another():
    inner = function(energy)
    close(jax.grad(function(lambda x: 2 * inner(x)))(X), 2 * gradient(energy, X))


def test_a_copy_of_a_model_calls_its_own_method():
    class Model:
        def __init__(self):
            self.gain, self.layer = 2.0, function(self.core)

        def core(self, x):
            return self.gain * x

    twin = copy.deepcopy(Model())
    twin.gain = 3.0
    close(twin.layer(X), 3 * X)


def test_the_derivative_of_a_plain_call_points_to_function():
    with pytest.raises(ValueError, match=r"enzpy\.jax\.function"):
        jax.grad(lambda x: jit_call(energy, x))(X)
    close(jax.grad(lambda x: jit_call(energy, jax.lax.stop_gradient(x)) * x[0])(X)[0], energy(X))

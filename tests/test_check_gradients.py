"""`check_gradients` passes right derivatives, fails wrong ones by name, and changes nothing."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from enzpy import Active, BatchDuplicated, Const, Duplicated, Ref, Val, stop_gradient
from enzpy.rules import forward_rule, reverse_rule
from enzpy.testing import check_gradients

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


def sample(*shape, dtype=np.float64):
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape).astype(dtype)


def skewed(x):
    """`x`, with a derivative that is 0.1% short."""
    return 0.999 * x + 0.001 * stop_gradient(x)


class Point(NamedTuple):
    x: float
    y: float


@dataclass
class Body:
    position: np.ndarray
    mass: float
    count: int


def waves(x):
    total = 0.0
    for i in range(len(x)):
        total += np.sin(x[i]) * x[i - 1]
    return total


def smooth_in_place(x, rate):
    for i in range(1, len(x)):
        x[i] += rate * np.tanh(x[i - 1])


def softmax_total(x):
    return np.sum(np.exp(x) / np.sum(np.exp(x)))


# Each is right as it stands, and wrong once its first argument goes through `skewed`.
CASES = {
    "scalar": (lambda a, b: np.sin(a * b) / b, 0.7, -1.2),
    "at zero": (lambda a: np.exp(a), 0.0),
    "tiny input": (lambda a: np.cos(a) + a, 1e-12),
    "near a pole": (lambda a: np.log(a), 1e-12),
    "near a kink": (lambda a: abs(a) + 1.0, 1e-5),
    "large input": (lambda a: a * a, 1e12),
    "large input, short period": (lambda a: np.sin(a), 1e6),
    "large value": (lambda a: 1e6 + np.sin(a), 0.3),
    "tiny value": (lambda a: 1e-30 * np.sin(a), 0.3),
    "steep": (lambda a: np.exp(300.0 * a), 1.0),
    "fast oscillation": (lambda a: np.sin(1e4 * a), 0.3),
    "mixed scales": (lambda a, b: np.sin(a) + 1e6 * b * b, 0.3, 1.1),
    "array": (waves, sample(7)),
    "many inputs": (waves, sample(100)),
    "matrix": (lambda a: np.sum(np.tanh(a) * a), sample(3, 4).T),
    "array result": (lambda x: np.sin(x) * x[0], sample(5)),
    "many outputs": (lambda x: np.sin(x) * x[0], sample(80)),
    "tuple result": (lambda a, x: (a * a, (a * x, 3)), 0.4, sample(3)),
    "float32": (waves, sample(7, dtype=np.float32)),
    "float32 scalar": (lambda a: np.exp(a) * a, np.float32(0.7)),
    "float32, mixed scales": (lambda a, b: a / b, np.float32(0.75), np.float32(1e-6)),
    "many float32": (waves, sample(300, dtype=np.float32)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_right_gradient_passes(case):
    check_gradients(*CASES[case])


@pytest.mark.parametrize("case", CASES)
def test_an_error_of_a_thousandth_fails(case):
    f, *args = CASES[case]
    with pytest.raises(AssertionError, match="with respect to first"):
        check_gradients(lambda first, *rest: f(skewed(first), *rest), *args)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        pytest.param(lambda a: a**3, 0.0, id="inflection"),
        pytest.param(lambda a: np.cos(a), np.pi, id="minimum"),
        pytest.param(lambda a: np.sin(a) ** 2 + np.cos(a) ** 2 - 1.0, 0.7, id="cancellation"),
        pytest.param(lambda a: abs(a), 0.0, id="kink"),
        pytest.param(lambda a: a if a > 0.0 else 0, -1e-7, id="flat beside a kink"),
        pytest.param(lambda a: a * np.exp(-1e10 * a * a), 0.0, id="narrow feature"),
        pytest.param(softmax_total, sample(6), id="constant sum"),
        pytest.param(softmax_total, sample(6, dtype=np.float32), id="constant float32 sum"),
        pytest.param(lambda x: np.sum((x * x - 2.0) ** 2), np.full(3, 2**0.5, np.float32), id="float32 minimum"),
    ],
)
def test_awkward_points_pass(f, x):
    check_gradients(f, x)


def test_the_message_names_the_entry_and_both_values():
    def f(gain, image):
        return gain + 2.0 * image[1, 2] + 3.0 * stop_gradient(image[1, 2])

    with pytest.raises(AssertionError, match=r"the result with respect to image\[1, 2\] is 2, but .* give 5 "):
        check_gradients(f, 1.0, sample(2, 3))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_each_mode_is_checked(mode):
    def square(a):
        return a * a

    if mode == "forward":
        forward_rule(square)(lambda args, y, tangents: 2.002 * args[0] * tangents[0])
    else:
        reverse_rule(square)(lambda args, y, dy: (2.002 * args[0] * dy,))
    with pytest.raises(AssertionError, match=f"{mode} mode"):
        check_gradients(lambda a: square(a), 0.7)


def test_a_rule_that_ignores_its_seed_fails():
    def square(a):
        return a * a

    reverse_rule(square)(lambda args, y, dy: (2.0 * args[0],))
    with pytest.raises(AssertionError, match="reverse mode"):
        check_gradients(square, 0.7)


def test_a_nan_gradient_fails():
    with pytest.raises(AssertionError, match="is nan"):
        check_gradients(lambda a: a + np.sqrt(a - a), 0.7)


def test_tolerances_can_be_loosened():
    check_gradients(skewed, 0.5, rtol=0.01)
    check_gradients(skewed, 0.5, atol=0.01)
    check_gradients(lambda x: waves(skewed(x)), sample(100), rtol=0.01, atol=0.01)


def test_one_wrong_entry_among_a_million_is_found():
    def right(x):
        return np.sum(x * x * x)

    def wrong(x):
        return right(x) + 0.003 * stop_gradient(x[654_321])

    x = sample(1_000_000)
    check_gradients(right, x)
    with pytest.raises(AssertionError, match=r"x\[654321\]"):
        check_gradients(wrong, x)


def test_one_wrong_output_among_many_is_found():
    def f(a, t):
        y = np.sin(a * t)
        y[57] = skewed(y[57])
        return y

    with pytest.raises(AssertionError, match=r"the result\[57\] with respect to a "):
        check_gradients(f, 0.7, Const(sample(100)))


def test_what_is_written_to_an_argument_is_an_output():
    def wrong(x, out):
        out[1] = skewed(x[0] * x[2])

    check_gradients(smooth_in_place, sample(5), 0.3)
    check_gradients(smooth_in_place, sample(5), 0.0)
    with pytest.raises(AssertionError, match=r"the final out\[1\] with respect to x\[0\]"):
        check_gradients(wrong, sample(3), np.full(2, np.nan))


def test_annotations_choose_what_is_checked():
    def f(n, a, x, b):
        return a**n * x[0] * skewed(b)

    x = sample(2)
    check_gradients(f, Val(2), Active(3), Duplicated(x, np.zeros(2)), Const(0.5))
    check_gradients(f, 2, 3.0, BatchDuplicated(x, (np.zeros(2), np.zeros(2))), Const(0.5))
    with pytest.raises(AssertionError, match="with respect to b "):
        check_gradients(f, 2, Const(3.0), Const(x), 0.5)


def test_structures():
    def f(params, point, pair, body):
        params["gain"].value *= point.x * pair[0]
        body.position[0] += body.mass * params["w"][1][0] * pair[1][0]
        return np.sin(params["gain"].value) * point.y * body.position[body.count]

    params = {"w": [sample(2), sample(3)], "gain": Ref(0.7)}
    check_gradients(f, params, Point(0.3, -1.4), (0.6, sample(2)), Body(sample(3), 2.0, 1))
    with pytest.raises(AssertionError, match=r"params\['w'\]\[1\]\[2\]"):
        check_gradients(lambda params: skewed(params["w"][1][2]), params)


def test_a_function_can_be_differentiated_in_what_it_captures():
    def make(weights):
        return lambda a: a * weights[0] * skewed(weights[1])

    check_gradients(make(sample(2)), 0.5)
    with pytest.raises(AssertionError, match=r"f\.weights\[1\]"):
        check_gradients(Duplicated(make(sample(2)), make(np.zeros(2))), 0.5)


HISTORY = np.ones(2)


def remember(a):
    HISTORY[0] += a
    return HISTORY[0]


def test_nothing_is_changed():
    captured, box = np.ones(2), Ref(1.0)

    def f(x, work):
        work[0] += x[0] * x[1]
        captured[1] *= x[1]
        box.value += x[0]
        x[0] = work[0] * captured[1]
        return remember(x[0]) * box.value

    x, dx, work = sample(2), np.ones(2), np.ones(2)
    check_gradients(f, Duplicated(x, dx), Const(work))
    assert np.array_equal(x, sample(2)) and box.value == 1.0
    assert all(np.all(array == 1.0) for array in (dx, work, captured, HISTORY))


def test_second_order():
    def wrong(a):
        held = stop_gradient(a)
        return a**3 + 0.003 * (a - held) ** 2

    check_gradients(waves, sample(4), order=2)
    check_gradients(smooth_in_place, sample(3), 0.3, order=2)
    check_gradients(lambda p, n: p["w"] ** n * p["b"], {"w": sample(2), "b": 0.5}, 3, order=2)
    check_gradients(wrong, 0.7)
    with pytest.raises(AssertionError, match=r"at order 2.*the gradient in a with respect to a "):
        check_gradients(wrong, 0.7, order=2)


def test_the_edge_of_the_domain_is_reported():
    with pytest.warns(RuntimeWarning, match="cannot check a"):
        check_gradients(lambda a: a**2.5, 0.0)


@pytest.mark.parametrize(
    ("error", "message", "args", "options"),
    [
        (TypeError, "needs a function", (1.0, 1.0), {}),
        (TypeError, "nothing to differentiate", (lambda n, a: n * a, 2, Const(1.0)), {}),
        (ValueError, "nothing to check", (lambda a: None, 1.0), {}),
        (ValueError, "the result is nan", (lambda a: np.log(a), -1.0), {}),
        (ValueError, "order", (skewed, 1.0), {"order": 0}),
        (ValueError, "rtol", (skewed, 1.0), {"rtol": -1.0}),
    ],
)
def test_bad_requests(error, message, args, options):
    with pytest.raises(error, match=message):
        check_gradients(*args, **options)


class Neuron:
    def __init__(self, gate):
        self.weights, self.bias, self.gate = sample(2), 0.3, gate

    def __call__(self, x):
        return np.tanh(np.sum(self.weights * x) + self.gate(self.bias))


def test_plain_objects_and_partials_are_structures():
    check_gradients(lambda model, x: model(x), Neuron(functools.partial(np.multiply, 0.7)), sample(2))
    with pytest.raises(AssertionError, match=r"with respect to model\.bias"):
        check_gradients(lambda model, x: model(x), Neuron(skewed), sample(2))

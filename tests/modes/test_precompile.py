"""`precompile`, its types, and the cache."""

import math
import pickle
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from numpy.typing import NDArray
from reference import assert_close, run_script, sample

import enzpy
from enzpy import (
    Active,
    Array,
    BatchDuplicated,
    Const,
    Duplicated,
    Forward,
    ForwardWithPrimal,
    MixedDuplicated,
    Ref,
    Reverse,
    ReverseWithPrimal,
    Val,
    autodiff,
    make_zero,
    precompile,
    typeof,
)

X = sample(4)


class Point(NamedTuple):
    x: float
    y: float


@dataclass
class Model:
    w: Array[float, 1]
    b: float


class Plain:
    def __init__(self, w, b):
        self.w, self.b = w, b


def loss(x, a=2.0):
    return a * x[0] * x[1]


def closure(w):
    return lambda a: a * w[0]


SIGNATURES = {
    "bare types": (loss, (Array[float, 1], float), Reverse, (Duplicated(X, np.zeros(4)), Active(2.0))),
    "a default left out": (loss, (Array[float, 1],), Reverse, (Duplicated(X, np.zeros(4)),)),
    "bare examples": (loss, (X, 2.0), ReverseWithPrimal, (Duplicated(X, np.zeros(4)), Active(2.0))),
    "forward": (loss, (Array[float, 1], float), Forward, (Duplicated(X, X.copy()), Duplicated(2.0, 1.0))),
    "a width": (loss, (Const[Array[float, 1]], float), Forward.replace(width=2), (X, BatchDuplicated(2.0, (1.0, 3.0)))),
    "strong zero": (loss, (tuple[float, float],), Reverse.replace(strong_zero=True), (Active((1.0, 2.0)),)),
    "float32": (loss, (Active[Point], np.float32), Reverse, (Active(Point(1.0, 2.0)), Active(np.float32(2)))),
    "a list": (loss, (typeof([1.0, 2.0]), int), Reverse, (Duplicated([1.0, 2.0], [0.0, 0.0]), Const(2))),
    "a long list": (loss, (typeof([1.0] * 99),), Reverse, (Duplicated([1.0] * 70, [0.0] * 70),)),
    "a val": (loss, (Const[Point], Val[3]), ForwardWithPrimal, (Point(1.0, 2.0), Val(3))),
    "a ref": (lambda r: r.value**2, (Ref[float],), Reverse, (Duplicated(Ref(3.0), Ref(0.0)),)),
    "a dataclass": (lambda m: loss(m.w, m.b), (Model,), Reverse, (Duplicated(Model(X, 2.0), Model(0 * X, 0.0)),)),
    "a plain class": (
        lambda m: loss(m.w, m.b),
        (typeof(Plain(X, 1.0)),),
        Reverse,
        (Duplicated(Plain(X, 2.0), Plain(0 * X, 0.0)),),
    ),
    "mixed": (
        lambda p: loss(*p),
        (tuple[Array[float, 1], float],),
        Reverse,
        (MixedDuplicated((X, 2.0), (0 * X, 0.0)),),
    ),
    "a closure": (lambda f, a: f(a), (Const(closure(X)), float), Reverse, (closure(2 * X), Active(2.0))),
    "a function": (lambda f, a: f(a), (math.sin, float), Reverse, (math.sin, Active(2.0))),
    "none": (lambda a, b: a * a, (float, None), Reverse, (Active(2.0), None)),
    "a string": (lambda a, how: a * len(how), (float, "abc"), Reverse, (Active(2.0), "abc")),
    "a duplicated function": (Duplicated(f := closure(X), make_zero(f)), (float,), Reverse, (Active(2.0),)),
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_later_call_compiles_nothing(name):
    f, types, mode, args = SIGNATURES[name]
    derivative = precompile(f, types, mode)
    compiles = enzpy.cache_info().compiles
    assert_close(derivative(*args), autodiff(mode, f, *args))
    assert enzpy.cache_info().compiles == compiles


@pytest.mark.parametrize(
    ("type_", "spelling"),
    [
        (np.ndarray, "Array[float, 1]"),
        (NDArray[np.float64], "Array[float, 1]"),
        (Duplicated[Array], "Array[float, 1]"),
        (Duplicated[Ref], "Ref[float]"),
        (Ref[np.ndarray], "Array[float, 1]"),
        (tuple, "tuple[float, int]"),
        (tuple[float, ...], "tuple[float, int]"),
        (list[float], "typeof([1.0, 2.0])"),
        (dict, "typeof({"),
        (Plain, "typeof(example)"),
        (float | None, "typeof(example)"),
        (Duplicated, "Duplicated[float]"),
        (BatchDuplicated[float], "width"),
    ],
    ids=str,
)
def test_a_type_that_is_not_concrete(type_, spelling):
    with pytest.raises(TypeError) as caught:
        precompile(loss, (type_,))
    assert spelling in str(caught.value) and "`x`" in str(caught.value)


def test_types_are_values():
    assert typeof(X) == Array[float, 1] == Array[np.float64, 1] != typeof(X[::2]) == Array[float, 1, "A"]
    assert typeof((1.0, Ref(X))) == tuple[float, Ref[Array[float, 1]]]
    assert len({typeof({"a": X}), typeof({"a": 2 * X}), typeof({"b": X})}) == 2
    assert repr(Duplicated[typeof(Model(X, 1.0))]) == "Duplicated[Model(w: Array[np.float64, 1], b: float)]"


def test_a_derivative_takes_bare_floats_and_other_sizes():
    derivative = precompile(loss, (Array[float, 1, "A"], float))
    compiles = enzpy.cache_info().compiles
    for x in (X, X[::-1], sample(9)[::2]):
        for a in (2.0, np.float64(2.0), 2):
            assert derivative(Duplicated(x, np.zeros(len(x))), a) == ((None, x[0] * x[1]),)
    assert enzpy.cache_info().compiles == compiles


@pytest.mark.parametrize(
    ("args", "message"),
    [((X, 2.0), "`x` was declared `Duplicated`"), ((Duplicated(X, 0 * X),), "takes 2 arguments, not 1")],
)
def test_a_derivative_refuses_other_activities(args, message):
    with pytest.raises(TypeError, match=message):
        precompile(loss, (Array[float, 1], float))(*args)


def test_a_return_activity():
    assert precompile(math.sin, (float,), Forward, return_activity=Const)(Duplicated(0.0, 1.0)) == ()
    assert precompile(math.sin, (float,), ReverseWithPrimal, return_activity=Const)(0.0) == ((0.0,), 0.0)
    with pytest.raises(TypeError, match="returns None"):
        precompile(lambda a: None, (float,), return_activity=Active)


def test_a_pickle_holds_neither_code_nor_the_examples():
    large = np.ones(100_000)
    data = pickle.dumps(precompile(loss, (Duplicated(large, 0 * large), Val(3)), Reverse.replace(strong_zero=True)))
    assert len(data) < 1500
    dx = np.zeros(4)
    pickle.loads(data)(Duplicated(X, dx), Val(3))
    assert_close(dx[:2], 3 * X[1::-1])


def test_a_derivative_follows_rules_and_captured_values():
    scale = 2.0

    def helper(a):
        return scale * a

    derivative = precompile(lambda a: helper(a), (float,))
    assert derivative(1.0) == ((2.0,),)
    scale = 3
    assert derivative(1.0) == ((3.0,),)
    enzpy.rules.reverse_rule(helper)(lambda args, y, dy: (5.0,))
    assert derivative(1.0) == ((5.0,),)


EVERY_KIND = """
import dataclasses, enum, math, os, sys
import numpy as np
import enzpy
from enzpy import *

class Kind(enum.Enum):
    A = int(os.environ["K"])

@dataclasses.dataclass
class Model:
    w: float
    def __call__(self, a):
        return self.w * sine(a) * Kind.A.value

sine = rules.external(math.sin, returns=float)
rules.reverse_rule(sine)(lambda args, y, dy: (dy * math.cos(args[0]),))
rules.forward_rule(sine)(lambda args, y, tangents: tangents[0] * math.cos(args[0]))

forward, reverse = autodiff_thunk(ReverseSplitNoPrimal, Model(2.0), Active, float)
print(
    reverse(0.0, 1.0, forward(0.0)[0]),
    autodiff(Forward, Model(2.0), BatchDuplicated(0.0, (1.0, 2.0))),
    grad(lambda model: model(math.pi / 2))(Model(2.0)),
    cache_info().compiles,
    "enzpy.compiler.driver" in sys.modules,
)
"""


def test_another_process_loads_every_kind_of_job(tmp_path):
    assert run_script(tmp_path, EVERY_KIND, K="1") == "((2.0,),) ((2.0, 4.0),) Model(w=1.0) 3 True\n"
    assert run_script(tmp_path, EVERY_KIND, K="1") == "((2.0,),) ((2.0, 4.0),) Model(w=1.0) 0 False\n"
    assert run_script(tmp_path, EVERY_KIND, K="3") == "((6.0,),) ((6.0, 12.0),) Model(w=3.0) 3 True\n"


def test_an_attribute_that_is_not_used_may_change_without_a_compile():
    model = Plain(X, 2.0)
    model.history = []
    gradient = enzpy.grad(lambda a, m: a * a * m.b)
    gradient(1.0, model)
    compiles = enzpy.cache_info().compiles
    for _ in range(3):
        model.history.append(gradient(1.0, model))
    assert (model.history, enzpy.cache_info().compiles) == ([4.0] * 3, compiles)

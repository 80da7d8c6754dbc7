"""What is refused when compiling, what is raised when running, and how each is reported."""

import contextlib
import functools
import logging
import math
import random
import time
import traceback
from dataclasses import dataclass

import numpy as np
import pytest
from reference import sample

from enzpy import CompileError, grad, jit

X = sample(3)
refusals = []


def refused(*words):
    return lambda f: refusals.append(pytest.param(f, words, id=f.__name__))


@dataclass
class Box:
    value: float


@functools.cache
def cached(a):
    return a


@refused("`try`", "outside")
def catches(x):
    try:
        return x[5]
    except IndexError:
        return 0.0


@refused("`with`", "around the call")
def suppresses(x):
    with contextlib.suppress(IndexError):
        return x[5]


@refused("trap", "isfinite")
def traps(x):
    with np.errstate(all="raise"):
        return x[0]


@refused("value of `yield`", "statement")
def receives(x):
    def coroutine():
        x[0] = yield 1.0

    return sum(coroutine())


@refused("complex", "imaginary")
def is_complex(x):
    return abs(x[0] * 1j)


@refused("`random`", "external")
def draws(x):
    return x[0] * random.random()


@refused("`random.Random.gauss` is not supported", "external")
def draws_in_python(x):
    return x[0] * random.gauss(0.0, 1.0)


@refused("`time`", "external")
def times(x):
    return x[0] * time.time()


@refused("`logging.warning` is not supported", "external")
def logs(x):
    logging.warning("here")
    return x[0]


@refused("cannot call", "plain function")
def calls_a_cache(x):
    return cached(x[0])


@refused("`missing` is not defined", "define")
def undefined(x):
    return missing(x)  # noqa: F821


@refused("`math.sine`", "`math.sin`")
def misspelt(x):
    return math.sine(x[0])


@refused("no attribute `valu`", "`value`")
def no_such_attribute(x):
    return Box(x[0]).valu


@refused("takes 1 positional", "Box(value)")
def too_many_arguments(x):
    return Box(x[0], x[1]).value


@refused("must be an integer", "int(...)")
def float_index(x):
    return x[len(x) / 2]


@refused("`y`", "a tuple of 2", "one type")
def two_types(x):
    y = (x[0], x[1]) if x[0] > 0 else x[0]
    return y[0]


@refused("`y`", "iteration")
def grows_in_rank(x):
    y = x
    for _ in x:
        y = y[None]
    return y.sum()


@refused("same object", "new object")
def changes_what_may_be_another_object(x):
    first = box = Box(1.0)
    for v in x:
        box.value *= v
        box = Box(v) if v > 1 else box
    return first.value


@refused("same object", "new object")
def changes_one_of_two_names_for_an_object(x):
    a, b = [1.0], [2.0]
    for v in x:
        a[0] *= v
        a = b = [a[0] + b[0]]
    return a[0]


@refused("only once", "`for`")
def reuses_an_iterator(x):
    pairs = zip(x, x)
    return sum(a for a, _ in pairs) + sum(b for _, b in pairs)


@refused("nested more than", "same types")
def nests_for_ever(x):
    def wrap(item):
        return item if x[0] > 5 else wrap((item,))

    return wrap(1.0)


@pytest.mark.parametrize(("f", "words"), refusals)
def test_a_refusal_says_where_why_and_what_to_do(f, words):
    with pytest.raises(CompileError) as caught:
        grad(f)(X)
    text = str(caught.value)
    assert [word for word in (*words, "test_errors.py:", f"`{f.__name__}`", "^", "help: ") if word not in text] == []


def _inner(a):
    return 2.0 * eval("a")


def _outer(a):
    return _inner(a) + 1.0


def test_the_whole_message():
    with pytest.raises(CompileError) as caught:
        jit(_outer)(1.0)
    inner, outer = (f"{__file__}:{f.__code__.co_firstlineno + 1}" for f in (_inner, _outer))
    assert str(caught.value).splitlines()[:-1] == [
        f"{inner}:18: `eval` is not supported",
        '    return 2.0 * eval("a")',
        "                 ^^^^^^^^^",
        "  in `_inner`",
        f"  called from `_outer` at {outer}",
    ]


def test_unsupported_code_that_cannot_run_is_harmless():
    def f(a, verbose=False):
        if verbose:
            logging.warning({a})
        return a * a

    assert grad(f)(3.0) == 6.0


class Diverged(ArithmeticError):
    def __init__(self, step, size=0.0):
        super().__init__(f"at step {step}: {size}")


def throw(error):
    raise error


def unassigned(x, i):
    if i > 5:
        y = x[0]
    return y


def chained(x, i):
    raise ValueError(f"{x[0]:.2f} at {i}") from None


def asserts(x, i):
    assert i > 5, ("too small", i)
    return x[0]


def endless(x, i):
    return x[0] * endless(x, i + 1) if i else 1.0


RAISING = {
    "index": lambda x, i: x[i],
    "tuple index": lambda x, i: (x[0], x[1])[i],
    "key": lambda x, i: {"a": x[0]}["b"],
    "division": lambda x, i: x[0] * (1 // (i - 3)),
    "unpacking": lambda x, i: sum(a * b for a, b in (x[:i],)),
    "none": lambda x, i: (x[0] if i > 5 else None) * 2.0,
    "empty": lambda x, i: max(x[i:]),
    "shape": lambda x, i: (x + x[1:])[0],
    "truth": lambda x, i: 1.0 if x > 0 else 2.0,
    "nan to int": lambda x, i: x[int(x[0] * math.nan)],
    "step": lambda x, i: sum(x[k] for k in range(0, 3, i - 3)),
    "class": lambda x, i: throw(NotImplementedError),
    "own class": lambda x, i: throw(Diverged(i, x[0])),
    "unassigned": unassigned,
    "formatted": chained,
    "assert": asserts,
    "endless": endless,
}
SAME_WORDS = ("class", "own class", "formatted", "key")


@pytest.mark.parametrize("name", RAISING)
def test_an_exception_is_the_one_that_python_raises(name):
    with pytest.raises(Exception) as wanted:
        RAISING[name](X, 3)
    with pytest.raises(wanted.type) as caught:
        grad(RAISING[name])(X, 3)
    assert name not in SAME_WORDS or str(caught.value) == str(wanted.value)


def test_a_traceback_shows_the_lines_that_were_running():
    def caller(x, i):
        return unassigned(x, i)

    with pytest.raises(UnboundLocalError) as caught:
        jit(caller)(X, 3)
    assert [frame.line for frame in traceback.extract_tb(caught.tb)[-2:]] == ["return unassigned(x, i)", "return y"]


def test_a_total_that_never_became_an_array():
    def total(x, n):
        s = 0
        for _ in range(n):
            s += x
        return s

    assert jit(total)(X, 0) == 0
    with pytest.raises(TypeError, match=r"np\.zeros"):
        jit(lambda x, n: total(x, n)[0])(X, 0)


def test_a_variable_whose_type_a_loop_never_changed():
    def f(x, n):
        y = np.arange(3)
        for _ in range(n):
            y = y * x
        return y[1]

    assert jit(f)(X, 1) == X[1]
    with pytest.raises(TypeError, match="`y` still has the type"):
        jit(f)(X, 0)


def test_what_is_printed_is_printed_once(capsys):
    def f(x):
        for i in range(2):
            print("step", i, f"{x[i]:.1f}", sep=":")
            x[i] = x[i] ** 2
        return x[0] * x[1]

    grad(f)(np.array([1.0, 2.0]))
    assert capsys.readouterr().out == "step:0:1.0\nstep:1:2.0\n"

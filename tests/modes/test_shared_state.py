"""An external and compiled code that share something which changes, and derivatives inside an inactive function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from enzpy import Duplicated, Forward, Reverse, autodiff, grad, jacobian, jit
from enzpy.rules import external, inactive
from enzpy.runtime.reach import Reach, is_installed

X = np.array([1.0, 2.0, 3.0, 4.0])
LEVEL = 0.0


def raise_level():
    global LEVEL
    LEVEL += 1


class Model:
    def __init__(self):
        self.u, self.time, self.calls = np.zeros(3), 0.0, 0
        self.count = external(self._count, returns=None)
        self.tick = external(self._tick, returns=None)
        self.total = external(self._total, returns=float)

    def _count(self):
        self.calls += 1

    def _tick(self):
        self.time += 1

    def _total(self):
        return self.u.sum()

    def __call__(self, a):
        self.u[:] = a
        self.count()
        return self.u.sum() + self.time


@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize("transform", [jit, grad, jacobian])
def test_an_external_that_changes_a_view_of_a_captured_array(transform, size):
    level = np.zeros(size)
    view = level[:1]
    advance = external(lambda: view.fill(view[0] + 1), returns=None)

    def f(a):
        advance()
        return a * level[0]

    with pytest.raises(ValueError, match=r"changed `level`.*return the new value") as caught:
        transform(f)(1.0)
    assert str(caught.traceback[-1].statement).strip() == "advance()"


def test_an_external_that_changes_a_global_an_attribute_a_cell_or_a_container():
    model, items, table, scale = Model(), [1.0], {"rate": 1.0}, 1.0

    def double():
        nonlocal scale
        scale *= 2

    for name, change, read in [
        ("LEVEL", raise_level, lambda: LEVEL),
        ("model.time", model.tick, lambda: model.time),
        ("scale", double, lambda: scale),
        ("items", lambda: items.append(2.0), lambda: sum(items)),
        ("table", lambda: table.update(rate=2.0), lambda: table["rate"]),
    ]:
        with pytest.raises(ValueError, match=f"changed `{name}"):
            jit(lambda first, second: (first(), second())[1])(external(change, returns=None), read)


def test_an_external_that_reads_what_compiled_code_changes():
    model, time = Model(), external(lambda: LEVEL, returns=float)

    def array(a):
        model.u[0] = a
        return model.total()

    def variable(a):
        global LEVEL
        LEVEL = a
        return time()

    for name, f in [("model.u", array), ("LEVEL", variable)]:
        with pytest.raises(ValueError, match=f"uses `{name}`.*as an argument"):
            jit(f)(1.0)


def test_an_external_that_changes_a_list_that_compiled_code_made():
    extend = external(lambda items: items.append(1.0), returns=None)

    def f(a):
        items = [a]
        extend(items)
        return sum(items)

    with pytest.raises(ValueError, match="changed a `list` that it was given"):
        jit(f)(1.0)


def test_they_may_share_what_is_only_read_and_change_different_parts_of_one_object():
    model, state = Model(), {"u": np.zeros(2), "calls": 0}
    assert (jit(model)(2.0), model.calls) == (6.0, 1)

    def count():
        model.calls += len(state["u"]) * 0 + 1

    lookup, note = external(lambda i: X[i], returns=float), external(count, returns=None)
    assert grad(lambda a: (note(), a * lookup(1) * X[2] * state["u"].size)[1])(1.0) == 12.0


def test_a_shadow_that_an_inactive_function_adds_to():
    @inactive
    def add_force(x, force):
        autodiff(Reverse, lambda v: np.sum(v * v), Duplicated(x, force))

    def f(x):
        force = 3.0 * x
        add_force(x.copy(), force)
        return np.sum(force * x)

    assert_allclose(grad(f)(X), 5 * X)


def test_a_derivative_in_an_inactive_function_passes_through_its_own_stores():
    def square(v):
        for i in range(2):
            v[i] = v[i] * v[i]

    @inactive
    def advance(x, dx):
        autodiff(Forward, square, Duplicated(x, dx))

    def f(x):
        u, du = x.copy(), x.copy()
        advance(u, du)
        return np.sum(u + du * x)

    assert_allclose(grad(f)(X), [2.0, 8.0, 7.0, 9.0])


@pytest.mark.parametrize("n", [0, 3, 40])
def test_the_other_items_of_a_long_list_keep_their_derivatives(n):
    @inactive
    def note(items, a, count):
        items[0] = 2 * a
        for _ in range(count):
            items.append(a)

    def f(a, n):
        items = [a, a * a]
        note(items, a, n)
        for _ in range(n):
            items.append(3 * a)
            note(items, a, 1)
        return sum(items)

    assert_allclose([grad(f)(2.0, n), jacobian(f)(2.0, n)], 4 + 3 * n)


def test_an_external_may_change_what_compiled_code_holds_but_never_reads():
    settings, buffer = {"rate": 0.5, "calls": 0, "history": []}, np.zeros(3)

    def record(a):
        settings["calls"] += 1
        settings["history"].append(a)
        buffer[:] = a

    note = inactive(external(record, returns=None))
    slope = grad(lambda a: (note(a), a * settings["rate"] * len(buffer))[1])
    assert (slope(1.0), slope(2.0), settings) == (1.5, 1.5, {"rate": 0.5, "calls": 2, "history": [1.0, 2.0]})
    with pytest.raises(ValueError, match=r"changed `settings\['calls'\]`"):
        jit(lambda a: (note(a), a * settings["calls"])[1])(1.0)


def test_an_external_may_measure_an_array_that_compiled_code_changes():
    model = Model()
    ones = external(lambda: np.ones(model.u.shape), returns=np.ones(3))
    assert jit(lambda a: model(a) + ones().sum())(2.0) == 9.0


def test_a_long_history_is_not_searched_at_each_call():
    history = [np.zeros(1) for _ in range(1000)]
    assert len(Reach([history.append], is_installed, compiled=()).arrays) < 100


def test_what_counts_is_whether_a_variable_has_been_set_by_the_time_of_the_call():
    model = Model()
    time = external(lambda: model.time, returns=float)

    def afterwards():
        seen = time()
        model.time += 1
        return seen

    def put_back():
        old, model.time = model.time, 5.0
        seen = time()
        model.time = old
        return seen

    def in_a_loop(n):
        for _ in range(n):
            time()
            model.time += 1

    assert [jit(afterwards)(), jit(afterwards)()] == [0.0, 1.0]
    for f in (put_back, lambda: in_a_loop(len(X))):
        with pytest.raises(ValueError, match="uses `time`"):
            jit(f)()

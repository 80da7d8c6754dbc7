"""Attributes that are worked out from an object's fields must not hide the derivatives of those fields."""

import logging
from dataclasses import InitVar, dataclass, field
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pytest

from enzpy import (
    Active,
    CompileError,
    Duplicated,
    Forward,
    Reverse,
    autodiff,
    grad,
    hessian,
    hvp,
    jit,
    jvp,
    make_zero,
    stop_gradient,
    vjp,
)
from enzpy.rules import reverse_rule
from enzpy.testing import check_gradients

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


class Spring:
    def __init__(self, a):
        self.a = a

    @cached_property
    def stiffness(self):
        return self.a**2


@dataclass
class Declared(Spring):
    a: float


def in_place(f, p):
    shadow = make_zero(p)
    autodiff(Reverse, f, Duplicated(p, shadow))
    return shadow


ROUTES = [lambda f, p: grad(f)(p), lambda f, p: vjp(f, p)[1](1.0)[0], in_place]


@pytest.mark.parametrize("cls", [Spring, Declared])
@pytest.mark.parametrize("gradient", ROUTES)
def test_a_cached_property_is_computed_again(cls, gradient):
    p, f = cls(3.0), lambda p: p.stiffness * p.stiffness
    before = [gradient(f, p).a for _ in range(3)]
    assert p.stiffness == 9.0
    assert [*before, gradient(f, p).a] == [108.0] * 4
    assert jvp(f, (p,), (cls(1.0),))[1] == autodiff(Forward, f, Duplicated(p, cls(1.0)))[0] == 108.0
    check_gradients(f, p)


def test_a_cache_that_was_filled_in_compiled_code_is_computed_again():
    def f(a):
        p = Declared(a)
        return p.stiffness, grad(lambda p: p.stiffness)(p).a, in_place(lambda p: p.stiffness, p).a

    assert jit(f)(3.0) == (9.0, 6.0, 6.0)


@dataclass
class Network:
    first: Declared
    w: np.ndarray

    def __post_init__(self):
        self.layers, self.energy, self.tail, self.grid = [self.first], self.squared, self.w[1:], np.arange(2.0)

    def squared(self):
        return self.first.a**2


@pytest.mark.parametrize("f", [lambda p: p.layers[0].a, lambda p: p.energy(), lambda p: p.tail[0]])
def test_an_attribute_that_shares_floats_with_the_fields(f):
    def at(a, w):
        return f(Network(Declared(a), np.array([1.0, w])))

    p = Network(Declared(3.0), np.ones(2))
    for got in (gradient(f, p) for gradient in ROUTES[:2]):
        assert (got.first.a, got.w[1]) == ((at(4.0, 1.0) - at(2.0, 1.0)) / 2, at(3.0, 2.0) - at(3.0, 1.0))
    with pytest.raises(CompileError, match="is not a field"):
        in_place(f, p)
    assert jit(f)(p) == grad(lambda a, p: a * f(p))(1.0, p) == f(p)


@pytest.mark.parametrize("gradient", ROUTES)
def test_another_attribute_is_a_constant(gradient):
    assert gradient(lambda p: p.grid @ p.w, Network(Declared(3.0), np.ones(2))).w.tolist() == [0.0, 1.0]


def test_stop_gradient_reaches_an_attribute_that_is_no_field():
    def f(a, p):
        p.extra = a * a
        return a * stop_gradient(p).extra

    assert grad(f)(3.0, Declared(1.0)) == 9.0


@dataclass
class Normal:
    sigma: float

    def __post_init__(self):
        self.variance = self.sigma**2


@dataclass(frozen=True)
class Frozen:
    sigma: float

    def __post_init__(self):
        object.__setattr__(self, "variance", self.sigma**2)


@dataclass(slots=True)
class Slotted:
    sigma: float
    variance: float = field(init=False)

    def __post_init__(self):
        self.variance = self.sigma**2


@dataclass
class Indirect(Normal):
    def __post_init__(self):
        super().__post_init__()
        work = np.zeros(1)
        self._fill(work, self.variance)
        self.variance = work[0]

    def _fill(self, out, value):
        out[0] = value


@dataclass
class Filled:
    sigma: float

    def __post_init__(self):
        self.table = np.zeros(2)
        row = self.table[1:]
        self._fill(row)

    def _fill(self, out):
        out[0] = self.sigma**2

    @property
    def variance(self):
        return self.table[1]


def spread(p):
    return p.variance + p.sigma


@pytest.mark.parametrize("cls", [Normal, Frozen, Slotted, Indirect, Filled])
def test_what_post_init_works_out_has_its_derivative(cls):
    p = cls(3.0)
    assert [gradient(spread, p).sigma for gradient in ROUTES[:2]] == [7.0, 7.0]
    assert jvp(spread, (p,), (cls(1.0),)) == (12.0, 7.0)
    assert hvp(spread, p, cls(1.0)).sigma == hessian(spread)(p).sigma.sigma == 2.0
    assert jit(lambda a: grad(spread)(cls(a)).sigma)(3.0) == 7.0
    with pytest.raises(CompileError, match="would lose their derivatives"):
        autodiff(Reverse, spread, Active(p)) if cls is Frozen else in_place(spread, p)


@pytest.mark.parametrize("gradient", ROUTES[:2])
def test_an_int_that_was_given_for_a_float(gradient):
    assert gradient(spread, Normal(3)).sigma == 7.0


def test_a_class_as_attrs_makes_them():
    class Made:
        __slots__ = ("sigma", "variance")
        __attrs_attrs__ = SimpleNamespace(name="sigma", init=True), SimpleNamespace(name="variance", init=False)

        def __init__(self, sigma):
            self.sigma = sigma
            self.__attrs_post_init__()

        def __attrs_post_init__(self):
            self.variance = self.sigma**2

    assert grad(spread)(Made(3.0)).sigma == 7.0


def test_an_attribute_that_is_out_of_date_is_refused_only_if_it_is_read():
    p = Normal(3.0)
    p.sigma = 4.0
    with pytest.raises(ValueError, match="`variance` is no longer"):
        grad(spread)(p)
    assert grad(lambda p: p.sigma**2)(p).sigma == 8.0


@dataclass
class Scaled:
    sigma: float
    factor: InitVar[float] = 1.0

    def __post_init__(self, factor):
        self.variance = factor * self.sigma**2


@dataclass
class ByHand:
    sigma: float

    def __init__(self, sigma):
        self.sigma, self.variance = sigma, sigma**2


@dataclass
class Doubling:
    sigma: np.ndarray

    def __post_init__(self):
        self.variance = self.sigma**2
        self.sigma *= 2.0


@dataclass
class Prepared:
    sigma: float

    def __post_init__(self):
        self.variance = None

    def prepare(self):
        self.variance = self.sigma**2
        return self


def test_an_attribute_that_the_function_sets_before_it_reads_it():
    assert [gradient(lambda p: spread(p.prepare()), Prepared(3.0).prepare()).sigma for gradient in ROUTES] == [7.0] * 3


@pytest.mark.parametrize("p", [Scaled(3.0), ByHand(3.0), Doubling(np.zeros(())), Prepared(3.0).prepare()], ids=type)
def test_an_attribute_that_cannot_be_computed_again_is_refused(p):
    with pytest.raises(CompileError, match=r"(?s)`variance` follows from.*p\.variance \+ p\.sigma.*property"):
        grad(spread)(p)


@dataclass
class Mesh:
    u: np.ndarray
    length: float
    n: int

    def __post_init__(self):
        self.name, self.cells = "mesh".upper(), int(self.length * 2)
        self.grid, self.work = np.linspace(0.0, 1.0, self.n), np.zeros_like(self.u)
        self.noise = np.random.default_rng(0).normal(size=self.u.shape)
        self.anchor = stop_gradient(self.u.copy())


@pytest.mark.parametrize("gradient", ROUTES)
def test_what_plainly_follows_from_no_float_stays_a_constant(gradient):
    def f(p):
        p.work[:] = p.u * p.grid
        return p.cells * np.sum(p.work + p.u * (p.noise + p.anchor))

    p = Mesh(np.ones(3), 1.0, 3)
    p.u *= 2.0
    assert gradient(f, p).u == pytest.approx(2 * (p.grid + p.noise + 1.0))


@dataclass
class Rod:
    u: np.ndarray

    def __post_init__(self):
        self.inner = self.u[1:-1]


@pytest.mark.parametrize("gradient", ROUTES[:2])
def test_a_view_that_post_init_makes_is_written_through(gradient):
    def f(rod, a=3.0):
        rod.inner *= a
        return np.sum(rod.u**2)

    rod = Rod(np.ones(3))
    assert gradient(f, rod).u.tolist() == [2.0, 18.0, 2.0] and grad(f, 1)(rod, 3.0) == 6.0
    rod.u = np.ones(3)
    with pytest.raises(ValueError, match="`inner` is no longer"):
        gradient(f, rod)


@dataclass
class Busy:
    w: np.ndarray
    sigma: float
    verbose: InitVar[bool] = False

    def __post_init__(self, verbose):
        self.w = np.array(self.w, dtype=float)
        self.noise = np.random.default_rng().uniform(size=2)
        self.waves = np.fft.rfftfreq(4, self.sigma)
        square = self.sigma**2
        self.variance = square * (self.noise @ self.w)
        logging.getLogger(__name__).debug("variance %s", self.variance)


def test_only_what_an_attribute_needs_is_run_again():
    p = Busy([1.0, 2.0], 3.0)
    got = grad(spread)(p)
    assert got.sigma == pytest.approx(6 * p.noise @ p.w + 1) and got.w == pytest.approx(9 * p.noise)
    check_gradients(spread, p)
    with pytest.raises(CompileError, match="rfftfreq"):
        grad(lambda p: p.waves[1])(p)


@dataclass
class Tabulated:
    sigma: float

    def __post_init__(self):
        self.variance, self.table, self.clock = 0.0, np.zeros(2), 0.0

    def prepare(self):
        self.variance = self.table[1] = self.sigma**2
        return self

    def tick(self):
        self.clock += self.sigma


@pytest.mark.parametrize("f", [spread, lambda p: p.table[1] + p.sigma])
def test_what_a_method_prepared_before_the_call_is_no_constant(f):
    assert grad(f)(Tabulated(3.0)).sigma == 1.0
    p = Tabulated(3.0).prepare()
    with pytest.raises(ValueError, match="set it inside the function"):
        grad(f)(p)
    assert [gradient(lambda p: f(p.prepare()), p).sigma for gradient in ROUTES] == [7.0] * 3


def test_a_state_that_methods_advance_is_a_constant():
    p = Tabulated(3.0)
    p.tick()
    assert grad(lambda p: p.clock * p.sigma)(p).sigma == 3.0


def test_an_object_with_such_attributes_is_returned():
    assert jvp(lambda p: p, (Slotted(3.0),), (Slotted(1.0),))[1].variance == 6.0
    assert jvp(lambda p: p, (Normal(3.0),), (Normal(1.0),))[1].sigma == 1.0


@pytest.mark.parametrize("cls", [Normal, Frozen, Slotted, Filled])
def test_check_gradients_moves_them_with_the_fields(cls):
    check_gradients(spread, cls(3.0))


def test_check_gradients_with_a_view_that_is_written():
    def f(rod):
        rod.inner *= rod.u[0]
        return np.sum(rod.u**3)

    check_gradients(f, Rod(np.arange(1.0, 4.0)), order=2)


def test_check_gradients_finds_a_wrong_rule_behind_one():
    def square(x):
        return x * x

    @dataclass
    class Ruled:
        sigma: float

        def __post_init__(self):
            self.variance = square(self.sigma)

    reverse_rule(square)(lambda args, y, dy: (args[0] * dy,))
    with pytest.raises(AssertionError, match=r"p\.sigma"):
        check_gradients(spread, Ruled(3.0))


def set_up(p):
    p.helped = p.sigma**2


@dataclass
class Roundabout:
    sigma: float
    n: int = 2

    def __post_init__(self):
        alias = self.chained = np.zeros(1)
        alias[0] = self.sigma**2
        self.matrix = np.zeros((1, 1))
        flat = self.matrix.reshape(-1)
        flat[0] = self.sigma**2
        self.powers = []
        for k in range(self.n):
            self.powers.append(self.sigma ** (k + 1))
        self.width, self.inner = self.sigma, Normal(self.sigma)

    width = property(lambda self: self._width)

    @width.setter
    def width(self, value):
        self._width, self.area = value, value**2


@pytest.mark.parametrize(
    "f",
    [
        lambda p: p.chained[0],
        lambda p: p.matrix[0, 0],
        lambda p: p.powers[-1],
        lambda p: p.area,
        lambda p: p.inner.variance,
    ],
)
def test_the_ways_from_a_field_to_an_attribute(f):
    assert grad(f)(Roundabout(3.0)).sigma == 6.0


def test_a_helper_that_is_given_the_instance():
    @dataclass
    class Helped:
        sigma: float

        def __post_init__(self):
            self.helped = 0.0
            set_up(self)

    assert grad(lambda p: p.helped)(Helped(3.0)).sigma == 6.0


def test_an_object_that_post_init_made_may_be_out_of_date_too():
    p = Roundabout(3.0)
    p.inner.variance = 1.0
    with pytest.raises(ValueError, match="`inner` is no longer"):
        grad(lambda p: p.inner.variance)(p)


def test_check_gradients_leaves_an_int_alone():
    check_gradients(lambda p: p.cells * p.length * p.u[0] * p.anchor[0], Mesh(np.ones(2), 2, 2))
    check_gradients(lambda p: p[0].variance * p[1], (Normal(2), 1.5))

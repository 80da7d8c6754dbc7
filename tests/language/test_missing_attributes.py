"""`hasattr` and `getattr` with a default catch the `AttributeError` of a property or of `__getattr__`."""

import pytest

from enzpy import CompileError, jit, value_and_grad

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


class NotFitted(AttributeError):
    pass


class Model:
    def __init__(self, level):
        self.level, self.reads = level, 0

    @property
    def never(self):
        self.reads += 1
        raise NotFitted(f"not at {self.level}", self.level)

    @property
    def absent(self):
        return 2 * self._absent

    @property
    def indirect(self):
        return self.never + 1.0

    @property
    def root(self):
        self.reads += 1
        if self.level < 0:
            raise AttributeError("negative")
        return self.level**0.5

    @property
    def through_root(self):
        return self.root

    @property
    def broken(self):
        raise ValueError("broken")


class Forgiving(Model):
    def __getattr__(self, name):
        if name not in ("never", "root"):
            raise AttributeError(name)
        return 7.0


@pytest.mark.parametrize("cls", [Model, Forgiving])
@pytest.mark.parametrize("name", ["never", "absent", "indirect", "root", "other"])
def test_as_in_python(cls, name):
    def f(model):
        return getattr(model, name, 5.0) + 100 * hasattr(model, name)

    for level in (4.0, -1.0):
        plain, compiled = cls(level), cls(level)
        assert (jit(f)(compiled), compiled.reads) == (f(plain), plain.reads)


def test_the_derivative_follows_the_path_taken():
    f = value_and_grad(lambda a: getattr(Model(a), "root", 3.0 * a))
    assert (f(4.0), f(-1.0)) == ((2.0, 0.25), (-3.0, 3.0))


def test_getattr_stands_in_for_a_property_that_raises():
    assert jit(lambda model: model.never + model.root)(Forgiving(-1.0)) == 14.0


def test_what_is_not_caught():
    with pytest.raises(ValueError, match="broken"):
        jit(lambda model: hasattr(model, "broken"))(Model(1.0))
    with pytest.raises(AttributeError, match="negative"):
        jit(lambda model: hasattr(model, "level") and model.root > 0)(Model(-1.0))
    with pytest.raises(CompileError, match="only the running code can tell"):
        jit(lambda model: hasattr(model, "through_root"))(Model(-1.0))

"""A pickle names only public things, and those of the first release still open."""

import base64
import copy
import importlib
import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import enzpy
from enzpy import Active, Array, BatchDuplicated, Const, Duplicated, Forward, Ref, Reverse, Val, cuda

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


def energy(x, box, power):
    return box.value * np.sum(x**power)


@cuda.jit
def double(x):
    x[cuda.grid(1)] *= 2


def halve(x):
    x[cuda.grid(1)] /= 2


def samples():
    constants = Const[Ref[float]], Val(2)
    return {
        "mode": Forward.replace(width=2, return_primal=True),
        "named": Reverse,
        "grad": enzpy.grad(energy, argnums=(0,)),
        "jit": enzpy.jit(energy),
        "batch": enzpy.precompile(
            energy, (BatchDuplicated[Array[float, 1, "A"]], *constants), Forward.replace(width=2)
        ),
        "split": enzpy.autodiff_thunk(
            enzpy.ReverseSplitNoPrimal, energy, Active, Duplicated[Array[float, 1]], *constants
        ),
        "launches": (double[1, 2], cuda.jit(halve)[1, 1]),
    }


def check(saved):
    x, dx, rest = np.array([1.0, 2.0]), np.zeros(2), (Ref(3.0), Val(2))
    assert saved["mode"] == Forward.replace(width=2, return_primal=True) and saved["named"] == Reverse
    assert saved["grad"](x, Ref(3.0), 2)[0].tolist() == [6.0, 12.0] and saved["jit"](x, *rest) == 15.0
    assert saved["batch"](BatchDuplicated(x, tuple(np.eye(2))), *rest) == ((6.0, 12.0),)
    forward, reverse = saved["split"]
    reverse(Duplicated(x, dx), *rest, 1.0, forward(Duplicated(x, dx), *rest)[0])
    assert dx.tolist() == [6.0, 12.0]
    for launch in saved["launches"]:
        launch(x)
    assert x.tolist() == [1.0, 4.0]


class OnlyPublic(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("enzpy"):
            assert module in ("enzpy", "enzpy.cuda", "enzpy.jax", "enzpy.torch")
            assert name in importlib.import_module(module).__all__
        return super().find_class(module, name)


def through_a_pickle(x):
    return OnlyPublic(io.BytesIO(pickle.dumps(x))).load()


@pytest.mark.parametrize("copied", [through_a_pickle, copy.deepcopy], ids=["pickle", "deepcopy"])
def test_a_copy_works(copied):
    check(copied(samples()))


def test_a_type_keeps_its_device():
    on_gpu = type(Array[float, 1])(np.dtype("f4"), 2, "A", "cuda")
    assert through_a_pickle(on_gpu) == on_gpu


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_layer_is_pickled_by_its_public_name(framework):
    pytest.importorskip(framework)
    assert through_a_pickle(importlib.import_module(f"enzpy.{framework}").function(energy)).py_func is energy


def test_what_the_first_release_pickled_still_works():
    check(pickle.loads(base64.b64decode(Path(__file__).with_name("first_release.pickle.b64").read_text())))

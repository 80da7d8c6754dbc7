"""The benchmark's kernels and its judge. The hand-written adjoints need NVRTC, so the benchmark alone checks those."""

import importlib
from pathlib import Path

import numpy as np
import pytest

from enzpy import Const, Duplicated, Reverse, autodiff, cuda


@pytest.fixture
def problem_named(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks" / "gpu")
    return importlib.import_module("problem").Problem


def outcome(problem, put):
    x, d = (
        {name: put(value) if isinstance(value, np.ndarray) else value for name, value in named.items()}
        for named in (problem.arguments, problem.shadows)
    )
    annotated = (Duplicated(value, d[name]) if name in d else Const(value) for name, value in x.items())
    autodiff(Reverse, problem.case.program(cuda.jit, *problem.size), *annotated)
    fetch = np.array if put is np.array else lambda array: array.get()
    return {name: fetch(x[name]) for name in problem.case.OUTPUTS}, {name: fetch(d[name]) for name in d}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lattice", "lookup", "nbody", "stencil", "matmul"])
def test_a_kernel_agrees_with_its_formula(problem_named, name, put):
    problem = problem_named(name)
    problem.check("enzpy", outcome(problem, put))


def test_the_judge_notices_a_gradient_that_is_off_by_a_hundredth(problem_named):
    problem = problem_named("stencil")
    outputs, shadows = outcome(problem, np.array)
    with pytest.raises(SystemExit, match="slope along `kappa`"):
        problem.check("enzpy", (outputs, shadows | {"kappa": 1.01 * shadows["kappa"]}))

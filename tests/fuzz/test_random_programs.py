"""A seeded share of the random programs, and proof that they would notice a faulty compiler."""

import contextlib
import random
import re
from dataclasses import replace
from unittest import mock

import pytest
from fuzz_checks import Disagreement, check
from fuzz_helpers import random_helpers
from fuzz_kernels import random_kernel
from fuzz_objects import random_objects
from fuzz_programs import random_program
from fuzz_shrinking import shrink
from hypothesis import HealthCheck, Phase, assume, given, settings, strategies

from enzpy import CompileError
from enzpy.compiler.analysis import activity, overwrites
from enzpy.compiler.autodiff import planner
from enzpy.compiler.backend.cpu.lowering import CpuProgram
from enzpy.compiler.ir import ops

# Hypothesis would compile hundreds of programs to shrink one; `hunt.py` does it with a few dozen.
SEEDED = settings(derandomize=True, deadline=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck))


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize(("count", "statements"), [(12, 3), (30, 9)])
def test_random_programs(count, statements):
    @settings(SEEDED, max_examples=count)
    @given(strategies.randoms(use_true_random=False).map(lambda source: random_program(source, statements)))
    def agrees_with_cpython(program):
        assume(check(program))

    agrees_with_cpython()


@pytest.mark.slow(keep=6)
@pytest.mark.parametrize("seed", range(20))
def test_the_first_seeds_of_a_long_run(seed):
    assert check(random_program(random.Random(seed)))["reverse"]


@pytest.mark.slow(keep=3)
@pytest.mark.parametrize("seed", range(8))
def test_random_kernels_on_the_cpu(seed):
    assert check(random_kernel(random.Random(seed), statements=5))["reverse"]


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize("seeds", [range(100, 104), range(104, 140)], ids=str)
def test_random_calls_of_shared_helpers(seeds):
    with mock.patch.object(CpuProgram, "repeat_requests", autospec=True, side_effect=CpuProgram.repeat_requests) as spy:
        for seed in seeds:
            assert check(random_helpers(random.Random(seed), statements=4))["reverse"]
    assert spy.call_count > len(seeds)  # of calls that were not inlined


def test_random_objects():
    judged = 0
    for seed in range(30):
        with contextlib.suppress(CompileError):
            judged += bool(check(random_objects(random.Random(seed), statements=3)))
    assert judged >= 15


def reload_whatever_has_been_overwritten(patch):
    repeatable = planner.Planner.is_repeatable
    patch.setattr(planner.Planner, "is_repeatable", lambda self, stmt: stmt.op is ops.LOAD or repeatable(self, stmt))


def overlook_the_writes_of_later_iterations(patch):
    patch.setattr(overwrites, "distance", lambda *_: 0)


def lose_activity_in_a_select(patch):
    patch.setattr(activity, "_FLAT", (*activity._FLAT, ops.SELECT))


def lose_activity_in_a_store(patch):
    edges = activity.Activity._edges
    patch.setattr(activity.Activity, "_edges", lambda self, stmt: () if stmt.op is ops.STORE else edges(self, stmt))


def forget_that_a_branch_guards_a_nan(patch):
    patch.setattr(activity.Activity, "guarded", lambda *_: False)


def disagrees(program):
    try:
        check(program)
    except Disagreement:
        return True
    except Exception:  # a planted fault that is loud shows nothing
        return False
    return False


def first_disagreement(seeds, having=""):
    candidates = (
        replace(random_program(random.Random(seed), statements=4), checks=("reverse",), level=0) for seed in seeds
    )
    return next((p for p in candidates if re.search(having, p.source) and disagrees(p)), None)


@pytest.mark.slow(keep=2)
@pytest.mark.parametrize(
    ("plant", "having"),  # to save time, only the programs that could show the fault are compiled
    [
        (overlook_the_writes_of_later_iterations, "steps"),
        (lose_activity_in_a_store, ""),
        (reload_whatever_has_been_overwritten, ""),
        (lose_activity_in_a_select, ""),
        (forget_that_a_branch_guards_a_nan, r"= np\.sqrt"),
    ],
)
def test_a_planted_fault_is_found(plant, having):
    with pytest.MonkeyPatch.context() as patch:
        plant(patch)
        found = first_disagreement(range(1000), having)
    assert found
    assert check(found)


@pytest.mark.slow
def test_a_failure_shrinks_to_a_few_lines(monkeypatch):
    reload_whatever_has_been_overwritten(monkeypatch)
    found = first_disagreement(range(300))
    one_size = next(filter(disagrees, (replace(found, sizes=(size,)) for size in found.sizes)))
    small = shrink(one_size, disagrees)
    assert disagrees(small)
    assert len(small.source.splitlines()) <= 8 < len(found.source.splitlines())

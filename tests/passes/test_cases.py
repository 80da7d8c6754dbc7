"""Each pass of the CPU's pipeline, alone, on a text before and a text after. Dead code is left out of the second."""

from dataclasses import replace
from pathlib import Path

import pytest

from enzpy.compiler import pipeline
from enzpy.compiler.ir.exact import show_exactly
from enzpy.compiler.ir.parser import parse
from enzpy.compiler.job.target import Target
from enzpy.compiler.optimise.scalar.dead_code import drop_dead_code

AVX2 = Target(vector_bits=256, has_fma=True)
CASES = {path.stem: path for path in sorted(Path(__file__).with_name("cases").glob("*.ir"))}
STAGES = (pipeline._BEFORE_DIFFERENTIATION, pipeline._AFTER_DIFFERENTIATION, pipeline._LAST_FOR_CPU)
PASSES = {step.__name__.lstrip("_"): step for stage in STAGES for step in stage}
# These change nothing, or only what a kernel or an external has made. Other files test them through whole programs.
WITHOUT_A_CASE = {"refuse_too_large", "spread_array_code", "claim_adjoints", "copy_external_arrays"}


def test_the_pipeline_runs_just_the_passes_that_have_cases():
    assert PASSES.keys() - WITHOUT_A_CASE == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    before, after = CASES[name].read_text().split("\n\n")
    function = replace(parse(before), target=AVX2)
    assert show_exactly(function) != after
    assert show_exactly(drop_dead_code(PASSES[name](function))) == after

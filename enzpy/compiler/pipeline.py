"""The middle of the compiler: optimise, differentiate, and optimise again."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from enzpy.compiler.analysis.costs import Machine
from enzpy.compiler.analysis.growth import Growth
from enzpy.compiler.autodiff.expand import Observer, expand, regions_of
from enzpy.compiler.backend.cpu.vecmath import MathLibrary
from enzpy.compiler.checks.dependent_loops import settle_pranges
from enzpy.compiler.checks.results import allocate_results
from enzpy.compiler.checks.slopes import drop_slopes
from enzpy.compiler.checks.snapshots import resolve_snapshots
from enzpy.compiler.checks.stale_views import refuse_stale_copies
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Differentiation
from enzpy.compiler.ir.launches import is_launch
from enzpy.compiler.ir.nodes import Function
from enzpy.compiler.ir.size import refuse_too_large, refuse_too_long
from enzpy.compiler.ir.verifier import MalformedError, verify
from enzpy.compiler.loops.pipelining import pipeline_sweeps
from enzpy.compiler.loops.stencils import gather_stencils
from enzpy.compiler.optimise.for_reverse.argmax import isolate_winners
from enzpy.compiler.optimise.for_reverse.rotation import rotate_buffers
from enzpy.compiler.optimise.for_reverse.time_steps import ignore_checkpoints, plan_time_steps
from enzpy.compiler.optimise.inlining import inline_calls
from enzpy.compiler.optimise.memory.allocation import hoist_allocations
from enzpy.compiler.optimise.memory.array_fusion import drop_marks, fuse_arrays
from enzpy.compiler.optimise.memory.by_value import pass_by_value
from enzpy.compiler.optimise.memory.external_arrays import copy_external_arrays
from enzpy.compiler.optimise.memory.first_products import overwrite_with_products
from enzpy.compiler.optimise.memory.fresh_memory import trim_fresh_memory
from enzpy.compiler.optimise.memory.memory_forwarding import forward_memory
from enzpy.compiler.optimise.memory.privatise import privatise
from enzpy.compiler.optimise.memory.scalarise import scalarise
from enzpy.compiler.optimise.scalar.base_cases import inline_base_cases
from enzpy.compiler.optimise.scalar.dead_code import drop_dead_code
from enzpy.compiler.optimise.scalar.flags import count_flags
from enzpy.compiler.optimise.scalar.hoisting import hoist_checks, hoist_loads
from enzpy.compiler.optimise.scalar.simplify import simplify
from enzpy.compiler.optimise.scalar.sinking import sink_into_branches
from enzpy.compiler.optimise.scalar.strong_zero_fast_path import speculate_products
from enzpy.compiler.optimise.scalar.unroll_matrices import unroll_matrices
from enzpy.compiler.schedule.cpu import reshape_loops
from enzpy.compiler.schedule.threads import share_among_threads
from enzpy.compiler.schedule.vectorise import vectorise
from enzpy.compiler.widening.arrays import shadow_parameters, widen_arrays, widen_totals
from enzpy.compiler.widening.scalars import widen_sums

Pass = Callable[[Function], Function]


# The passes for kernels and devices are imported only by a job that has some, as a first call waits for every import.


def _kernels_as_loops(function: Function) -> Function:
    if not any(map(is_launch, function.body.walk())):
        return function
    from enzpy.compiler.gpu.kernels.to_loops import kernels_as_loops

    return kernels_as_loops(function)


def _claim_adjoints(function: Function) -> Function:
    if not any(map(is_launch, function.body.walk())):
        return function
    from enzpy.compiler.gpu.kernels.claims import claim_adjoints

    return claim_adjoints(function)


def _spread_array_code(function: Function) -> Function:
    if not function.on_device:
        return function
    from enzpy.compiler.gpu.offload.array_code import spread_array_code

    return spread_array_code(function)


_BEFORE_DIFFERENTIATION: Sequence[Pass] = (
    *(fuse_arrays, _spread_array_code, drop_marks),
    *(drop_dead_code, count_flags, simplify, resolve_snapshots, unroll_matrices, inline_base_cases),
    *(pass_by_value, hoist_checks, scalarise, forward_memory, drop_dead_code),
    *(hoist_loads, privatise, scalarise, forward_memory, rotate_buffers, isolate_winners, drop_dead_code),
    *(refuse_too_large, settle_pranges, plan_time_steps),
)
_AFTER_DIFFERENTIATION: Sequence[Pass] = (
    *(ignore_checkpoints, drop_slopes),
    *(drop_dead_code, refuse_too_large, simplify, _claim_adjoints),
    *(scalarise, trim_fresh_memory, forward_memory, drop_dead_code, hoist_loads),
)


def _vectorise(function: Function) -> Function:
    target = function.target
    math = MathLibrary(has_fma=target.has_fma, vector_bits=target.vector_bits)
    vector_math = frozenset(op for op in function.body.ops if math.provides(op.name))
    return vectorise(function, Machine(target.vector_bits // 8, vector_math))


_LAST_FOR_CPU: Sequence[Pass] = (
    *(copy_external_arrays, sink_into_branches, drop_dead_code),
    *(allocate_results, share_among_threads, reshape_loops),
    *(pipeline_sweeps, gather_stencils, speculate_products, _vectorise),
    *(hoist_allocations, simplify, drop_dead_code, overwrite_with_products),
)
_LAST_FOR_GPU: Sequence[Pass] = (drop_dead_code, allocate_results, hoist_allocations, simplify, drop_dead_code)
# The plain pipeline tapes everything and optimises nothing. Tests hold the other one to it.
_PLAIN: Sequence[Pass] = (resolve_snapshots, settle_pranges)


def transform(function: Function, optimise: bool, observe: Observer | None = None) -> Function:
    """From what the front end built to what the back end takes."""

    def differentiate(function: Function) -> Function:
        return expand(function, optimise, observe)

    function = _run((inline_calls, refuse_stale_copies, _kernels_as_loops), function)
    last = _LAST_FOR_GPU if function.on_device else _LAST_FOR_CPU
    if not regions_of(function):
        return _run(
            (drop_slopes, *_BEFORE_DIFFERENTIATION, widen_totals, *last)
            if optimise
            else (*_PLAIN, drop_slopes, allocate_results),
            function,
        )
    shadows, growth = shadow_parameters(function), Growth()

    def widen(function: Function) -> Function:
        return widen_sums(widen_arrays(function, shadows))

    while regions := regions_of(function):
        # The pieces of a region were optimised with the rest of it.
        if not any(region.attr(Differentiation).settings.piece for region in regions):
            function = _run(_BEFORE_DIFFERENTIATION if optimise else _PLAIN, function)
            growth.refuse_runaway(function)
        function = _run((differentiate, refuse_too_long, settle_pranges), function)
    assert ops.CUSTOM not in function.body.ops
    return _run(
        (*_AFTER_DIFFERENTIATION, widen, *last) if optimise else (drop_slopes, _claim_adjoints, allocate_results),
        function,
    )


def make_launches(function: Function) -> Function:
    """For the GPU, after `transform`: all work on arrays moves into kernels."""
    from enzpy.compiler.gpu.offload.array_code import prepare_products
    from enzpy.compiler.gpu.offload.gathering import gather_from_neighbours
    from enzpy.compiler.gpu.offload.host_checks import vouch_for_checks
    from enzpy.compiler.gpu.offload.offloading import offload
    from enzpy.compiler.gpu.offload.scans import spread_scans
    from enzpy.compiler.gpu.offload.transposition import transpose_tile_sums
    from enzpy.compiler.gpu.offload.zeroing import spell_out_zeroing

    passes = (
        *(simplify, transpose_tile_sums, prepare_products, spread_scans, drop_dead_code),
        *(offload, gather_from_neighbours, speculate_products, spell_out_zeroing, vouch_for_checks, drop_dead_code),
    )
    return _run(passes, function)


def _run(passes: Sequence[Pass], function: Function) -> Function:
    checking = bool(os.environ.get("ENZPY_VERIFY"))
    for step in passes:
        function = step(function)
        if checking:
            try:
                verify(function)
            except MalformedError as error:
                error.add_note(f"after {step.__name__}")
                raise
    return function

"""Decides when to compile in the small extents of the arrays that a call was given.

Array expressions inside a loop, such as `d = pos[i] - pos[j]`, cost more in loops and temporaries than in arithmetic,
unless the compiler knows that there are three elements. Plain loops and whole-array code gain little, and stay general.
"""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.calls import is_shared
from enzpy.compiler.ir.maps import fills
from enzpy.compiler.ir.matrices import MATRIX_OPS
from enzpy.compiler.ir.nodes import Block, Value

_LONGEST_ROW, _LONGEST_FIRST_AXIS = 32, 4  # a first axis usually counts the data, and changes


def extents_worth_fixing(body: Block, t: Tracer) -> set[str]:
    """Their names. A precompiled signature has no extents, so it serves every shape."""
    if not _has_array_code_in_a_loop(body, 0, t.rolling.sites):
        return set()
    return {
        size.name
        for parameter, values in zip(t.inputs.parameters, t.inputs.signature, strict=True)
        if parameter.shadow_of is None and isinstance(array := t.importer.objects[parameter.step], np.ndarray)
        for axis, (size, extent) in enumerate(zip(values[1:], array.shape, strict=False))
        if size.name and 0 < extent <= (_LONGEST_ROW if axis else _LONGEST_FIRST_AXIS)
    }


def _has_array_code_in_a_loop(block: Block, depth: float, rolled: Container[Value]) -> bool:
    """A loop that is `rolled` counts for half: it runs its body no more often than there are extents to test."""
    for stmt in block.stmts:
        if stmt.loop.array or stmt.op in MATRIX_OPS:
            reduces = any(nested.results for nested in stmt.walk() if nested.blocks)
            if depth >= 1 and (stmt.op in MATRIX_OPS or fills(stmt) or reduces):
                return True
        elif not stmt.loop.grid:
            is_rolled = stmt.op in ops.LOOPS and stmt.body.params[0] in rolled
            inner = depth + (0.5 if is_rolled else stmt.op in (*ops.LOOPS, ops.FUNCTION) and not is_shared(stmt))
            if any(_has_array_code_in_a_loop(nested, inner, rolled) for nested in stmt.blocks):
                return True
    return False

"""The shapes of an operation's results, for frameworks that must know them before anything runs."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from enzpy.bridge.operations import Prepared
from enzpy.compiler.job import manifest
from enzpy.runtime.program import Program

Shape = tuple[int, ...]
_PREDICTORS: weakref.WeakKeyDictionary[Program, _Predictor] = weakref.WeakKeyDictionary()


def predict_shapes(prepared: Prepared, operands: Sequence[Shape]) -> list[Shape | None]:
    """Given the operands' shapes. One that depends on the contents of an array is None."""
    results = prepared.results() or ()
    if not any(ndim for _, _, ndim in results):
        return [()] * len(results)
    with prepared.operation.as_first_called():
        predictor = _PREDICTORS.get(prepared.program)
        found = manifest.replay(predictor.interface.steps, *prepared.call.arguments) if predictor else None
        if predictor is None or found is None:
            predictor = _PREDICTORS[prepared.program] = _Predictor(prepared)
            found = manifest.matching(predictor.interface.steps, *prepared.call.arguments)
    known = []
    for step, axis in predictor.sources:
        operand = prepared.operation.operand_at(predictor.interface.steps[step])
        if axis is None:
            known.append(found[step])
        else:
            known.append((np.shape(found[step]) if operand is None else operands[operand])[axis])
    return predictor.given(tuple(known))


class _Predictor:
    def __init__(self, prepared: Prepared) -> None:
        from enzpy.compiler.analysis.shapes import ResultShapes
        from enzpy.compiler.driver import trace_alone

        traced = trace_alone(prepared.call.job, prepared.call.arguments)
        shapes, self.interface = ResultShapes(traced.function), traced.interface
        sources: dict[Any, tuple[int, int | None]] = {}  # the step of each number, and its axis if it is a size
        for parameter, (first, *layout) in zip(self.interface.parameters, traced.signature, strict=True):
            if parameter.ndim is None:
                sources[first] = (parameter.step, None)
            sources.update((size, (parameter.step, axis)) for axis, size in enumerate(layout[: parameter.ndim]))
        wanted = [value for value in shapes.parameters if value in sources]
        self.sources = [sources[value] for value in wanted]
        self.given = functools.lru_cache(64)(lambda known: shapes.given(dict(zip(wanted, known, strict=True))))

"""`einsum`, as a series of products of two arrays."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import combinations
from string import ascii_letters

import numpy as np

from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import static_int
from enzpy.compiler.frontend.values.objects import Object
from enzpy.compiler.frontend.values.orders import Ranks, in_c_order, laid_out, ranks_of_ufunc
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import Axis, View
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import ONE, Value
from enzpy.errors import CompileError
from enzpy.library.linalg.contraction import Extents, Labelled, Labels, best_known, contract
from enzpy.library.numpy.broadcasting import broadcast_shape, deliver
from enzpy.library.numpy.conversion import as_array, as_dtype, as_tuple, scalar_if_0d

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_LETTERS = sorted(ascii_letters)


@intrinsic("numpy.einsum")
def einsum(t: Tracer, *operands: Object, out: Object = None, dtype: Object = None, optimize: Object = False) -> Object:
    """`optimize` only orders the products, and that is always done."""
    subscripts, arrays = _spelled(t, operands)
    views = [as_array(t, x, None if dtype is None else as_dtype(t, dtype)) for x in arrays]
    if len(views) > 2:  # or a pair of narrow ones would be summed in their own type
        views = [as_array(t, view, np.result_type(*(x.dtype for x in views))) for view in views]
    inputs, output = _parse(subscripts, views)
    terms = [_on_diagonals(t, view, labels) for view, labels in zip(views, inputs, strict=True)]
    if len(terms) == 1 and len(output) == len(terms[0].labels):
        return deliver(t, scalar_if_0d(t, terms[0].arranged(output)), out)
    extents, ranks = _extents(t, terms), _ranks(t, terms, output)
    while len(terms) > 2:
        terms = _contract_a_pair(t, terms, output, extents)
    return deliver(t, scalar_if_0d(t, laid_out(t, contract(t, terms, output, extents), ranks)), out)


def _ranks(t: Tracer, terms: Sequence[Labelled], output: Labels) -> Ranks:
    """NumPy orders the result as it would a ufunc's over all the labels."""
    if len(output) < 2:
        return in_c_order(len(output))
    labels = (*output, *sorted({label for x in terms for label in x.labels}.difference(output), key=str))
    spread = [dict(zip(x.labels, x.view.axes, strict=True)) for x in terms]
    views = [x.view.with_axes([axes.get(k, Axis(ONE)) for k in labels]) for x, axes in zip(terms, spread, strict=True)]
    return ranks_of_ufunc(t.b, len(labels), views)[: len(output)]


def _spelled(t: Tracer, operands: Sequence[Object]) -> tuple[str, Sequence[Object]]:
    """The subscripts and the arrays, also from the form in which each array is followed by a list of integers."""
    if operands and isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]
    if len(operands) < 2:
        raise CompileError("`einsum` needs subscripts and at least one array")

    def letter(item: Object) -> str:
        number = None if item is ... else static_int(t, item, "a subscript of `einsum`")
        if number is not None and not 0 <= number < len(_LETTERS):
            raise CompileError(f"a subscript of `einsum` must be from 0 to {len(_LETTERS) - 1}")
        return "..." if number is None else _LETTERS[number]

    def term(items: Object) -> str:
        return "".join(map(letter, as_tuple(t, items)))

    output = f"->{term(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(term, operands[1::2])) + output, operands[:-1:2]


def _parse(subscripts: str, views: Sequence[View]) -> tuple[list[Labels], Labels]:
    """The axes under `...` are labelled with negative numbers."""

    def labels(term: str, spare: int) -> Labels:
        if (match := _TERM.fullmatch(term)) is None:
            raise CompileError(f"`{subscripts}` is not valid for `einsum`: each term is letters and at most one `...`")
        return (*match[1], *range(-spare if match[2] else 0, 0), *match[3])

    given, arrow, wanted = subscripts.partition("->")
    terms = given.split(",")
    if len(terms) != len(views):
        raise CompileError(f"`{subscripts}` is for {len(terms)} arrays, but `einsum` was given {len(views)}")
    inputs = [labels(term, view.ndim - len(term.replace(".", ""))) for term, view in zip(terms, views, strict=True)]
    for term, found, view in zip(terms, inputs, views, strict=True):
        if len(found) != view.ndim:
            raise CompileError(f"the subscripts `{term}` do not fit {describe(view)}")
    counts = Counter(label for found in inputs for label in found)
    unnamed = sum(isinstance(label, int) for label in counts)
    single = sorted(label for label, count in counts.items() if isinstance(label, str) and count == 1)
    output = labels(wanted if arrow else "..." + "".join(single), unnamed)
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise CompileError(f"each subscript of the output of `{subscripts}` must be there once, and in an input too")
    if unnamed and -1 not in output:
        raise CompileError(f"the output of `{subscripts}` needs a `...`, for the axes that have no letter")
    return inputs, output


def _on_diagonals(t: Tracer, view: View, labels: Labels) -> Labelled:
    axes: dict[Hashable, Axis] = {}
    for label, axis in zip(labels, view.axes, strict=True):
        if (earlier := axes.get(label)) is not None:
            failure = Failure("ValueError", f"einsum: the axes labelled '{label}' have lengths {{}} and {{}}")
            t.b.check(t.b.eq(earlier.size, axis.size), failure, earlier.size, axis.size)
            axis = Axis(best_known(earlier.size, axis.size), earlier.steps + axis.steps)
        axes[label] = axis
    contiguous = view.contiguous and len(axes) == view.ndim
    return Labelled(replace(view, axes=tuple(axes.values()), contiguous=contiguous), tuple(axes))


def _extents(t: Tracer, terms: Sequence[Labelled]) -> Extents:
    sizes: dict[Hashable, list[list[Value]]] = defaultdict(list)
    for term in terms:
        for label, size in zip(term.labels, term.view.shape, strict=True):
            sizes[label].append([size])

    def mismatch(label: Hashable) -> Failure:
        return Failure("ValueError", f"einsum: the axes labelled '{label if isinstance(label, str) else '...'}' are")

    return {label: broadcast_shape(t.b, shapes, mismatch(label))[0] for label, shapes in sizes.items()}


def _contract_a_pair(t: Tracer, terms: Sequence[Labelled], output: Labels, extents: Extents) -> list[Labelled]:
    """Extents are not known yet, so the best pair leaves the fewest axes, and then takes the fewest loops."""

    def rest(pair: Sequence[int]) -> list[Labelled]:
        return [term for k, term in enumerate(terms) if k not in pair]

    def touched(pair: Sequence[int]) -> Labels:
        return tuple(dict.fromkeys(label for k in pair for label in terms[k].labels))

    def kept(pair: Sequence[int]) -> Labels:
        needed = {*output, *(label for term in rest(pair) for label in term.labels)}
        return tuple(label for label in touched(pair) if label in needed)

    best = min(combinations(range(len(terms)), 2), key=lambda pair: (len(kept(pair)), len(touched(pair))))
    return [Labelled(contract(t, [terms[k] for k in best], kept(best), extents), kept(best)), *rest(best)]

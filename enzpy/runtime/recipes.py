"""Puts Python's values together from the numbers that compiled code returns.

`compiler/frontend/boundary/export.py` writes the recipes.

The expressions read the numbers from `r`, and the arrays that Python has allocated for the call from `made`.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from enzpy.compiler.job.description import Outcome
from enzpy.compiler.job.identities import resolve
from enzpy.runtime.results import arrange, copy_of_memory, view_of
from enzpy.runtime.snippets import Snippet, packed
from enzpy.structures import new_record, with_cells


class RecipeWriter:
    def __init__(self, snippet: Snippet, inputs: str, arrays: str | None = None) -> None:
        """`inputs` is the template for the object at a step; `arrays`, for the array that the code was given for it."""
        self.snippet, self.inputs, self.arrays = snippet, inputs, arrays or inputs

    def finish(self, outcome: Outcome) -> str:
        """Adds the lines that update Python's objects, and gives the expression for the result."""
        if outcome.arrays:
            self.snippet.lines.append(self.snippet.call(arrange, self.snippet.name(outcome.arrays), "r", "made"))
        for step, access, key, recipe in outcome.updates:
            arguments = self._input(step), self.snippet.name(key), self.write(recipe)
            self.snippet.lines.append(self.snippet.call(_update, self.snippet.name(_UPDATES[access]), *arguments))
        return self.write(outcome.result)

    def write(self, recipe: Sequence[Any]) -> str:
        text: str = getattr(self, f"_{recipe[0]}")(*recipe[1:])
        return text

    def _constant(self, value: Any) -> str:
        return repr(value) if value is None else self.snippet.name(value)

    def _kept(self) -> str:
        return self.snippet.name(_KEPT)

    def _number(self, position: int, dtype: str | None) -> str:
        if dtype is None:
            return f"r[{position}]"
        return self.snippet.call(np.dtype(dtype).type, f"r[{position}]" + " % 2**64" * (dtype == "uint64"))

    def _tuple(self, items: Sequence[Any]) -> str:
        return packed(map(self.write, items))

    def _numpy_tuple(self, name: str, items: Sequence[Any]) -> str:
        return f"tuple.__new__({self.snippet.name(resolve(name))}, {self._tuple(items)})"

    def _namedtuple(self, step: int, items: Sequence[Any]) -> str:
        return f"tuple.__new__({self._input(step)}, {self._tuple(items)})"

    def _list(self, contents: Any) -> str:
        return self.snippet.call(_as_list, self.write(contents))

    def _dict(self, keys: Sequence[Any], values: Sequence[Any]) -> str:
        return "{" + ", ".join(f"{self.write(k)}: {self.write(v)}" for k, v in zip(keys, values, strict=True)) + "}"

    def _range(self, bounds: Sequence[Any]) -> str:
        return f"range(*{self._tuple(bounds)})"

    def _text(self, template: str, details: Sequence[Any]) -> str:
        return self.snippet.call(template.format, *map(self.write, details))

    def _choice(self, position: int, options: Sequence[Any]) -> str:
        tested = "".join(f"{self.write(x)} if r[{position}] == {k} else " for k, x in enumerate(options[:-1]))
        return f"({tested}{self.write(options[-1])})"

    def _shared(self, index: int, recipe: Sequence[Any]) -> str:
        if "shared = {}" not in self.snippet.lines:
            self.snippet.lines.append("shared = {}")
        return f"(shared[{index}] if {index} in shared else shared.setdefault({index}, {self.write(recipe)}))"

    def _labelled(self, position: int, given: Sequence[Sequence[int]], recipe: Any) -> str:
        """One object for each label but 0. Those `given` stand for the object at a step."""
        known = ", ".join(f"{label}: {self._input(step)}" for label, step in given)
        if f"objects = {{{known}}}" not in self.snippet.lines:
            self.snippet.lines.append(f"objects = {{{known}}}")
        label, new = f"r[{position}]", self.write(recipe)
        return f"(objects[{label}] if {label} in objects else objects.setdefault({label} or object(), {new}))"

    def _input(self, step: int) -> str:
        return self.inputs.format(step)

    def _known(self, name: str) -> str:
        return self.snippet.call(resolve, self.snippet.name(name))

    def _dtype(self, name: str) -> str:
        return self.snippet.name(np.dtype(name))

    def _method(self, function: Any, owner: Any) -> str:
        return self.snippet.call(types.MethodType, self.write(function), self.write(owner))

    def _partial(self, original: Any, arguments: Any) -> str:
        return self.snippet.call(_new_partial, self.write(original), self.write(arguments))

    def _record(self, cls: Any, contents: dict[str, Any]) -> str:
        fields = self._dict([["constant", name] for name in contents], list(contents.values()))
        return self.snippet.call(new_record, self.write(cls), fields)

    def _closure(self, step: int, contents: Sequence[Any]) -> str:
        cells = packed(self.snippet.call(types.CellType, self.write(item)) for item in contents)
        return self.snippet.call(with_cells, self._input(step), cells)

    def _array(self, index: int) -> str:
        return f"made[{index}]"

    def _transposed(self, array: Any) -> str:
        return f"{self.write(array)}.T"

    def _flat(self, array: Any) -> str:
        return f"{self.write(array)}.reshape(-1)"

    def _collected(self, index: int) -> str:
        return f"tuple(made.pop({index}, ()))"

    def _row(self, keys: Sequence[int], contents: Sequence[Any]) -> str:
        """An item of a series, as an `r` and a `made` of its own."""
        return f"(r, {self._dict([['constant', key] for key in keys], contents)})"

    def _rows(self, index: int, item: Any) -> str:
        return f"tuple([{self.write(item)} for r, made in made.get({index}, ())])"

    def _view(self, step: int, positions: Sequence[int], readonly: bool) -> str:
        numbers = (f"r[{position}]" for position in positions)
        return self.snippet.call(view_of, self.arrays.format(step), repr(readonly), *numbers)

    def _memory(self, dtype: str, positions: Sequence[int], keeps_layout: bool) -> str:
        numbers = (f"r[{position}]" for position in positions)
        return self.snippet.call(copy_of_memory, str(keeps_layout), self._dtype(dtype), *numbers)

    def _sequence(self, name: str, array: Any) -> str:
        return self.snippet.call(tuple if name == "tuple" else list, f"{self.write(array)}.tolist()")


def _as_list(contents: Any) -> list[Any]:
    return contents.tolist() if isinstance(contents, np.ndarray) else list(contents)


def _new_partial(original: functools.partial[Any], arguments: tuple[Any, Any]) -> Any:
    return functools.partial(original.func, *arguments[0], **arguments[1])


def _replace_contents(container: Any, _: None, contents: Any) -> None:
    if isinstance(container, dict):
        container.clear()
        container.update(contents)
    else:
        container[:] = _as_list(contents)


def _update(store: Callable[[Any, Any, Any], None], owner: Any, key: Any, value: Any) -> None:
    if value is not _KEPT:
        store(owner, key, value)


_KEPT = object()
_UPDATES: dict[str, Callable[[Any, Any, Any], None]] = {
    "attr": object.__setattr__,
    "item": dict.__setitem__,
    "cell": lambda cell, _, value: setattr(cell, "cell_contents", value),
    "contents": _replace_contents,
}

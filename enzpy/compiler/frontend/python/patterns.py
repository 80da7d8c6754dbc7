"""The patterns of `match`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial

from enzpy.compiler.frontend.flow.control import branch, require
from enzpy.compiler.frontend.python import operators
from enzpy.compiler.frontend.python.attributes import get_attribute, lookup
from enzpy.compiler.frontend.python.indexing import dict_key
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_bool, boolean
from enzpy.compiler.frontend.values.objects import UNBOUND, Cell, Known, Maybe, Object, Range, is_dict
from enzpy.compiler.frontend.values.runtime_lists import Series, contents_of
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.nodes import FALSE, TRUE, Value
from enzpy.errors import CompileError

Test = Callable[[], Value]


class Matcher:
    """One attempt to match. The names that the pattern captures end up in `captured`."""

    def __init__(self, t: Tracer, evaluate: Callable[[ast.expr], Object], names: Sequence[str]) -> None:
        self.t, self.evaluate = t, evaluate
        self.captured: dict[str, Cell] = {name: t.cell(UNBOUND, name) for name in names}

    def fits(self, pattern: ast.pattern, x: Object) -> Value:
        t = self.t
        match pattern:
            case ast.MatchValue():
                return operators.equal(t, x, self.evaluate(pattern.value))
            case ast.MatchSingleton():
                return operators.identical(t, x, pattern.value)
            case ast.MatchAs() | ast.MatchStar():
                if pattern.name:
                    t.assign(self.captured[pattern.name], x)
                inner = getattr(pattern, "pattern", None)
                return self.fits(inner, x) if inner else TRUE
            case ast.MatchOr():
                misses = [partial(self._misses, option, x) for option in pattern.patterns]
                return t.b.not_(self._all(misses))
        if isinstance(x, Maybe) and x.absent is None:
            return self._all([lambda: x.present, lambda: self.fits(pattern, x.value)])
        parts = self._parts(pattern, require(t, x))
        return FALSE if parts is None else self._all(parts)

    def _misses(self, pattern: ast.pattern, x: Object) -> Value:
        return self.t.b.not_(self.fits(pattern, x))

    def _all(self, tests: Sequence[Test]) -> Value:
        if not tests:
            return TRUE
        return as_bool(self.t, branch(self.t, tests[0](), lambda: boolean(self._all(tests[1:])), lambda: False))

    def _each(self, patterns: Sequence[ast.pattern], items: Sequence[Object]) -> list[Test]:
        return [partial(self.fits, pattern, item) for pattern, item in zip(patterns, items, strict=True)]

    def _parts(self, pattern: ast.pattern, x: Object) -> list[Test] | None:
        """What remains to be tested of a structure, or None if it is of the wrong kind."""
        if isinstance(pattern, ast.MatchSequence):
            return self._sequence(pattern.patterns, contents_of(x))
        if isinstance(pattern, ast.MatchMapping):
            return self._mapping(pattern, x) if is_dict(x) else None
        assert isinstance(pattern, ast.MatchClass)
        cls = self.evaluate(pattern.cls)
        is_instance = as_bool(self.t, self.t.call(Known("builtins.isinstance"), x, cls))
        return [lambda: is_instance, lambda: self._attributes(pattern, cls, x)]

    def _sequence(self, patterns: Sequence[ast.pattern], items: Object) -> list[Test] | None:
        if isinstance(items, Series | Range) or (isinstance(items, View) and items.sequence):
            raise CompileError(f"cannot match {describe(items)} against a sequence", remedy="test its `len` with `if`")
        star = next((k for k, pattern in enumerate(patterns) if isinstance(pattern, ast.MatchStar)), None)
        if not isinstance(items, tuple) or len(items) < len(patterns) - (star is not None):
            return None
        if star is not None:
            end = len(items) - (len(patterns) - star - 1)
            items = (*items[:star], self.t.new_list(items[star:end]), *items[end:])
        return self._each(patterns, items) if len(items) == len(patterns) else None

    def _mapping(self, pattern: ast.MatchMapping, x: Object) -> list[Test] | None:
        contents = require(self.t, x.cell.value)
        entries = dict(zip(contents.keys, contents.values, strict=True))
        keys = [dict_key(self.t, self.evaluate(key)) for key in pattern.keys]
        if not all(key in entries for key in keys):
            return None
        tests = self._each(pattern.patterns, [entries.pop(key) for key in keys])
        if pattern.rest:
            self.t.assign(self.captured[pattern.rest], self.t.new_dict(entries))
        return tests

    def _attributes(self, pattern: ast.MatchClass, cls: Object, x: Object) -> Value:
        t, count = self.t, len(pattern.patterns)
        if isinstance(cls, Known):  # as in `float(a)`
            items = [x] * count
        else:
            names = get_attribute(t, cls, "__match_args__")[:count] if count else ()
            if len(names) < count:
                raise CompileError(f"{describe(cls)} takes only {len(names)} positional patterns")
            items = [lookup(t, x, name) for name in names]
        items += [lookup(t, x, name) for name in pattern.kwd_attrs]
        if any(item is UNBOUND for item in items):
            return FALSE
        return self._all(self._each([*pattern.patterns, *pattern.kwd_patterns], items))

"""Evaluates expressions."""

from __future__ import annotations

import ast
import copy
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial

from enzpy.compiler.frontend.boundary.text import formatted
from enzpy.compiler.frontend.flow.control import branch, require, when
from enzpy.compiler.frontend.python import operators
from enzpy.compiler.frontend.python.attributes import get_attribute, set_attribute
from enzpy.compiler.frontend.python.desugaring import Enters, Matches
from enzpy.compiler.frontend.python.frames import Frame
from enzpy.compiler.frontend.python.indexing import dict_key, get_item, set_item
from enzpy.compiler.frontend.python.iteration import Stream, collect, fixed_items, for_each, unpack, zip_of_rows
from enzpy.compiler.frontend.python.patterns import Matcher
from enzpy.compiler.frontend.python.scopes import Definition, assigned, parameters
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_bool, boolean
from enzpy.compiler.frontend.values.objects import UNBOUND, Cell, Known, Object, is_dict
from enzpy.compiler.ir.nodes import Value
from enzpy.errors import CompileError

_UNSUPPORTED = {
    ast.Yield: ("the value of `yield`", "write `yield` as a statement of its own"),
    ast.YieldFrom: ("the value of `yield from`", "write `yield from` as a statement of its own"),
    ast.Set: ("a set", "use a tuple"),
    ast.SetComp: ("a set", "use a list"),
    ast.Try: ("`try`", "test for the bad case with `if`, or catch the exception outside the compiled function"),
    ast.ClassDef: ("a class definition", "define the class outside the function"),
}


def unsupported(node: ast.AST) -> CompileError:
    what, remedy = _UNSUPPORTED.get(
        type(node), (f"this syntax ({type(node).__name__})", "write it with plain statements")
    )
    return CompileError(f"{what} is not supported", remedy=remedy)


class Evaluator(Frame):
    def evaluate(self, node: ast.expr) -> Object:
        return self.at(node, getattr(self, f"_{type(node).__name__}", self._refuse))

    def _refuse(self, node: ast.AST) -> Object:
        raise unsupported(node)

    def condition(self, node: ast.expr) -> Value:
        """An expression of which only the truth matters, so that its parts need not have one type."""
        t, b = self.t, self.t.b
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return b.not_(self.condition(node.operand))
        if not isinstance(node, ast.BoolOp):
            return self.at(node, lambda _: operators.truth(t, self.evaluate(node)))
        total = self.condition(node.values[0])
        for operand in node.values[1:]:
            rest = partial(self._holds, operand)
            if isinstance(node.op, ast.And):
                total = b.and_(total, as_bool(t, branch(t, total, rest, lambda: False)))
            else:
                total = b.or_(total, as_bool(t, branch(t, total, lambda: True, rest)))
        return total

    def _holds(self, node: ast.expr) -> Object:
        return boolean(self.condition(node))

    def assign(self, target: ast.expr, value: Object) -> None:
        self.at(target, lambda _: self._assign(target, value))

    def _assign(self, target: ast.expr, value: Object) -> None:
        t = self.t
        if isinstance(target, ast.Name):
            self.write(target.id, value)
        elif isinstance(target, ast.Attribute):
            set_attribute(t, self.evaluate(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            set_item(t, self.evaluate(target.value), self.evaluate(target.slice), value)
        else:
            assert isinstance(target, ast.Tuple | ast.List)
            for part, item in zip(target.elts, self._unpacked(target.elts, value), strict=True):
                self.assign(part.value if isinstance(part, ast.Starred) else part, item)

    def _unpacked(self, targets: Sequence[ast.expr], value: Object) -> Sequence[Object]:
        star = next((k for k, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        if star is None:
            return unpack(self.t, value, len(targets))
        items = fixed_items(self.t, value, "unpacking with `*`")
        if len(items) < len(targets) - 1:
            return unpack(self.t, items, len(targets) - 1)
        end = len(items) - (len(targets) - star - 1)
        return [*items[:star], self.t.new_list(items[star:end]), *items[end:]]

    def nested_function(self, node: Definition) -> Object:
        a = node.args
        positional = [*a.posonlyargs, *a.args]
        given = [*zip(positional[len(positional) - len(a.defaults) :], a.defaults, strict=True)]
        given += [(arg, default) for arg, default in zip(a.kwonlyargs, a.kw_defaults, strict=True) if default]
        return self.define(node, {arg.arg: self.evaluate(default) for arg, default in given})

    def items(self, nodes: Sequence[ast.expr]) -> tuple[Object, ...]:
        found: list[Object] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                found += fixed_items(self.t, self.evaluate(node.value), "`*`")
            else:
                found.append(self.evaluate(node))
        return tuple(found)

    def entries(self, node: ast.expr) -> dict[Object, Object]:
        mapping = require(self.t, self.evaluate(node))
        if not is_dict(mapping):
            raise CompileError(f"`**` needs a dict, but this is {describe(mapping)}")
        entries = require(self.t, mapping.cell.value)
        return dict(zip(entries.keys, entries.values, strict=True))

    # One method for each kind of node.

    def _Constant(self, node: ast.Constant) -> Object:
        if isinstance(node.value, complex):
            raise CompileError("complex numbers are not supported", remedy="keep the real and imaginary parts apart")
        return node.value

    def _Name(self, node: ast.Name) -> Object:
        return self.read(node.id)

    def _NamedExpr(self, node: ast.NamedExpr) -> Object:
        value = self.evaluate(node.value)
        self.write(node.target.id, value)
        return value

    def _Tuple(self, node: ast.Tuple) -> Object:
        return self.items(node.elts)

    def _List(self, node: ast.List) -> Object:
        return self.t.new_list(self.items(node.elts))

    def _Dict(self, node: ast.Dict) -> Object:
        entries: dict[Object, Object] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            entries |= {dict_key(self.t, self.evaluate(key)): self.evaluate(value)} if key else self.entries(value)
        return self.t.new_dict(entries)

    def _Slice(self, node: ast.Slice) -> Object:
        return slice(*(bound and self.evaluate(bound) for bound in (node.lower, node.upper, node.step)))

    def _Attribute(self, node: ast.Attribute) -> Object:
        return get_attribute(self.t, self.evaluate(node.value), node.attr)

    def _Subscript(self, node: ast.Subscript) -> Object:
        return get_item(self.t, self.evaluate(node.value), self.evaluate(node.slice))

    def _BinOp(self, node: ast.BinOp) -> Object:
        return operators.binary(self.t, type(node.op), self.evaluate(node.left), self.evaluate(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Object:
        if isinstance(node.op, ast.Not):
            return boolean(self.condition(node))
        return operators.unary(self.t, type(node.op), self.evaluate(node.operand))

    def _BoolOp(self, node: ast.BoolOp) -> Object:
        def from_operand(k: int) -> Object:
            value = self.evaluate(node.values[k])
            if k == len(node.values) - 1:
                return value
            holds = operators.truth(self.t, value)
            if isinstance(node.op, ast.And):
                return branch(self.t, holds, lambda: from_operand(k + 1), lambda: value)
            return branch(self.t, holds, lambda: require(self.t, value), lambda: from_operand(k + 1))

        return from_operand(0)

    def _IfExp(self, node: ast.IfExp) -> Object:
        test = self.condition(node.test)
        return branch(self.t, test, lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse))

    def _Compare(self, node: ast.Compare) -> Object:
        def from_link(k: int, left: Object) -> Object:
            operand = node.comparators[k]
            searched = isinstance(operand, ast.Set) and isinstance(node.ops[k], ast.In | ast.NotIn)
            right = self.items(operand.elts) if isinstance(operand, ast.Set) and searched else self.evaluate(operand)
            result = self._compare(node.ops[k], left, right)
            if k == len(node.ops) - 1:
                return result
            return branch(self.t, operators.truth(self.t, result), lambda: from_link(k + 1, right), lambda: False)

        return from_link(0, self.evaluate(node.left))

    def _compare(self, op: ast.cmpop, left: Object, right: Object) -> Object:
        t = self.t
        if type(op) in operators.BINARY:
            return operators.binary(t, type(op), left, right)
        holds = (
            operators.identical(t, left, right)
            if isinstance(op, ast.Is | ast.IsNot)
            else operators.contains(t, right, left)
        )
        return boolean(t.b.not_(holds) if isinstance(op, ast.IsNot | ast.NotIn) else holds)

    def _Call(self, node: ast.Call) -> Object:
        function, kwargs = self.evaluate(node.func), dict[str, Object]()
        match node.args:
            case [ast.Starred(starred)] if function == Known("builtins.zip") and not node.keywords:
                return zip_of_rows(self.t, self.evaluate(starred))
        args = self.items(node.args)
        if isinstance(function, Known) and function.name == "builtins.super" and not args:
            args = (self.read("__class__"), self.read(parameters(self.function.tree()[0])[0]))
        for keyword in node.keywords:
            added = {keyword.arg: self.evaluate(keyword.value)} if keyword.arg else self.entries(keyword.value)
            if repeated := added.keys() & kwargs.keys():
                raise CompileError(f"the keyword `{repeated.pop()}` is given twice")
            kwargs |= added
        return self.t.call(function, *args, **kwargs)

    def _Matches(self, node: Matches) -> Object:
        matcher = Matcher(self.t, self.evaluate, [name.id for name in node.captures])
        fits = matcher.fits(node.pattern, self.evaluate(node.subject))

        def capture() -> None:
            for name, cell in matcher.captured.items():
                self.write(name, require(self.t, cell.value, name))

        when(self.t, fits, capture)
        return boolean(fits)

    def _Enters(self, node: Enters) -> None:
        manager = node.manager
        if not isinstance(manager, ast.Call) or self.evaluate(manager.func) != Known("numpy.errstate"):
            raise CompileError("`with` is supported only for `np.errstate`", remedy="put the `with` around the call")
        self.evaluate(manager)

    def _Lambda(self, node: ast.Lambda) -> Object:
        return self.nested_function(node)

    def _JoinedStr(self, node: ast.JoinedStr) -> Object:
        return operators.concatenate(map(self.evaluate, node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> Object:
        value, spec = self.evaluate(node.value), self.evaluate(node.format_spec) if node.format_spec else ""
        if not isinstance(spec, str):
            raise CompileError("a format must be known when compiling")
        return formatted(self.t, value, f"!{chr(node.conversion)}" if node.conversion >= 0 else "", spec)

    def _GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp) -> Object:
        return self._generator(node.generators, lambda inner: inner.evaluate(node.elt))

    def _ListComp(self, node: ast.ListComp) -> Object:
        return collect(self.t, self._GeneratorExp(node))

    def _DictComp(self, node: ast.DictComp) -> Object:
        result = self.t.new_dict({})
        pairs = self._generator(node.generators, lambda inner: (inner.evaluate(node.key), inner.evaluate(node.value)))
        for_each(self.t, pairs, lambda pair: set_item(self.t, result, *pair))
        return result

    def _generator(self, clauses: Sequence[ast.comprehension], element: Callable[[Evaluator], Object]) -> Stream:
        t, first = self.t, self.evaluate(clauses[0].iter)

        def run(frame: Evaluator, k: int, consume: Callable[[Object], object], until: Cell | None) -> None:
            if k == len(clauses):
                consume(element(frame))
                return

            def passing(inner: Evaluator, tests: Sequence[ast.expr]) -> None:
                if tests:
                    when(t, inner.condition(tests[0]), lambda: passing(inner, tests[1:]))
                else:
                    run(inner, k + 1, consume, until)

            def each(item: Object) -> None:
                inner = copy.copy(frame)
                inner.cells = ChainMap(own, frame.cells)
                inner.assign(clauses[k].target, item)
                passing(inner, clauses[k].ifs)

            own = {name: Cell(UNBOUND, _NEVER_CARRIED, name) for name in sorted(assigned([clauses[k].target]))}
            for_each(t, frame.evaluate(clauses[k].iter) if k else first, each, until)

        return Stream(t, run=lambda consume, until: run(self, 0, consume, until))


_NEVER_CARRIED = 2**62  # a comprehension's variable is set before each use, so no loop or branch need pass it on

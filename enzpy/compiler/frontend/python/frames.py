"""The variables of one call, and where in the source the tracer is."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import TypeVar

from enzpy.compiler.frontend.flow.control import require
from enzpy.compiler.frontend.python.scopes import Definition, variables
from enzpy.compiler.frontend.values import numba_types
from enzpy.compiler.frontend.values.objects import UNBOUND, Cell, Function, Object, Scalar
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.errors import CompileError, Span

N = TypeVar("N", ast.expr, ast.stmt)
R = TypeVar("R")
MOST_NODES = 300_000


def _is_folded(node: ast.AST) -> bool:
    """CPython works out `10**-3` before Numba sees it."""
    if isinstance(node, ast.BinOp):
        return _is_folded(node.left) and _is_folded(node.right)
    return _is_folded(node.operand) if isinstance(node, ast.UnaryOp) else isinstance(node, ast.Constant)


class Frame:
    def __init__(self, t: Tracer, function: Function, arguments: Mapping[str, Object]) -> None:
        self.t, self.function, self.caller = t, function, t.b.span
        tree, self.source = function.tree()
        self.variables = variables(tree)
        self.numba = None if function.home.step is None else t.numba  # the library is written for NumPy's types
        arguments = {name: self.declared(name, value) for name, value in arguments.items()}
        self.locals = {name: t.cell(arguments.get(name, UNBOUND), name) for name in self.variables.locals}
        self.cells = ChainMap(self.locals, dict(function.captured()))

    def span(self, node: ast.expr | ast.stmt) -> Span:
        home, line = self.function.home, node.lineno
        text = self.source.lines.get(line, "").rstrip("\r\n")
        start, end = node.col_offset, node.end_col_offset if node.end_lineno == line else None
        if not text.isascii():  # the offsets count bytes
            start, end = (len(text.encode()[:offset].decode(errors="ignore")) for offset in (start, end))
        anchor = None if home.step is None else (home.step, line - home.object.__code__.co_firstlineno)
        return Span(self.source.filename, line, start, end or len(text), text, self.function.name, self.caller, anchor)

    def at(self, node: N, action: Callable[[N], R]) -> R:
        """Run `action` on a node, which whatever it emits or raises then points to."""
        b = self.t.b
        outer, span = b.span, self.span(node)
        self.t.nodes += 1
        if self.t.nodes > MOST_NODES:
            raise CompileError(
                f"the function is too large: with its calls inlined, its loops over tuples unrolled and its other "
                f"loops read again until their types settle, it has more than {MOST_NODES} expressions",
                span,
                "keep the data in arrays, and loop over those with `range`; "
                "in deeply nested loops, start each variable with its final type, as `0.0` rather than `0`",
            )
        b.span, dialect = span, self.t.numba
        self.t.numba = None if self.numba and _is_folded(node) else self.numba
        try:
            return action(node)
        except CompileError as error:
            error._locate(span)
            raise
        finally:
            b.span, self.t.numba = outer, dialect

    def declared(self, name: str, value: Object) -> Object:
        return numba_types.declared(self.t, self.numba, self.function, name, value) if self.numba else value

    def cell(self, name: str) -> Cell:
        if name in self.cells and name not in self.variables.globals:
            return self.cells[name]
        return self.t.importer.global_cell(self.function.home, name)

    def read(self, name: str) -> Object:
        cell = self.cell(name)
        if cell.value is UNBOUND and cell.born < 0:
            raise CompileError(f"name `{name}` is not defined", remedy="define or import it before the call")
        return require(self.t, cell.value, name)

    def write(self, name: str, value: Object) -> None:
        value = self.declared(name, value)
        ir = value.ir if isinstance(value, Scalar) else value.pointer if isinstance(value, View) else None
        if ir is not None and ir.serial and ir.name is None:
            ir.name = name
        self.t.mutate(self.cell(name), value)

    def define(self, tree: Definition, defaults: Mapping[str, Object]) -> Function:
        """A nested function."""
        t, source = self.t, self.source
        captured = {name: self.cells[name] for name in sorted(variables(tree).free) if name in self.cells}
        cells = {name: t.cell(value) for name, value in defaults.items()}
        name = tree.name if isinstance(tree, ast.FunctionDef) else "<lambda>"
        # Its defaults are kept among its cells, under names that no variable has, so that they travel with it.
        captured |= {f"default {key}": cell for key, cell in cells.items()}
        born = max((0, *(cell.born for cell in captured.values())))  # it has no state but these
        return Function(lambda: (tree, source), name, self.function.home, lambda: captured, None, born)

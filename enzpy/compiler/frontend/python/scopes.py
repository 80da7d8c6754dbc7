"""What a function's syntax says about its variables: which are local, which are captured, and where each is live."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from enzpy.compiler.frontend.python.desugaring import desugared

Definition = ast.FunctionDef | ast.Lambda
Names = frozenset[str]
_NONE: Names = frozenset()


def parameters(tree: Definition) -> list[str]:
    a = tree.args
    return [arg.arg for arg in (*a.posonlyargs, *a.args, a.vararg, *a.kwonlyargs, a.kwarg) if arg]


def statements(tree: Definition) -> list[ast.stmt]:
    if isinstance(tree, ast.FunctionDef):
        return desugared(tree.body)
    return [ast.copy_location(ast.Return(tree.body), tree.body)]


def _own_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that belong to one scope. Nested functions are listed, but not entered."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, ast.FunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)


def assigned(nodes: Sequence[ast.AST]) -> Names:
    return frozenset().union(*map(_assigned_in, nodes))


@lru_cache(maxsize=1024)  # an inner loop is traced many times
def _assigned_in(tree: ast.AST) -> Names:
    names = set()
    for node in _own_nodes([tree]):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return frozenset(names)


def mentioned(*nodes: ast.AST | None) -> Names:
    found = [inner for node in nodes if node for inner in ast.walk(node)]
    declared = (name for inner in found if isinstance(inner, ast.Nonlocal) for name in inner.names)
    names = frozenset(inner.id for inner in found if isinstance(inner, ast.Name)).union(declared)
    return names | {"__class__"} if "super" in names else names


def _read(*nodes: ast.AST | None) -> Names:
    found = (inner for node in nodes if node for inner in ast.walk(node))
    return frozenset(
        inner.id for inner in found if isinstance(inner, ast.Name) and not isinstance(inner.ctx, ast.Store)
    )


def always_exits(body: Sequence[ast.stmt]) -> bool:
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return always_exits(last.body) and always_exits(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


def returns(body: Sequence[ast.stmt]) -> bool:
    """Whether the function may end within it, as a generator does when no more items are wanted."""
    return any(isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) for node in _own_nodes(body))


def breaks(body: Sequence[ast.stmt]) -> bool:
    """Whether the body of a loop has a `break` of its own."""
    for stmt in body:
        nested = stmt.body if isinstance(stmt, ast.If) else []
        if isinstance(stmt, ast.Break) or breaks([*nested, *getattr(stmt, "orelse", ())]):
            return True
    return False


class _Exits(NamedTuple):
    after_break: Names = _NONE
    after_continue: Names = _NONE


class Variables:
    def __init__(self, tree: Definition) -> None:
        self.body = statements(tree)
        nodes = list(_own_nodes(self.body))
        self.is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)
        self.globals = frozenset(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
        outer = self.globals.union(*(node.names for node in nodes if isinstance(node, ast.Nonlocal)))
        self.locals = sorted(assigned(self.body).union(parameters(tree)) - outer)
        self.free = mentioned(*self.body).difference(self.locals, self.globals)
        nested = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda | ast.GeneratorExp)]
        # `super()` reads the first parameter without naming it.
        self.captured = mentioned(*nested).union(parameters(tree)[:1] if "super" in self.free else ())
        self.live_after: dict[ast.stmt, Names] = {}
        self.live_at_head: dict[ast.stmt, Names] = {}  # for a loop: between two iterations, or after the last
        self._exposed: dict[ast.stmt, Names] = {}
        self._block(self.body, _NONE, _Exits())

    def _block(self, body: Sequence[ast.stmt], live: Names, exits: _Exits) -> Names:
        for stmt in reversed(body):
            self.live_after[stmt] = live
            live = self._before(stmt, live, exits)
        return live

    def _before(self, stmt: ast.stmt, live: Names, exits: _Exits) -> Names:
        match stmt:
            case ast.If():
                return _read(stmt.test) | self._block(stmt.body, live, exits) | self._block(stmt.orelse, live, exits)
            case ast.For() | ast.While():
                return self._loop(stmt, live, exits)
            case ast.Break() | ast.Continue():
                return exits.after_break if isinstance(stmt, ast.Break) else exits.after_continue
            case ast.Return() | ast.Raise():
                return _read(stmt)
            case ast.Assign() | ast.AnnAssign() if stmt.value:
                return (live - assigned(stmt.targets if isinstance(stmt, ast.Assign) else [stmt.target])) | _read(stmt)
            case ast.FunctionDef():
                return (live - {stmt.name}) | _read(stmt)
        return live | mentioned(stmt)

    def _loop(self, stmt: ast.For | ast.While, live: Names, exits: _Exits) -> Names:
        is_for = isinstance(stmt, ast.For)
        header = stmt.target if isinstance(stmt, ast.For) else stmt.test
        if stmt not in self._exposed:
            exposed = self._block(stmt.body, _NONE, _Exits())
            self._exposed[stmt] = (exposed - assigned([header]) if is_for else exposed) | _read(header)
        head = self._exposed[stmt] | self._block(stmt.orelse, live, exits) | live
        self.live_at_head[stmt] = head
        self._block(stmt.body, head, _Exits(live, head))
        return head | _read(stmt.iter) if isinstance(stmt, ast.For) else head


@lru_cache(maxsize=4096)
def variables(tree: Definition) -> Variables:
    return Variables(tree)

"""Which attributes of an instance its constructor may compute from which others: a flow-insensitive taint analysis.

    def __post_init__(self):
        square = self.sigma**2
        self.variance, self.work = square, np.zeros(len(self.w))      variance <- sigma, and work <- nothing

Shapes, comparisons and integers have no derivative, so nothing flows through them.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

Definition = ast.FunctionDef | ast.Lambda
Node = tuple[str, ...]  # (attribute,), or (method, variable)
EVERYTHING = "*"

_CONSTRUCTORS = ("__init__", "__post_init__", "__attrs_post_init__", "__setattr__")
_COPIES = ("float", "array", "asarray", "ascontiguousarray", "copy")
_MODULES = ("np", "numpy")
_FLAT_ATTRIBUTES = frozenset(("shape", "size", "ndim", "dtype", "itemsize", "nbytes"))
_FLAT_FUNCTIONS = _FLAT_ATTRIBUTES | {
    *("len", "int", "bool", "str", "type", "isinstance", "range", "stop_gradient"),
    *("zeros_like", "ones_like", "empty_like", "floor", "ceil", "round", "sign", "argsort", "argmax", "argmin"),
}


class Dependencies:
    def __init__(
        self, definitions: Callable[[str], Sequence[Definition]], starts: Sequence[str] = _CONSTRUCTORS
    ) -> None:
        """`definitions` gives those of a method or a property, in the class and its bases. `starts` are run."""
        self.assigned: set[Node] = set()  # given something other than None
        self._definitions, self._methods = definitions, dict[str, Sequence[Definition]]()
        self._edges: dict[Node, set[Node]] = defaultdict(set)
        for name in starts:
            self.method(name)

    def behind(self, attribute: str) -> set[str]:
        """The attributes that it may be computed from. EVERYTHING stands for the whole instance."""
        pending: list[Node] = [(attribute,)] if (attribute,) in self.assigned else [(attribute,), (EVERYTHING,)]
        seen: set[Node] = set()
        while pending:
            fresh = self._edges.get(pending.pop(), set()) - seen
            seen |= fresh
            pending += fresh
        return {node[0] for node in seen if len(node) == 1}

    def method(self, name: str) -> Sequence[Definition]:
        if name not in self._methods:
            self._methods[name] = self._definitions(name)
            for definition in self._methods[name]:
                _Method(self, name, definition).scan()
        return self._methods[name]

    def link(self, target: Node, sources: set[Node]) -> None:
        self._edges[target] |= sources


def _parameters(definition: Definition) -> list[str]:
    return [node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)]


def _stored_in(node: Node) -> Node:
    """Stands for what is written into it in place, which its aliases then hold too."""
    return (*node, "[:]")


def _called(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", getattr(call.func, "id", None))


class _Method:
    def __init__(self, graph: Dependencies, name: str, definition: Definition) -> None:
        self.graph, self.name, self.definition = graph, name, definition
        self.receiver = next(iter(_parameters(definition)), None)

    def is_self(self, node: ast.AST) -> bool:
        is_super = isinstance(node, ast.Call) and _called(node) == "super"
        return is_super or (isinstance(node, ast.Name) and node.id == self.receiver)

    def scan(self) -> None:
        if isinstance(self.definition, ast.Lambda):
            self.graph.link((self.name, "return"), self.sources(self.definition.body))
        for node in ast.walk(self.definition):
            match node:
                case ast.Assign():
                    for target in node.targets:
                        self.assign(target, node.value)
                case ast.AugAssign():
                    self.change(node.target, self.sources(node.value))
                case ast.AnnAssign(value=ast.expr() as value) | ast.NamedExpr(value=value):
                    self.assign(node.target, value)
                case ast.For() | ast.comprehension():
                    self.assign(node.target, node.iter)
                case ast.Return(value=ast.expr() as value) | ast.Yield(value=ast.expr() as value):
                    self.graph.link((self.name, "return"), self.sources(value))
                case ast.FunctionDef() if node is not self.definition:
                    self.graph.link((self.name, node.name), self.sources(node))
                case ast.Expr(value=ast.Call() as call):
                    self.call_for_effects(call)
                case ast.Call():
                    self.call(node)

    def sources(self, node: ast.AST) -> set[Node]:
        match node:
            case ast.Attribute() if self.is_self(node.value) and node.attr != "__dict__":
                return {(node.attr, "return") if self.graph.method(node.attr) else (node.attr,)}
            case ast.Attribute() if node.attr in _FLAT_ATTRIBUTES:
                return set()
            case ast.Name():
                return {(EVERYTHING,) if self.is_self(node) else (self.name, node.id)}
            case ast.Compare() | ast.BinOp(op=ast.FloorDiv()):
                return set()
            case ast.Call() if _called(node) in _FLAT_FUNCTIONS:
                return set()
        return set().union(*map(self.sources, ast.iter_child_nodes(node)))

    def roots(self, node: ast.AST) -> Iterator[Node]:
        """The attribute or variable that the node is, or is a part of."""
        if isinstance(node, ast.Attribute) and self.is_self(node.value):
            yield (EVERYTHING,) if node.attr == "__dict__" else (node.attr,)
        elif isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
            yield from self.roots(node.value)
        elif isinstance(node, ast.Name):
            yield (EVERYTHING,) if self.is_self(node) else (self.name, node.id)

    def assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            paired = isinstance(value, ast.Tuple | ast.List) and len(value.elts) == len(target.elts)
            for k, item in enumerate(target.elts):
                self.assign(item, value.elts[k] if paired else value)  # type: ignore[attr-defined]
            return
        is_attribute = isinstance(target, ast.Attribute) and self.is_self(target.value)
        if not (is_attribute or isinstance(target, ast.Name)):
            self.change(target, self.sources(value))
            return
        (root,) = self.roots(target)
        if not (isinstance(value, ast.Constant) and value.value is None):
            self.graph.assigned.add(root)
        self.graph.link(root, self.sources(value))
        self.change(value, {_stored_in(root)})
        given = value.args[0] if isinstance(value, ast.Call) and value.args and _called(value) in _COPIES else value
        if is_attribute and isinstance(given, ast.Name):
            self.graph.link((self.name, given.id), {root})  # after `self.x = x` the two are one

    def change(self, node: ast.AST, sources: set[Node]) -> None:
        for root in self.roots(node):
            self.graph.link(root, sources)
            self.graph.link(_stored_in(root), sources)

    def given(self, call: ast.Call) -> set[Node]:
        return set().union(*map(self.sources, (*call.args, *call.keywords)))

    def call(self, call: ast.Call) -> None:
        for keyword in call.keywords:
            if keyword.arg == "out":
                self.change(keyword.value, self.given(call))
        if isinstance(call.func, ast.Attribute) and self.is_self(call.func.value):
            for definition in self.graph.method(call.func.attr):
                for parameter in _parameters(definition):
                    self.graph.link((call.func.attr, parameter), self.given(call))
                    for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
                        self.change(argument, {_stored_in((call.func.attr, parameter))})

    def call_for_effects(self, call: ast.Call) -> None:
        """It may change its receiver or its arguments."""
        match call.args:
            case [*owner, ast.Constant(value=str(name)), value] if _called(call) in ("setattr", "__setattr__"):
                holder = owner[0] if owner else getattr(call.func, "value", call.func)
                self.assign(ast.Attribute(holder, name), value)
            case _ if isinstance(call.func, ast.Attribute) and self.is_self(call.func.value):
                pass
            case _ if _called(call) not in (*_CONSTRUCTORS[:-1], "print"):
                for changed in call.args:
                    self.change(changed, self.given(call))
                if isinstance(call.func, ast.Attribute) and getattr(call.func.value, "id", None) not in _MODULES:
                    self.change(call.func.value, self.given(call))

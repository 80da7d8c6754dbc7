"""Which attributes of an instance its constructor may compute from which others: a flow-insensitive taint analysis.

    def __post_init__(self):
        square = self.sigma**2
        self.variance, self.work = square, np.zeros(len(self.w))      variance <- sigma, and work <- nothing

Shapes, comparisons and integers have no derivative, so nothing flows through them.
"""

from __future__ import annotations

import ast
import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import permutations
from types import FunctionType

Definition = ast.FunctionDef | ast.Lambda
Node = tuple[str, ...]  # (attribute,), or (method, variable)
EVERYTHING = "*"

_CONSTRUCTORS = ("__init__", "__post_init__", "__attrs_post_init__", "__setattr__")
_COPIES = ("float", "array", "asarray", "ascontiguousarray", "copy", "atleast_1d", "atleast_2d")
_VIEWS = (
    *("asarray", "reshape", "ravel", "view", "transpose", "swapaxes", "moveaxis", "squeeze", "flip", "split"),
    *("zip", "enumerate", "reversed", "values", "items", "get", "setdefault", "vars"),
)
_REPORTS = ("print", "warn", "debug", "info", "warning")
_UNFOLLOWED = (ast.Return, ast.Import, ast.ImportFrom, ast.ClassDef, ast.Global, ast.Match, ast.Try, ast.With)
_MODULES = ("np", "numpy")
_FLAT_ATTRIBUTES = frozenset(("shape", "size", "ndim", "dtype", "itemsize", "nbytes"))
_FLAT_FUNCTIONS = _FLAT_ATTRIBUTES | {
    *("len", "int", "bool", "str", "type", "isinstance", "range", "stop_gradient"),
    *("zeros_like", "ones_like", "empty_like", "floor", "ceil", "round", "sign", "argsort", "argmax", "argmin"),
}


Definitions = Callable[[str], Sequence[Definition]]


class Dependencies:
    def __init__(self, definitions: Definitions, starts: Sequence[str] = _CONSTRUCTORS) -> None:
        """`definitions` gives those of a method or a property, in the class and its bases. `starts` are run."""
        self.assigned: set[Node] = set()  # given something other than None
        self.changed: set[Node] = set()  # assigned, or written in place
        self._definitions, self._methods = definitions, dict[str, Sequence[Definition]]()
        self._edges: dict[Node, set[Node]] = defaultdict(set)
        for name in starts:
            self.method(name)

    def behind(self, attribute: str, cls: type = object) -> set[str]:
        """The attributes that it may be computed from. EVERYTHING stands for the whole instance."""
        pending: list[Node] = [(attribute,)]
        if (attribute,) not in self.assigned or ((EVERYTHING,) in self.changed and _helper_names(cls, attribute)):
            pending.append((EVERYTHING,))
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
        self.changed.add(target)


def setters(
    cls: type, definitions: Definitions, attribute: str, sources: Collection[str]
) -> Iterator[Sequence[Definition]]:
    """The methods that set it from one of the sources, and not from what it was: a `prepare`, but not a `step`."""
    for name in methods_naming(cls, attribute):
        graph = Dependencies(definitions, [name])
        if name not in _CONSTRUCTORS and (attribute,) in graph.changed:
            behind = graph.behind(attribute)
            if attribute not in behind and not behind.isdisjoint(sources):
                yield graph.method(name)


def _methods(cls: type) -> list[tuple[str, FunctionType]]:
    return [(name, f) for base in cls.__mro__ for name, f in vars(base).items() if isinstance(f, FunctionType)]


def methods_naming(cls: type, attribute: str) -> list[str]:
    return [name for name, f in _methods(cls) if attribute in f.__code__.co_names]


def _helper_names(cls: type, attribute: str) -> bool:
    """Whether a function that a method calls, and may give the instance, names it."""
    called = (f.__globals__.get(name) for _, f in _methods(cls) for name in f.__code__.co_names)
    return any(isinstance(f, FunctionType) and attribute in f.__code__.co_names for f in called)


def sliced(definition: Definition, wanted: Collection[str], is_settled: Callable[[str], bool]) -> Definition:
    """The method without the statements that the wanted attributes do not need. A settled one has its value already."""
    if isinstance(definition, ast.Lambda):
        return definition
    effects = {stmt: _Method(Dependencies(lambda _: (), ()), "", definition).effects(stmt) for stmt in definition.body}
    needed: set[Node] = {(EVERYTHING,), *((name,) for name in wanted)}
    kept: set[ast.stmt] = set()
    while fresh := [stmt for stmt, (_, changed) in effects.items() if stmt not in kept and changed & needed]:
        kept.update(fresh)
        for named, changed in map(effects.__getitem__, fresh):
            needed |= changed | {node for node in named if len(node) > 1 or not is_settled(*node)}
    part = copy.copy(definition)
    part.body = [stmt for stmt in definition.body if stmt in kept] or [ast.copy_location(ast.Pass(), definition)]
    if needed.isdisjoint(("", name) for name in _parameters(definition)[1:]):  # such as those of an `InitVar`
        part.args = ast.arguments([], [*definition.args.posonlyargs, *definition.args.args][:1], None, [], [], None, [])
    return part if definition.args.args else definition


def _parameters(definition: Definition) -> list[str]:
    return [node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)]


def _stored_in(node: Node) -> Node:
    """Stands for what is written into it in place, which its aliases then hold too."""
    return (*node, "[:]")


def _called(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", getattr(call.func, "id", None))


def _copied(value: ast.expr) -> ast.expr:
    """What it is a copy or a conversion of; else itself."""
    match value:
        case ast.Call(func=ast.Attribute(value=ast.Attribute() | ast.Call() as x, attr="copy" | "astype")):
            return _copied(x)
        case ast.Call(args=[x, *_]) if _called(value) in _COPIES:
            return _copied(x)
    return value


def _sets_attribute(node: ast.AST) -> bool:
    match node:
        case ast.Call(args=[_, ast.Constant(), _]):
            return _called(node) in ("setattr", "__setattr__")
    return False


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
        self.scan_part(self.definition)

    def effects(self, stmt: ast.stmt) -> tuple[set[Node], set[Node]]:
        """What it names, and what it may change. EVERYTHING is among the latter if that cannot be told."""
        self.scan_part(stmt)
        nodes, changed = list(ast.walk(stmt)), self.graph.changed
        attributes = [node for node in nodes if isinstance(node, ast.Attribute) and self.is_self(node.value)]
        variables = [node for node in nodes if isinstance(node, ast.Name) and not self.is_self(node)]
        changed.update((self.name, node.id) for node in variables if not isinstance(node.ctx, ast.Load))
        calls_method = any(isinstance(node, ast.Call) and node.func in attributes for node in nodes)
        escapes = sum(map(self.is_self, nodes)) > len(attributes) + sum(map(_sets_attribute, nodes))
        if calls_method or escapes or any(isinstance(node, _UNFOLLOWED) for node in nodes):
            changed.add((EVERYTHING,))
        return {*((node.attr,) for node in attributes), *((self.name, node.id) for node in variables)}, changed

    def scan_part(self, part: ast.AST) -> None:
        for node in ast.walk(part):
            match node:
                case ast.Assign():
                    for target in node.targets:
                        self.assign(target, node.value)
                    for target, other in permutations(node.targets, 2):  # they are one object
                        for root in self.roots(other):
                            self.change(target, {_stored_in(root)})
                case ast.AugAssign():
                    self.change(node.target, self.sources(node))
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
        elif isinstance(node, ast.Tuple | ast.List | ast.IfExp):
            for part in (node.body, node.orelse) if isinstance(node, ast.IfExp) else node.elts:
                yield from self.roots(part)
        elif isinstance(node, ast.Call) and _called(node) in _VIEWS:
            owner = getattr(node.func, "value", None)
            for part in node.args if owner is None or getattr(owner, "id", None) in _MODULES else [owner]:
                yield from self.roots(part)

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
        given = _copied(value)
        if is_attribute and isinstance(given, ast.Attribute) and self.is_self(given.value) and (given.attr,) == root:
            return  # as in `self.w = np.array(self.w)`
        if not (isinstance(value, ast.Constant) and value.value is None):
            self.graph.assigned.add(root)
        self.graph.link(root, self.sources(value))
        for setter in self.graph.method(root[0]) if is_attribute else ():  # of a property
            for parameter in _parameters(setter)[1:]:
                self.graph.link((root[0], parameter), self.sources(value))
        self.change(value, {_stored_in(root)})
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
            case _ if _called(call) not in (*_CONSTRUCTORS[:-1], *_REPORTS):
                for changed in call.args:
                    self.change(changed, self.given(call))
                if isinstance(call.func, ast.Attribute) and getattr(call.func.value, "id", None) not in _MODULES:
                    self.change(call.func.value, self.given(call))

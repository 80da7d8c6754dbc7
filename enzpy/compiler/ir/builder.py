"""Builds IR. Pure ops are simplified, shared and hoisted out of loops as they are made."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import Enum, auto

from enzpy.compiler.ir import fold, ops, size
from enzpy.compiler.ir.attributes import CONTRACT, NONE, ZEROED, Attributes, Failure
from enzpy.compiler.ir.facts import Facts
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import ONE, TRUE, ZERO, Access, Block, Const, Extent, Op, Stmt, Value, const
from enzpy.compiler.ir.types import BOOL, INT, INT_MAX, INT_MIN, NARROW_RANGES, Type, pointer
from enzpy.errors import Span

Operand = Value | int | float


class Kind(Enum):
    BRANCH = auto()
    LOOP = auto()
    SEALED = auto()  # nothing is hoisted out of it


class Scope:
    """A block that is still being built."""

    def __init__(self, parent: Scope | None, kind: Kind, params: Sequence[Value]) -> None:
        self.parent, self.kind, self.params = parent, kind, list(params)
        self.depth: int = parent.depth + 1 if parent else 0
        self.stmts: list[Stmt] = []
        self.active = parent is None

    def block(self, results: Sequence[Value] = ()) -> Block:
        return Block(self.params, self.stmts, results)


class Builder:
    def __init__(self, params: Sequence[Value] = ()) -> None:
        self.root = self.scope = Scope(None, Kind.SEALED, params)
        self.facts = Facts()
        self.span: Span | None = None
        self.contracts = False
        self._homes: dict[Value, Scope] = {}
        self._shared: dict[Hashable, Value] = {}

    # Scopes.

    def home(self, value: Value) -> Scope:
        return self._homes.get(value, self.root)

    def open(self, kind: Kind, params: Sequence[Value] = ()) -> Scope:
        scope = Scope(self.scope, kind, params)
        self._homes.update(dict.fromkeys(params, scope))
        return scope

    def open_arm(self, condition: Value, truth: bool) -> Scope:
        scope = self.open(Kind.BRANCH)
        self.facts.assume(condition, truth, scope)
        return scope

    def open_loop(self, count: Value, carried: Sequence[Value], name: str | None = None) -> Scope:
        counter = Value(INT, name, 0, max(count.high - 1, 0))
        scope = self.open(Kind.LOOP, (counter, *carried))
        self.facts.assume_nonnegative(linear(count) - linear(counter) - 1, scope)
        self.facts.assume_nonnegative(linear(count) - 1, scope)
        return scope

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        """Build in a child of the current scope. It may be entered again later."""
        outer, self.scope, scope.active = self.scope, scope, True
        try:
            yield scope
        finally:
            self.scope, scope.active = outer, False

    @contextmanager
    def outside(self, scope: Scope) -> Iterator[None]:
        """Build in an enclosing scope, ahead of the statement that is being built there."""
        inner, left = self.scope, []
        while self.scope is not scope:
            assert self.scope.parent is not None
            left.append(self.scope)
            self.scope.active, self.scope = False, self.scope.parent
        try:
            yield
        finally:
            self.scope = inner
            for reentered in left:
                reentered.active = True

    @contextmanager
    def contracting(self, allowed: bool = True) -> Iterator[None]:
        """Let the float sums built here fuse with products, and so round differently."""
        outer, self.contracts = self.contracts, allowed
        try:
            yield
        finally:
            self.contracts = outer

    def add_stmt(
        self,
        op: Op,
        args: Sequence[Value],
        results: Sequence[Value] = (),
        blocks: Sequence[Block] = (),
        attrs: Attributes = NONE,
    ) -> tuple[Value, ...]:
        stmt = Stmt(op, tuple(args), tuple(results), tuple(blocks), attrs, self.span)
        self.scope.stmts.append(stmt)
        for result in results:
            self._homes[result] = self.scope
        return stmt.results

    # Pure ops.

    def again(self, value: Value, given: Callable[[Value], Value | None]) -> Value | None:
        """Compute it anew from what `given` puts in place of its inputs. None if an impure one is given nothing."""
        made: dict[Value, Value | None] = {}

        def visit(x: Value) -> Value | None:
            if x not in made:
                made[x] = given(x)
                if made[x] is None and x.source and all(args := [visit(arg) for arg in x.source.args]):
                    made[x] = self.emit(x.source.op, *filter(None, args), type_=x.type)
            return made[x]

        return visit(value)

    def emit(self, op: Op, *operands: Operand, type_: Type | None = None) -> Value:
        args = _coerce(op, operands)
        # The first of two floats has the derivative if either is NaN, and must be the same one in every mode.
        ordered = op in (ops.MIN, ops.MAX) and args[0].type.is_float
        if op.commutative and (not args[0].serial or (0 < args[1].serial < args[0].serial and not ordered)):
            args = (args[1], args[0])
        if type_ is None:
            type_ = fold.result_type(op, args)
        if (simpler := fold.simplify(self, op, args, type_)) is not None:
            return simpler
        form = fold.linear_result(op, args) if type_ is INT else None
        if form is not None:
            if not form.terms:
                return const(INT, form.constant)
            if not form.constant and list(form.terms.values()) == [1]:
                return form.newest
        attrs = CONTRACT if self.contracts and type_.is_float and op in (ops.ADD, ops.SUB) else NONE
        key = (op, args, type_, attrs is CONTRACT) if form is None else form.key
        result = self._shared.get(key)
        if result is None or not self._homes[result].active:
            result = self._shared[key] = self._place(op, args, type_, attrs, form)
        return self.decide(result) if type_ is BOOL else result

    def _place(self, op: Op, args: tuple[Value, ...], type_: Type, attrs: Attributes, form: Linear | None) -> Value:
        result = Value(type_)
        fold.bound(result, op, args, form)
        home = self.landing(args)
        result.source = Stmt(op, args, (result,), (), attrs, self.span)
        home.stmts.append(result.source)
        self._homes[result] = home
        if len(self._homes) > size.MOST_VALUES:
            raise size.TooLarge((value.source.span, 1) for value in self._homes if value.source)
        return result

    def landing(self, args: Sequence[Value]) -> Scope:
        """Where a pure op on these goes: ahead of every loop that they do not change in."""
        home = scope = self.scope
        needed, homes, root = 0, self._homes, self.root
        for arg in args:
            if (depth := homes.get(arg, root).depth) > needed:
                needed = depth
        while scope.depth > needed and scope.kind is not Kind.SEALED:
            assert scope.parent is not None
            if scope.kind is Kind.LOOP:
                home = scope.parent
            scope = scope.parent
        return home

    def hoisted(self, args: Sequence[Value]) -> AbstractContextManager[None]:
        """Build where a pure op on these lands, with only the facts that hold there."""
        return self.outside(self.landing(args))

    def decide(self, condition: Value) -> Value:
        """The condition, or a literal if the enclosing branches and earlier checks settle it."""
        truth = self.facts.truth(condition)
        return condition if truth is None else const(BOOL, truth)

    def add(self, x: Operand, y: Operand) -> Value:
        return self.emit(ops.ADD, x, y)

    def sub(self, x: Operand, y: Operand) -> Value:
        return self.emit(ops.SUB, x, y)

    def mul(self, x: Operand, y: Operand) -> Value:
        return self.emit(ops.MUL, x, y)

    def min(self, x: Operand, y: Operand) -> Value:
        return self.emit(ops.MIN, x, y)

    def max(self, x: Operand, y: Operand) -> Value:
        return self.emit(ops.MAX, x, y)

    def lt(self, x: Operand, y: Operand) -> Value:
        return self.emit(ops.LT, x, y)

    def le(self, x: Operand, y: Operand) -> Value:
        return self.emit(ops.LE, x, y)

    def eq(self, x: Operand, y: Operand) -> Value:
        return self.emit(ops.EQ, x, y)

    def ne(self, x: Operand, y: Operand) -> Value:
        return self.emit(ops.NE, x, y)

    def not_(self, x: Value) -> Value:
        return self.emit(ops.NOT, x)

    def and_(self, x: Value, y: Value) -> Value:
        return self.emit(ops.AND, x, y)

    def or_(self, x: Value, y: Value) -> Value:
        return self.emit(ops.OR, x, y)

    def select(self, condition: Value, x: Operand, y: Operand) -> Value:
        return self.emit(ops.SELECT, condition, x, y)

    def cast(self, x: Value, type_: Type) -> Value:
        return self.emit(ops.CAST, x, type_=type_)

    def offset(self, base: Value, elements: Operand) -> Value:
        return self.emit(ops.OFFSET, base, elements if isinstance(elements, Value) else const(INT, elements))

    def product(self, factors: Sequence[Value]) -> Value:
        total: Value = ONE
        for factor in factors:
            total = self.mul(total, factor)
        return total

    def dot(self, xs: Sequence[Value], ys: Sequence[Value]) -> Value:
        total: Value = ZERO
        for x, y in zip(xs, ys, strict=True):
            total = self.add(total, self.mul(x, y))
        return total

    def evaluate(self, form: Linear) -> Value:
        total: Value = const(INT, form.constant)
        for atom in sorted(form.terms, key=lambda atom: atom.serial):
            total = self.add(total, self.mul(atom, form.terms[atom]))
        return total

    def dense_strides(self, shape: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(self.product(shape[axis + 1 :]) for axis in range(len(shape)))

    def layout(self, extent: Extent, get: Callable[[Value], Value]) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
        """The shape and the strides, with each value as `get` has it."""
        shape = tuple(map(get, extent.shape))
        return shape, self.dense_strides(shape) if extent.strides is None else tuple(map(get, extent.strides))

    def reach(self, shape: Sequence[Value], strides: Sequence[Value]) -> tuple[Value, Value]:
        """The lowest offset that an array touches, and how many elements lie from there to the highest."""
        if tuple(strides) == self.dense_strides(shape):
            return ZERO, self.product(shape)
        lowest: Value = ZERO
        elements: Value = ONE
        for extent, stride in zip(shape, strides, strict=True):
            step = self.mul(self.max(self.sub(extent, 1), 0), stride)
            lowest = self.add(lowest, self.min(step, 0))
            elements = self.add(elements, self.sub(self.max(step, 0), self.min(step, 0)))
        return lowest, self.select(self.eq(self.product(shape), 0), 0, elements)

    # Memory and checks.

    def alloc(self, element: Type, elements: Value, zeroed: bool = False, name: str | None = None) -> Value:
        attrs = ZEROED if zeroed else NONE
        return self.add_stmt(ops.ALLOC, (elements,), (Value(pointer(element), name),), attrs=attrs)[0]

    def zeros_like(self, element: Type, shape: Sequence[Value], strides: Sequence[Value]) -> Value:
        """Zeroed memory that can be indexed with the given strides."""
        lowest, elements = self.reach(shape, strides)
        return self.offset(self.alloc(element, elements, zeroed=True), self.emit(ops.NEG, lowest))

    def load(self, access: Access) -> Value:
        element = access.pointer.type.pointee
        result = Value(element.loaded, None, *NARROW_RANGES.get(element, (INT_MIN, INT_MAX)))
        return self.add_stmt(ops.LOAD, access.args, (result,))[0]

    def store(self, access: Access, value: Value) -> None:
        self.add_stmt(ops.STORE, (*access.args, value))

    def accumulate(self, access: Access, value: Value) -> None:
        self.add_stmt(ops.ACCUMULATE, (*access.args, value))

    def check(self, condition: Value, failure: Failure, *details: Value) -> None:
        condition = self.decide(condition)
        if condition is not TRUE:
            self.add_stmt(ops.CHECK, (condition, *details), attrs=failure)
            if not isinstance(condition, Const):
                self.facts.assume(condition, True, self.scope)

    # Control flow.

    def loop(
        self,
        count: Value,
        initial: Sequence[Value],
        body: Callable[[Value, Sequence[Value]], Sequence[Value] | None],
        op: Op = ops.FOR,
        attrs: Attributes = NONE,
    ) -> tuple[Value, ...]:
        span, scope = self.span, self.open_loop(count, [Value(value.type, value.name) for value in initial])
        with self.inside(scope):
            yielded = body(scope.params[0], scope.params[1:]) or ()
        self.span = span
        results = [Value(value.type, value.name) for value in initial]
        return self.add_stmt(op, (count, *initial), results, (scope.block(yielded),), attrs)

    def nest(self, shape: Sequence[Value], body: Callable[[tuple[Value, ...]], object]) -> None:
        """A loop over each axis of `shape`, whose iterations are independent."""

        def descend(index: tuple[Value, ...]) -> None:
            if len(index) == len(shape):
                body(index)
            else:
                self.loop(shape[len(index)], (), lambda counter, _: descend((*index, counter)))

        descend(())

    def branch(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value] | None] = tuple,
        attrs: Attributes = NONE,
    ) -> tuple[Value, ...]:
        condition = self.decide(condition)
        if isinstance(condition, Const):
            return tuple((then if condition.value else otherwise)() or ())
        blocks = []
        for truth, arm in ((True, then), (False, otherwise)):
            with self.inside(self.open_arm(condition, truth)) as scope:
                blocks.append(scope.block(arm() or ()))
        return self.join(condition, blocks[0], blocks[1], attrs)

    def join(self, condition: Value, then: Block, otherwise: Block, attrs: Attributes = NONE) -> tuple[Value, ...]:
        """Finish an `if`. A choice between values from outside it becomes a `select`."""
        inner = {*then.defined(), *otherwise.defined()}
        pairs = list(zip(then.results, otherwise.results, strict=True))
        merged = {
            (x, y): Value(x.type, x.name or y.name, min(x.low, y.low), max(x.high, y.high))
            for x, y in pairs
            if x in inner or y in inner
        }
        if then.stmts or otherwise.stmts:
            blocks = [Block((), arm.stmts, [pair[k] for pair in merged]) for k, arm in enumerate((then, otherwise))]
            self.add_stmt(ops.IF, (condition,), list(merged.values()), blocks, attrs)
        return tuple(merged.get(pair) or self.select(condition, *pair) for pair in pairs)


def _coerce(op: Op, operands: Sequence[Operand]) -> tuple[Value, ...]:
    """Give each Python number the type of the values beside it."""
    for operand in operands:
        if not isinstance(operand, Value):
            break
    else:
        return tuple(operands)  # type: ignore[arg-type]
    type_ = next((x.type for x in operands[op is ops.SELECT :] if isinstance(x, Value)), INT)
    return tuple(x if isinstance(x, Value) else fold.typed_literal(type_, x) for x in operands)

"""Calls of functions that have rules, are inactive, or are external."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from enzpy.compiler.frontend.boundary.export import Exporter
from enzpy.compiler.frontend.derivatives.copies import stopped
from enzpy.compiler.frontend.derivatives.transposed_rules import can_transpose, transpose
from enzpy.compiler.frontend.flow.control import Merge, branch, require, trace_path, when
from enzpy.compiler.frontend.flow.layouts import JoinPoint, same
from enzpy.compiler.frontend.flow.trees import has_derivative, is_float, leaves, like, map_leaves, moved
from enzpy.compiler.frontend.python.iteration import Stream, collect
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.logs import logs_around, logs_around_rule
from enzpy.compiler.frontend.values.numbers import as_bool, as_ir, convert, number, type_of
from enzpy.compiler.frontend.values.objects import (
    DEAD,
    Cell,
    Entity,
    Entries,
    Foreign,
    Known,
    Maybe,
    Object,
    is_list,
    is_number,
    storage,
)
from enzpy.compiler.frontend.values.orders import like_copy, spread, with_gaps
from enzpy.compiler.frontend.values.runtime_lists import Series
from enzpy.compiler.frontend.values.tracer import Tracer, Unreachable
from enzpy.compiler.frontend.values.views import View, require_same_shape
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callback, Rule
from enzpy.compiler.ir.builder import Builder, Kind
from enzpy.compiler.ir.nodes import FALSE, TRUE, Block, Value, zero
from enzpy.compiler.ir.types import BOOL, INT, MAX_EXTENT, pointer
from enzpy.errors import CompileError
from enzpy.rules.custom import Rules
from enzpy.signatures import ArrayType

Body = Callable[..., Object]
Seeds = Sequence[tuple[Value, Object]]  # for each float and array: whether it has a derivative, and that


def call_with_rules(
    t: Tracer, name: str, rules: Rules, args: Sequence[Object], kwargs: Mapping[str, Object], body: Body
) -> Object:
    if rules.inactive:
        return _call_inactive(t, args, body)
    for_mode = {"forward": rules.forward, "reverse": rules.reverse or rules.split, None: None}
    levels = [k for k, mode in enumerate(t.modes) if for_mode[mode] or (mode and can_transpose(t, rules, k))]
    if not levels:
        # Runs that share a log must make the same calls, and some of them may be in reverse mode.
        shares_log = rules.split and t.replays and not kwargs and not any(rules.split[0] is f for f in t.augmenting)
        return _pair(name, _augmented(t, rules, args), "an augmented function", 2)[0] if shares_log else body(*args)
    if any(map(has_derivative, leaves(t, tuple(kwargs.values())))):
        raise CompileError(f"`{name}` has a rule, so its floats and arrays must be passed by position")

    def primal(*inner: Object) -> Object:
        if rules.split and mode == "reverse":
            return _augmented(t, rules, inner)
        return call_with_rules(t, name, rules, inner, kwargs, body), None

    level = levels[-1]
    mode = t.modes[level]
    with t.setting(higher_order=t.higher_order or sum(map(bool, t.modes)) > 1):
        return _RuledCall(t, name, level, rules).trace(args, primal)


def _augmented(t: Tracer, rules: Rules, args: Sequence[Object]) -> Object:
    assert rules.split
    with t.setting(augmenting=(*t.augmenting, rules.split[0])):
        return t.call(rules.split[0], *args)


def _pair(name: str, value: Object, source: str, count: int) -> Sequence[Object]:
    value = value.cell.value if is_list(value) else value
    if not isinstance(value, tuple) or len(value) != count:
        raise CompileError(f"{source} of `{name}` must return a tuple of {count}, not {describe(value)}")
    return value


def _call_inactive(t: Tracer, args: Sequence[Object], body: Body) -> Object:
    born = t.tick()
    with t.setting(modes=(None,) * len(t.modes), inert=True), t.journal() as writes:
        result = body(*args)
        result = collect(t, result) if isinstance(result, Stream) else result
    for cell, value in writes.items():
        cell.value, before = value, cell.value
        if cell.born < born:
            cell.value = before
            t.assign(cell, _stop_changes(t, value, before))
    return stopped(t, result)


def _stop_changes(t: Tracer, value: Object, before: Object) -> Object:
    """The items that a list or dict still has keep their derivatives."""
    if same(value, before):
        return value
    if isinstance(value, Entries) and isinstance(before, Entries):
        items = dict(zip(before.keys, before.values, strict=True))
        pairs = zip(value.keys, value.values, strict=True)
        return replace(value, values=tuple(_stop_changes(t, item, items.get(key)) for key, item in pairs))
    if isinstance(value, Series) and (numbers := value.numbers(t.b)) is not None and numbers.is_float:
        before = Series.of(t, before, value.item) if type(before) is tuple and all(map(is_number, before)) else before
        if isinstance(before, Series) and (old := before.numbers(t.b)) is not None and old.dtype == numbers.dtype:
            _stop_new_items(t.b, numbers, old)
            return value
    if not (type(value) is type(before) is tuple):
        return stopped(t, value)
    if len(value) == len(before):
        return tuple(_stop_changes(t, *pair) for pair in zip(value, before, strict=True))
    unmatched = list(before)

    def kept(item: Object) -> Object:
        place = next((k for k, old in enumerate(unmatched) if same(item, old)), None)
        return stopped(t, item) if place is None else unmatched.pop(place)

    return tuple(map(kept, value))


def _stop_new_items(b: Builder, new: View, old: View) -> None:
    """Of a list whose length is not known. Those that were set in its old memory have been stopped already."""
    in_place = b.eq(b.emit(ops.DISTANCE, new.pointer, old.pointer), 0)
    start = b.select(in_place, b.min(old.shape[0], new.shape[0]), 0)

    def item(index: Sequence[Value]) -> None:
        k = (b.add(start, index[0]),)
        x = new.load(b, k).ir
        (kept,) = b.branch(b.lt(k[0], old.shape[0]), lambda: [b.eq(x, old.load(b, k).ir)], lambda: [FALSE])
        b.store(new.access(b, k), b.select(kept, x, b.emit(ops.STOP, x)))

    b.nest([b.sub(new.shape[0], start)], item)


def _operand(t: Tracer, leaf: Object) -> Value:
    return leaf.pointer if isinstance(leaf, View) else as_ir(t, leaf)


def _fill(
    t: Tracer, tree: Object, make: Callable[[Object], Object], other: Callable[[Object], Object] = lambda x: x
) -> Object:
    return map_leaves(t, lambda leaf: make(leaf) if has_derivative(leaf) else other(leaf), tree)


def _frozen(t: Tracer, tree: Object) -> Object:
    """The tree with its arrays as they are now."""
    return map_leaves(t, lambda leaf: leaf.snapshot(t.b) if isinstance(leaf, View) else leaf, tree)


def _read_only(t: Tracer, tree: Object) -> Object:
    return map_leaves(t, lambda leaf: replace(leaf, readonly=True) if isinstance(leaf, View) else leaf, tree)


def _all_zero(t: Tracer, tree: Object) -> Value:
    total: Value = TRUE
    for leaf in filter(has_derivative, leaves(t, tree)):
        nonzero = t.call(Known("numpy.any"), leaf) if isinstance(leaf, View) else leaf
        total = t.b.and_(total, t.b.not_(as_bool(t, nonzero)))
    return total


class _RuledCall:
    """Builds one `custom` statement: see `Rule`."""

    def __init__(self, t: Tracer, name: str, level: int, rules: Rules) -> None:
        self.t, self.name, self.level, self.rules = t, name, level, rules
        self.reverse = t.modes[level] == "reverse"
        self.split = self.reverse and rules.split is not None

    def trace(self, args: Sequence[Object], primal: Body) -> Object:
        t, b, level = self.t, self.t.b, self.level
        self.args = _fill(t, tuple(args), lambda leaf: leaf.plain(b) if isinstance(leaf, View) else leaf)
        self.inputs = [leaf for leaf in leaves(t, self.args) if has_derivative(leaf)]
        operands = [_operand(t, leaf) for leaf in self.inputs]
        self.remembered = _frozen(t, self.args) if self.reverse else self.args
        self.state = t.cell(DEAD)
        join_point, outputs = JoinPoint.here(t), list[Value]()
        scope = b.open(Kind.SEALED, [operand.like() for operand in operands])

        def run() -> None:
            params = iter(scope.params)
            copies: dict[Entity | Cell, Object] = {}
            given = map_leaves(t, lambda x: moved(x, next(params)) if has_derivative(x) else x, self.args, made=copies)
            with self.guarding([x for x in copies.values() if isinstance(x, Entity)]):
                y, saved = _pair(self.name, primal(*given), "an augmented function", 2)
            y = _fill(t, y, lambda leaf: self.copied(leaf) if isinstance(leaf, View) else leaf)
            outputs.extend(_operand(t, leaf) for leaf in leaves(t, y) if has_derivative(leaf))
            t.assign(self.state, (y, _frozen(t, (y, saved)) if self.reverse else (y, None)))

        with t.setting(modes=(*t.modes[:level], None, *t.modes[level + 1 :])):
            path = trace_path(t, scope, run)
        self.refuse_changes(path.writes, join_point)
        self.merge = Merge(t, [path], join_point)
        self.holes = [*(Value(output.type) for output in outputs), *self.merge.holes()]
        self.outputs = len(outputs)
        modes, repeated = (*t.modes[:level], *(None for _ in t.modes[level:])), level in t.repeated
        with t.setting(modes=modes, logs=logs_around_rule(t, level), in_repeated_rule=t.in_repeated_rule or repeated):
            rule = self.rule_block(path.raises)
        changes = [k for k, operand in enumerate(operands) if operand.type.is_pointer and self.split]
        further = tuple(k for k in range(level) if t.modes[k] and self.split)
        attrs = Rule(self.name, level, self.outputs, tuple(changes), tuple(further))
        b.add_stmt(ops.CUSTOM, operands, self.holes, (scope.block([*outputs, *self.merge.yields[0]]), rule), attrs)
        if path.raises:
            raise Unreachable(b)
        return self.arrive(self.holes)[0]

    def copied(self, result: View) -> View:
        t, copy = self.t, result.copy(self.t.b)
        if result.contiguous or result.repeats:
            copy = like_copy(t, copy, result)
        else:
            copy = with_gaps(t, copy, result.plain(t.b).in_numpy().strides)
        t.ruled_copies[copy.pointer] = result.pointer
        return copy

    def refuse_changes(self, writes: Mapping[Cell, Object], join_point: JoinPoint) -> None:
        if any(cell.born < join_point.clock and cell is not self.state for cell in writes):
            raise self.changed_outside()

    @contextmanager
    def guarding(self, copies: Sequence[Entity]) -> Iterator[None]:
        """Around the function. It is given copies of the objects among its arguments, so changes would be lost."""

        def contents() -> list[tuple[Object, ...]]:
            return [tuple((name, cell.value) for name, cell in x.state().items()) for x in copies]

        before = contents()
        yield
        if not all(map(same, before, contents())):
            raise self.changed_outside()

    def changed_outside(self) -> CompileError:
        return CompileError(
            f"`{self.name}` has a rule, so it cannot change variables or attributes outside it",
            remedy="return the new value, or keep it in an array and use `split_rule`",
        )

    def arrive(self, results: Sequence[Value]) -> tuple[Object, Object]:
        """The function's result, and the result and the saved values as the rule is to see them."""
        self.merge.arrive(results[self.outputs :])
        (y, for_rule), outputs = self.state.value, iter(results)
        return _fill(self.t, y, lambda leaf: like(leaf, next(outputs))), for_rule

    def rule_block(self, unreachable: bool) -> Block:
        t, outputs = self.t, self.holes[: self.outputs]
        operands = [_operand(t, leaf) for leaf in self.inputs]
        results = [hole.like() for hole in self.holes]
        wanted = [Value(BOOL) for _ in (*operands, *(outputs if self.reverse else ()))]
        incoming = [*(x for x in operands if x.type.is_pointer), *outputs] if self.reverse else operands
        derivatives = [Value(x.type) for x in incoming]
        self.true_zeros = Value(BOOL)
        scope = t.b.open(Kind.SEALED, [*results, *wanted, self.true_zeros, *[Value(INT)] * self.reverse, *derivatives])
        yielded: list[Value] = []

        def run() -> None:
            y, (seen, saved) = self.arrive(results)
            if self.reverse:
                yielded.extend(self.pull_back(y, seen, saved, iter(wanted), iter(derivatives)))
            else:
                yielded.extend(self.push_forward(y, iter(wanted), iter(derivatives)))

        if unreachable or trace_path(t, scope, run).raises:
            yielded = [zero(x.type) for x in ([x for x in operands if x.type.is_float] if self.reverse else outputs)]
        return scope.block(yielded)

    def derivatives(self, tree: Object, wanted: Iterator[Value], given: Iterator[Value]) -> tuple[Object, Seeds]:
        """The tangents or adjoints for a rule to read, which are zero where there is none: as a tree, and flat."""
        t, seeds = self.t, []

        def derivative(leaf: Object) -> Object:
            exists, x = next(wanted), like(leaf, next(given))
            seeds.append(
                (exists, branch(t, exists, lambda: x, lambda: leaf.zeros_like(t.b)) if isinstance(leaf, View) else x)
            )
            return seeds[-1][1]

        return _fill(t, tree, derivative, _zero_number), seeds

    def call_forward(self, args: Object, y: Object, tangents: Object) -> Object:
        return self.t.call(self.rules.forward, *_read_only(self.t, (args, y, tangents)))

    def call_reverse(self, args: Object, y: Object, dy: Object) -> Sequence[Object]:
        cotangents = self.t.call(self.rules.reverse, *_read_only(self.t, (args, y)), dy)
        return _pair(self.name, cotangents, "the rule", len(self.args))

    def transposed(self, rule: Object, apply: Callable[[Object], list[Object]], tree: Object, seeds: Seeds) -> Object:
        """A derivative of the tree, by way of the rule that takes one."""
        t = self.t

        def rebuilt(values: Sequence[Object]) -> Object:
            remaining = iter(values)
            return _fill(t, tree, lambda _: next(remaining), _zero_number)

        floats = list(filter(has_derivative, leaves(t, tree)))
        return rebuilt(transpose(t, self.name, rule, lambda values: apply(rebuilt(values)), floats, seeds))

    def push_forward(self, y: Object, wanted: Iterator[Value], given: Iterator[Value]) -> list[Value]:
        t, yielded = self.t, []
        tangents, seeds = self.derivatives(self.args, wanted, given)
        self.idle = _all_zero(t, tangents)

        def collect(leaf: Object, tangent: Object) -> None:
            if is_float(leaf):
                yielded.append(self.number(leaf, tangent))
            elif has_derivative(leaf):
                fresh = leaf.zeros_like(t.b)
                self.add_into(fresh, tangent)
                yielded.append(fresh.pointer)

        if self.rules.forward:
            map_leaves(t, collect, y, self.call_forward(self.args, y, tangents))
        else:

            def cotangents(dy: Object) -> list[Object]:
                pairs = zip(self.args, self.call_reverse(self.args, y, dy), strict=True)
                return [leaf for pair in pairs for leaf in _beside(t, *pair)]

            map_leaves(t, collect, y, self.transposed(self.rules.reverse, cotangents, y, seeds))
        return yielded

    def pull_back(
        self, y: Object, seen: Object, saved: Object, wanted: Iterator[Value], given: Iterator[Value]
    ) -> list[Value]:
        t, yielded = self.t, []
        places = [(next(wanted), next(given) if isinstance(leaf, View) else None) for leaf in self.inputs]
        dy, seeds = self.derivatives(y, wanted, given)
        remaining = iter(places)
        self.idle = FALSE if self.rules.split else _all_zero(t, dy)

        def shadow(leaf: Object) -> Object:
            exists, ir = next(remaining)
            return ir and Maybe(exists, like(leaf, ir), None)

        shadows = _fill(t, self.args, shadow, lambda _: None)
        if self.rules.split:
            returned = t.call(self.rules.split[1], self.remembered, shadows, saved, dy)
            cotangents = _pair(self.name, returned, "the rule", len(self.args))
        elif self.rules.reverse:
            cotangents = self.call_reverse(self.remembered, seen, dy)
        else:

            def tangents(dx: Object) -> list[Object]:
                return _beside(t, y, self.call_forward(self.remembered, seen, dx))

            cotangents = self.transposed(self.rules.forward, tangents, self.args, seeds)

        def collect(leaf: Object, target: Object, cotangent: Object = None) -> None:
            if is_float(leaf):
                yielded.append(self.number(leaf, cotangent))
            elif has_derivative(leaf):
                when(t, target.present, lambda: self.add_into(target.value, cotangent))

        for arg, target, cotangent in zip(self.args, shadows, cotangents, strict=True):
            map_leaves(t, collect, arg, target, *([] if cotangent is None else [cotangent]))
        return yielded

    def number(self, leaf: Object, derivative: Object) -> Value:
        t = self.t
        derivative = 0.0 if derivative is None else require(t, derivative)
        if not is_number(derivative) and getattr(derivative, "ndim", None) != 0:
            raise CompileError(f"the rule for `{self.name}` gives {describe(derivative)} for {describe(leaf)}")
        return self.cleaned(convert(t, derivative, type_of(leaf)[0]))

    def cleaned(self, derivative: Value) -> Value:
        """True zeros give zero, such as those from a branch not taken, where the rule may not be finite."""
        b = self.t.b
        return b.select(b.and_(b.and_(self.true_zeros, self.idle), b.ne(derivative, derivative)), 0.0, derivative)

    def add_into(self, target: View, derivative: Object) -> None:
        t, b = self.t, self.t.b
        if derivative is None:
            return
        source = t.call(Known("numpy.asarray"), derivative)
        if source.ndim != target.ndim:
            raise CompileError(f"the rule for `{self.name}` gives {describe(derivative)} for {describe(target)}")
        require_same_shape(b, source, target, "a rule gave a derivative of shape {} for an array of shape {}")
        b.nest(
            target.shape,
            lambda i: b.accumulate(target.access(b, i), self.cleaned(convert(t, source.load(b, i), target.dtype))),
        )


def _beside(t: Tracer, tree: Object, derivative: Object) -> list[Object]:
    """For each float and array of the tree, its part of the derivative."""
    found: list[Object] = []

    def note(leaf: Object, part: Object = None) -> None:
        if has_derivative(leaf):
            found.append(part)

    map_leaves(t, note, tree, *([] if derivative is None else [derivative]))
    return found


def _zero_number(leaf: Object) -> Object:
    return 0.0 if is_number(leaf) else None


def call_external(t: Tracer, function: Foreign, args: Sequence[Object], kwargs: Mapping[str, Object]) -> Object:
    b, exporter, results = t.b, Exporter(t, lending=True), list[Value]()
    arrays: list[tuple[int, int]] = []

    def as_in_numpy(x: Object) -> Object:
        return spread(b, x, x.plain(b).in_numpy().strides) if isinstance(x, View) and x.nominal and not x.repeats else x

    keywords = {name: as_in_numpy(x) for name, x in kwargs.items()}
    recipe = exporter.recipe((tuple(map(as_in_numpy, args)), t.new_dict(keywords)))

    def receive(specimen: Object) -> Callable[[], Object]:
        """Adds the results that it needs, and gives a function that builds the value once they exist."""
        if isinstance(specimen, tuple):
            parts = [receive(item) for item in specimen]
            return lambda: tuple(part() for part in parts)
        if specimen is None:
            return lambda: None
        if isinstance(specimen, ArrayType):
            first = Value(pointer(storage(specimen.dtype)))
            shape = [Value(INT, None, 0, MAX_EXTENT) for _ in range(specimen.ndim)]
            strides = [Value(INT) for _ in shape]
            arrays.append((len(results), specimen.ndim))
            results.extend((first, *shape, *strides))
            return lambda: with_gaps(t, View.dense(b, first, specimen.dtype, shape).copy(b), strides)
        weak = type(specimen) in (bool, int, float)
        if not weak and not hasattr(specimen, "dtype"):
            raise CompileError("an external function can return only numbers, arrays, tuples of them, or None")
        dtype = type_of(specimen)[0] if weak else specimen.dtype
        results.append(ir := Value(storage(dtype).loaded))
        return lambda: number(ir, dtype, weak)

    build = receive(function.object.returns)
    logs, t.calls_external = logs_around(t), True
    # Python does not see these until the program returns.
    assigned = [place for cell, (first, *place) in t.importer.slots.items() if not same(cell.value, first)]
    request = ("external", recipe, function.step, t.in_repeated_rule, assigned, len(logs))
    attrs = Callback(request, function.object.__name__, writes=(), arrays=tuple(arrays))
    b.add_stmt(ops.CALLBACK, [*exporter.values, *logs], results, attrs=attrs)
    return build()

"""Producer-consumer fusion: computes the elements of a temporary array where they are read, so it need never exist.

For `y = exp(x) + 1`:

    %t = alloc *f64 %n                              for %j in range(%n):
    for %i in range(%n):                       =>     %0 = exp (load %x[%j])
      store %t[%i], (exp (load %x[%i]))               store %y[%j], (add %0, 1.0)
    for %j in range(%n):
      store %y[%j], (add (load %t[%j]), 1.0)

The front end gives every array operation a loop nest and an array of its own. Such a *map* is fused into its readers
when that repeats little work, and when nothing that it reads can change before they run. Readers may be maps that are
fused in turn, so the choices are made from the last map to the first, each on the *sites* where it would end up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from enzpy.compiler.analysis.accesses import comparable
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import maps, ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.maps import Index
from enzpy.compiler.ir.nodes import Access, Block, Function, Op, Stmt, Value, literal
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT

# In additions for each element: the work that may be added by computing a map at several sites, and the most that a
# map may cost if each of its elements is read many times.
_DUPLICATED_COST, _REPEATED_COST = 12, 0.5
_INTEGER_COST = 0.125
_SHORT_LOOP = 4  # a map with longer inner loops stays apart, where it does not keep its readers from being vectorised
_TRANSPARENT = (*ops.LOOPS, ops.IF)


def fuse_arrays(function: Function) -> Function:
    if not any(maps.fills(stmt) for stmt in function.body.walk()):
        return function
    fused = _Planner(function).choose()
    return _Fuser(fused).run(function) if fused else function


def drop_marks(function: Function) -> Function:
    """Clear the `array` attribute of the library's loops, so that they can be unrolled like any others."""

    def unmarked(stmt: Stmt) -> Stmt:
        if stmt.loop.array:
            stmt = stmt.with_attrs(array=None)
        return stmt.map_blocks(visit)

    def visit(block: Block) -> Block:
        return block.with_stmts([unmarked(stmt) for stmt in block.stmts]) if ops.FOR in block.ops else block

    return function.with_body(visit(function.body))


class _Site(NamedTuple):
    """A place where one element of a map would be computed."""

    load: Stmt  # the load that the element replaces, directly or as part of another fused map
    subscripts: Index
    loops: tuple[Stmt, ...]  # the inner loops of fused maps that enclose the site


@dataclass(eq=False)
class _Map:
    nest: Stmt
    store: Stmt
    stmts: list[Stmt]  # that compute one element
    cost: float = 0.0  # of one element, with that of the maps that would be fused into it
    sites: list[_Site] = field(default_factory=list)

    @staticmethod
    def of(nest: Stmt) -> _Map | None:
        stmts: list[Stmt] = []
        last = nest
        while last.op is ops.FOR and not last.results and last.body.stmts:
            *before, last = last.body.stmts
            stmts += before
        if last.op is not ops.STORE or last.args[0].type.pointee is not last.args[-1].type:
            return None
        harmless = all(
            inner.op.pure
            or inner.op in (ops.LOAD, ops.IF)
            or (inner.op is ops.FOR and inner.args[0].high <= _SHORT_LOOP)
            for stmt in stmts
            for inner in stmt.walk()
        )
        return _Map(nest, last, stmts) if harmless else None

    @property
    def array(self) -> Value:
        return self.store.args[0]

    @property
    def loads(self) -> list[Stmt]:
        return [stmt for stmt in self.nest.walk() if stmt.op is ops.LOAD]

    def counters_at(self, index: Index) -> dict[Value, Value]:
        return {counter: i for counter, i in zip(self.store.access.subscripts, index, strict=True) if counter.serial}


class _Planner:
    def __init__(self, function: Function) -> None:
        self.aliases = Aliases(function)
        self.b = Builder()  # works out the subscripts that fusion would give
        self.maps: dict[Value, _Map] = {}
        self.users: dict[Value, list[Stmt | None]] = defaultdict(list)  # of each pointer; None where it is yielded
        self.around: dict[Stmt, tuple[Stmt, ...]] = {}
        self.place: dict[Stmt, tuple[Block, int]] = {}
        self.rank: dict[Value | Stmt, int] = dict.fromkeys(function.body.params, -1)  # in program order
        self.owner: dict[Stmt, _Map] = {}  # of each load within a map
        self.scan(function.body, ())

    def scan(self, block: Block, around: tuple[Stmt, ...]) -> None:
        for position, stmt in enumerate(block.stmts):
            self.rank[stmt] = rank = len(self.rank)
            for arg in stmt.args:
                if arg.type.is_pointer:
                    self.users[arg].append(stmt)
            if not stmt.op.pure:
                self.around[stmt], self.place[stmt] = around, (block, position)
            if stmt.op is ops.FOR:
                self.b.facts.assume_nonnegative(linear(stmt.args[0]) - linear(stmt.body.params[0]) - 1, self.b.root)
            for nested in stmt.blocks:
                self.rank.update(dict.fromkeys(nested.params, rank))
                self.scan(nested, (*around, stmt))
            self.rank.update(dict.fromkeys(stmt.results, len(self.rank)))
            if maps.fills(stmt) and (found := _Map.of(stmt)):
                self.maps[found.array] = found
                self.owner.update(dict.fromkeys(found.loads, found))
        for result in block.results:
            self.users[result].append(None)

    def choose(self) -> dict[Value, _Map]:
        self.maps = {array: map_ for array, map_ in self.maps.items() if self.is_only_loaded(map_)}
        for map_ in self.maps.values():
            map_.cost = self.cost_of(map_)
        fused: dict[Value, _Map] = {}
        for map_ in reversed(self.maps.values()):
            map_.sites = self.sites_of(map_, fused)
            if self.pays(map_) and all(self.can_wait(map_, site) for site in map_.sites):
                fused[map_.array] = map_
        return fused

    def readers(self, map_: _Map) -> list[Stmt]:
        return [user for user in self.users[map_.array] if user is not None and user is not map_.store]

    def is_only_loaded(self, map_: _Map) -> bool:
        depth, strides = len(self.around[map_.nest]), map_.store.access.strides
        return None not in self.users[map_.array] and all(
            user.op is ops.LOAD
            and user.access.strides == strides
            and all(stmt.op in _TRANSPARENT for stmt in self.around[user][depth:])
            for user in self.readers(map_)
        )

    def sites_of(self, map_: _Map, fused: dict[Value, _Map]) -> list[_Site]:
        sites: dict[object, _Site] = {}
        for load in self.readers(map_):
            owner, subscripts = self.owner.get(load), load.access.subscripts
            if owner is None or owner.array not in fused:
                found = [_Site(load, subscripts, ())]
            else:
                inner = tuple(stmt for stmt in self.around[load] if stmt.results and stmt.op is ops.FOR)
                inner = tuple(stmt for stmt in inner if self.rank[stmt] > self.rank[owner.nest])
                found = [
                    _Site(s.load, self.evaluate(owner, s.subscripts, subscripts), s.loops + inner) for s in owner.sites
                ]
            for site in found:  # equal sites share their work; keep the last, which follows the most writes
                key = (self.place[site.load][0], *(linear(i).key for i in site.subscripts))
                if key not in sites or self.rank[sites[key].load] < self.rank[site.load]:
                    sites[key] = site
        return list(sites.values())

    def evaluate(self, map_: _Map, index: Index, values: Iterable[Value]) -> Index:
        """The values of some integers of a map when it is computed at `index`."""
        known = map_.counters_at(index)
        counters, start = set(known), self.rank[map_.nest]

        def value_of(value: Value) -> Value:
            if value not in known and value.serial and self.rank[value] >= start:
                if value.source is not None:
                    known[value] = _reemit(self.b, value.source, value_of, counters)
                else:
                    known[value] = value.like() if value not in self.inner_counters(map_) else value
            return known.get(value, value)

        return tuple(map(value_of, values))

    def inner_counters(self, map_: _Map) -> list[Value]:
        return [stmt.body.params[0] for stmt in map_.nest.walk() if stmt.op is ops.FOR]

    # Profitability.

    def cost_of(self, map_: _Map) -> float:
        cost, seen = 0.0, set()
        for stmt in (inner for outer in map_.stmts for inner in outer.walk()):
            if stmt.op.pure:
                cost += stmt.op.cost * (_INTEGER_COST if stmt.args[0].type is INT else 1)
            elif stmt.op is not ops.LOAD:
                cost += _DUPLICATED_COST + 1
            elif stmt.args not in seen:
                seen.add(stmt.args)
                source = self.maps.get(stmt.args[0])
                follows = source is not None and (
                    source.cost <= _DUPLICATED_COST or all(self.owner.get(r) is map_ for r in self.readers(source))
                )
                cost += source.cost if source is not None and follows else 1
        return cost

    def loops_around(self, map_: _Map, site: _Site) -> list[Stmt]:
        """The loops that enclose the site but not the map."""
        around = self.around[site.load][len(self.around[map_.nest]) :]
        return [stmt for stmt in (*around, *site.loops) if stmt.op in ops.LOOPS]

    def pays(self, map_: _Map) -> bool:
        if map_.cost <= _REPEATED_COST:
            return True
        if map_.cost * (len(map_.sites) - 1) > _DUPLICATED_COST:
            return False
        for site in map_.sites:
            counters = {loop.body.params[0] for loop in self.loops_around(map_, site)}
            moving = [counters.intersection(_drivers(i)) for i in site.subscripts]
            if counters != {counter for group in moving if len(group) == 1 for counter in group}:
                return False
        return True

    # Legality.

    def can_wait(self, map_: _Map, site: _Site) -> bool:
        """Whether the map would read the same at the site as where it is."""
        block, start = self.place[map_.nest]
        reader = (*self.around[site.load], site.load)[len(self.around[map_.nest])]
        reads, loads = self.aliases.effects(map_.nest).reads, map_.loads
        for stmt in block.stmts[start + 1 : self.place[reader][1] + 1]:
            for writer in self.writers(stmt, reads):
                if writer.op.data_operands is None:
                    pointers = ops.pointers_written(writer) if not writer.blocks else ()
                    unknown = not pointers or writer.op is ops.SUSPEND
                    if unknown or any(self.aliases.may_alias(p, load.args[0]) for p in pointers for load in loads):
                        return False
                    continue
                for load in loads:
                    if self.aliases.may_alias(writer.args[0], load.args[0]):
                        pointer, subscripts, strides = load.access
                        access = Access(pointer, self.evaluate(map_, site.subscripts, subscripts), strides)
                        if not (
                            self.never_meet(access, writer.access, stmt) or self.reads_first(map_, site, access, writer)
                        ):
                            return False
        return True

    def writers(self, stmt: Stmt, roots: frozenset[Value]) -> Iterator[Stmt]:
        if stmt.op.pure or roots.isdisjoint(self.aliases.effects(stmt).writes):
            return
        if stmt.op not in _TRANSPARENT:
            yield stmt
            return
        for block in stmt.blocks:
            for nested in block.stmts:
                yield from self.writers(nested, roots)

    def is_fixed_before(self, form: Linear, stmt: Stmt) -> bool:
        return all(self.rank.get(atom, self.rank[stmt]) < self.rank[stmt] for atom in form.terms)

    def never_meet(self, read: Access, written: Access, within: Stmt) -> bool:
        """Whether they lie in different rows, columns or planes throughout a statement."""
        return comparable(read, written) and any(
            self.is_fixed_before(a, within)
            and self.is_fixed_before(b, within)
            and ((a - b).low > 0 or (a - b).high < 0)
            for a, b in zip(map(linear, read.subscripts), map(linear, written.subscripts), strict=True)
        )

    def reads_first(self, map_: _Map, site: _Site, read: Access, writer: Stmt) -> bool:
        """Whether each iteration reads just the element that it goes on to write, and no other iteration does."""
        written, loops = writer.access, self.loops_around(map_, site)
        if self.place[writer][0] is not self.place[site.load][0] or self.rank[writer] < self.rank[site.load]:
            return False
        forms = list(map(linear, written.subscripts))
        if not comparable(read, written) or any(
            (linear(i) - form).number != 0 for i, form in zip(read.subscripts, forms, strict=True)
        ):
            return False
        counters = [loop.body.params[0] for loop in loops]
        return all(
            any(form.coefficient(k) and self.is_fixed_before(form.without(k), loops[0]) for form in forms)
            for k in counters
        )


def _drivers(subscript: Value) -> set[Value]:
    """The values that a subscript follows more or less one to one."""
    found = set()
    for atom in linear(subscript).terms:
        stmt = atom.made_by(ops.MIN, ops.MAX, ops.WRAP_INDEX, ops.MUL)
        found |= set().union(*map(_drivers, stmt.args)) if stmt else {atom}
    return found


def _reemit(b: Builder, stmt: Stmt, value_of: Callable[[Value], Value], counters: set[Value]) -> Value:
    """A pure statement of a map, on new operands.

    An axis that may be broadcast is read at `min(counter, size - 1)`. Where such clamps pile up the inner one does
    nothing, and dropping it lets the readers of one element be recognised as such.
    """
    args = list(map(value_of, stmt.args))
    if stmt.op is ops.MIN:
        for k in (k for k, old in enumerate(stmt.args) if old in counters):
            inner = args[k].made_by(ops.MIN)
            for position, limit in (inner.args, inner.args[::-1]) if inner else ():
                if _is_broadcast_of(linear(limit) + 1, linear(args[1 - k]) + 1):
                    args[k] = position
    return b.emit(stmt.op, *args, type_=stmt.result.type)


def _is_broadcast_of(whole: Linear, part: Linear) -> bool:
    """Whether `whole` is either zero or at least `part`, as the common size of several operands is."""
    largest = _unless_zero(whole)
    return largest is not None and _maximands(_unless_zero(part) or part) <= _maximands(largest)


def _unless_zero(form: Linear) -> Linear | None:
    choice = _sole(form, ops.SELECT)
    return linear(choice.args[2]) if choice and literal(choice.args[1]) == 0 else None


def _maximands(form: Linear) -> set[object]:
    largest = _sole(form, ops.MAX)
    return set().union(*(_maximands(linear(arg)) for arg in largest.args)) if largest else {form.key}


def _sole(form: Linear, op: Op) -> Stmt | None:
    return form.newest.made_by(op) if list(form.terms.values()) == [1] and not form.constant else None


class _Fuser(Rewriter):
    def __init__(self, fused: dict[Value, _Map]) -> None:
        super().__init__()
        self.fused, self.nests = fused, {map_.nest for map_ in fused.values()}
        self.counters = {
            counter for map_ in fused.values() for counter in map_.store.access.subscripts if counter.serial
        }
        self.elements: dict[tuple[object, ...], Value] = {}

    def statement(self, stmt: Stmt) -> None:
        if stmt not in self.nests and not (stmt.op is ops.ALLOC and stmt.result in self.fused):
            super().statement(stmt)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is ops.LOAD and stmt.args[0] in self.fused:
            return (self.element(self.fused[stmt.args[0]], tuple(self.values(stmt.access.subscripts))),)
        if stmt.op is ops.MIN:
            return (_reemit(self.b, stmt, self.__getitem__, self.counters),)
        return super().copy(stmt)

    def element(self, map_: _Map, index: Index) -> Value:
        key = (map_, self.b.scope, *index)
        if key not in self.elements:
            span = self.b.span
            self.env.update(map_.counters_at(index))
            (self.elements[key],) = self.inline(Block((), map_.stmts, map_.store.args[-1:]))
            self.b.span = span
        return self.elements[key]

"""Accumulator widening for arrays: where many float32 terms may meet in one element, they meet in a float64 twin.

    for %i in range(%n):                    %twin = alloc zeroed *f64 %m
      accumulate %d_b[%k], %term      =>    for %i in range(%n):
                                              accumulate %twin[%k], (cast %term)
                                            for %j in range(%m):
                                              accumulate %d_b[%j], (cast (load %twin[%j]))

Meanwhile an element is the sum of its two parts, so a load reads both and a store clears the twin's. Whether terms do
meet is often known only at run time, as when an extent of 1 may broadcast. Then the loop also stays as it was, and the
twin is empty unless it is needed. `scalars.py` does the same for sums in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence, Set
from dataclasses import replace
from functools import cache, partial, reduce

from enzpy.compiler.analysis.accesses import never_equal
from enzpy.compiler.analysis.aliases import Aliases, base_of
from enzpy.compiler.analysis.flow import defined_inside, definitions
from enzpy.compiler.gpu.ownership import Collisions
from enzpy.compiler.ir import matrices, ops
from enzpy.compiler.ir.attributes import PARALLEL, Atomic, Multiplication
from enzpy.compiler.ir.launches import is_launch, is_phase
from enzpy.compiler.ir.maps import FEW_TERMS
from enzpy.compiler.ir.matrices import MATMUL, Matrix
from enzpy.compiler.ir.nodes import FALSE, ONE, TRUE, ZERO, Access, Block, Function, Stmt, Value, const, zero
from enzpy.compiler.ir.regions import Region, flat
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F32, F64, INT, pointer
from enzpy.compiler.optimise.scalar.dead_code import drop_dead_code
from enzpy.compiler.widening.census import Census
from enzpy.compiler.widening.repeats import FEW_TERMS_IN_A_BLOCK, Repeats, Site, Term
from enzpy.compiler.widening.twins import REPEATING, Planner, Twin, adds_float32
from enzpy.compiler.widening.workspaces import widen_workspaces

_SPARSE, _FEW_SPARSE_TERMS = 8, 4096  # a twin with so many elements for each term is not worth making for so few
_STRIP = 8  # the elements that one thread of the device adds back
_MOST_DEVICE_PRODUCTS = 1024  # that one is cut into, as each is a call from Python


def shadow_parameters(function: Function) -> frozenset[Value]:
    """To be asked before differentiation."""
    regions = (Region.of(stmt) for stmt in function.body.walk() if stmt.op in ops.REGIONS)
    shadows = [x for region in regions for x in flat(region.partners) if x.type is pointer(F32)]
    return Aliases(replace(function, overlapping=False)).roots_of(shadows) if shadows else frozenset()


def widen_totals(function: Function) -> Function:
    """Where nothing is differentiated, the user's own `+=` stays as it is written."""
    return _widen(function, {stmt.result for stmt in function.body.walk() if stmt.allocation.totals})


def widen_arrays(function: Function, shadows: Collection[Value]) -> Function:
    """Of the function's parameters, only the `shadows` are treated."""
    return _widen(function, {*shadows, *(stmt.result for stmt in function.body.walk() if stmt.op is ops.ALLOC)})


def _widen(function: Function, roots: Set[Value]) -> Function:
    if not roots or not any(map(adds_float32, function.body.walk())):
        return function
    sites = Planner(function, roots).sites
    if not sites:
        return function
    widener = _Widener(function, sites)
    return widen_workspaces(drop_dead_code(widener.run(function)), widener.workspaces)


def _terms(add: Stmt) -> list[Term]:
    """Where it adds, from the base of its pointer."""
    terms = list(zip(add.access.subscripts, add.access.strides, strict=True)) if add.op is not MATMUL else []
    target = add.args[0]
    while moved := target.made_by(ops.OFFSET):
        target = moved.args[0]
        terms.append((moved.args[1], ONE))
    return terms


class _Widener(Rewriter):
    def __init__(self, function: Function, sites: dict[Stmt, dict[object, Twin]]) -> None:
        super().__init__()
        self.sites, self.on_device, self.inside = sites, function.on_device, cache(defined_inside)
        self.aliases, self.known = Aliases(function), dict[Stmt, Site]()
        self.collisions = cache(partial(Collisions, aliases=self.aliases))
        self.parent = {s: stmt for stmt in function.body.walk() for block in stmt.blocks for s in block.stmts}
        self.twins: dict[Stmt, Twin] = {}  # for the accesses that go to one
        self.nests: dict[Stmt, set[Stmt]] = {}  # the accesses for whose sake a nest has two versions
        listed = (twin.bases for twins in sites.values() for twin in twins.values() if twin.listing)
        roots = self.aliases.roots_of(() if self.on_device else (base for bases in listed for base in bases))
        self.measured = {x for x in roots if x in self.aliases.makers and self.aliases.makers[x].op is ops.ALLOC}
        self.arrays, self.largest = dict(function.arrays), Access(self.b.alloc(INT, ONE, zeroed=True, name="largest"))
        self.unfinished: dict[Value, tuple[Collection[Twin], list[Callable[[], None]]]] = {}  # by function
        self.workspaces: set[Value] = set()  # the new arrays of kernels, which are widened whole

    def around(self, stmt: Stmt) -> list[Stmt]:
        """The statements that hold it, innermost first."""
        return [self.parent[stmt], *self.around(self.parent[stmt])] if stmt in self.parent else []

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is ops.ALLOC and stmt.result in self.measured:
            elements = self.b.product(self.values(stmt.args))
            self.b.add_stmt(ops.ATOMIC, (*self.largest.args, elements), [Value(INT)], attrs=Atomic("max"))
        twins: Collection[Twin] = self.sites[stmt].values() if stmt in self.sites else ()
        if twins:
            census = None if self.on_device else Census(self, stmt, self.aliases)  # the host would wait for it
            self.known[stmt] = Site(self.inside(stmt), definitions(Block((), (stmt,), ())), census)
        finishers = [finish for twin in twins for finish in self.begin(twin, stmt)]
        results = self.versioned(stmt) if stmt in self.nests else self.plain(stmt)
        self.b.span = stmt.span
        if stmt.op is ops.FUNCTION:  # it has yet to run
            self.unfinished[stmt.result] = twins, finishers
            return results
        if stmt.op is ops.CALL:
            twins, finishers = self.unfinished.pop(stmt.args[0], ((), []))
        for finish in finishers:
            finish()
        if finishers:
            self.twins = {access: twin for access, twin in self.twins.items() if twin not in twins}
        return results

    # Whether a twin is needed.

    def repeating(self, add: Stmt, twin: Twin, site: Stmt) -> list[Stmt]:
        """The loops over which its terms add up. One that goes through the array, as a time step does, uses them."""
        loops: list[Stmt] = []
        for loop in (stmt for stmt in self.within(add, site) if stmt.op in REPEATING):
            for other in twin.others:
                path = self.around(other)
                if loop in path and not (add.op is ops.ACCUMULATE and never_equal(add.access, other.access)):
                    sweeps = any(stmt.op in REPEATING for stmt in path[: path.index(loop)])
                    if sweeps or (add.op is ops.ACCUMULATE and other.access == add.access):
                        return loops
            loops.append(loop)
        return loops

    def within(self, stmt: Stmt, site: Stmt) -> list[Stmt]:
        path = [stmt, *self.around(stmt)]
        return path[1 : path.index(site) + 1]

    def is_crowded(self, add: Stmt, twin: Twin, site: Stmt, size: Value) -> Value:
        b, loops, terms = self.b, self.repeating(add, twin, site), _terms(add)
        terms += _terms(twin.listing) if twin.listing else ()
        launch = next(filter(is_launch, self.around(add)), None)
        in_block = launch in self.around(site)
        if launch and add.op is ops.ACCUMULATE:
            sharing = self.collisions(launch)
            if in_block or (sharing.one_block(add, add) and sharing.one_thread(add, add)):
                loops = [loop for loop in loops if not (is_launch(loop) or is_phase(loop))]
        path = self.within(add, site)
        for stmt, branch in zip([add, *path], path, strict=False):
            if branch.op is ops.IF and stmt in branch.body.stmts:
                terms += ((x, ONE) for x in _pinned(branch.args[0]))
        repeats = Repeats(self, loops, self.known[site])
        estimate, bound = repeats.of(terms)
        crowded: Value = FALSE
        if bound > (FEW_TERMS_IN_A_BLOCK if in_block else FEW_TERMS):
            touched = repeats.runs()
            for extent in add.args[1:3] if add.op is MATMUL else ():
                touched = b.mul(touched, b.cast(size if extent in self.inside(site) else self[extent], F64))
            sparse = b.lt(b.mul(touched, _SPARSE), b.cast(size, F64))
            crowded = b.lt(b.select(sparse, const(F64, _FEW_SPARSE_TERMS), FEW_TERMS), estimate)
        if add.op is MATMUL and (depth := matrices.operands_of(add)[1].columns).high > (most := _layer_depth(add)):
            crowded = b.or_(crowded, TRUE if depth in self.inside(site) else b.lt(most, self[depth]))
        return crowded

    def stretches(self, twin: Twin, site: Stmt) -> dict[Value, tuple[Value, Value]]:
        """For each base, the lowest offset and the number of elements that the twin stands for."""
        b, (base, *_) = self.b, twin.bases
        # A site that runs many times in the life of its array should not cost the whole array each time.
        often = any(stmt.op in REPEATING and base not in self.inside(stmt) for stmt in self.around(site))
        if (often or twin.wholes is None) and len(twin.bases) == 1 and not (twin.others or twin.searched):
            reaches = [reach for add in twin.adds if (reach := self.reach(add, site))]
            if len(reaches) == len(twin.adds):
                low, high = reduce(b.min, (x for x, _ in reaches)), reduce(b.max, (x for _, x in reaches))
                return {base: (low, b.add(b.sub(high, low), 1))}
        if twin.listing and (longest := self.longest(base)):  # a view may start at either end
            return {base: (b.emit(ops.NEG, longest), b.mul(longest, 2))}
        return {whole.base: b.reach(*b.layout(whole.extent, self.__getitem__)) for whole in twin.wholes or ()}

    def longest(self, pointer: Value) -> Value | None:
        """How many elements the arrays that it may point into have at most."""
        b, roots = self.b, self.aliases.roots(pointer)
        given = [self.arrays[root] for root in roots if root in self.arrays]
        if len(given) + len(roots & self.measured) < len(roots):
            return None
        sizes = (b.reach(*b.layout(extent, self.__getitem__))[1] for extent in given)
        return reduce(b.max, sizes, b.load(self.largest))

    def reach(self, add: Stmt, site: Stmt) -> tuple[Value, Value] | None:
        b, loops = self.b, [stmt for stmt in self.within(add, site) if stmt.op in ops.LOOPS]
        ends = Repeats(self, loops, self.known[site]).reach(_terms(add))
        if ends is None or add.op is not MATMUL:
            return ends
        if not self.inside(site).isdisjoint(add.args[1:5]):
            return None
        lowest, elements = b.reach(self.values(add.args[1:3]), self.values(add.args[3:5]))
        return b.add(ends[0], lowest), b.add(ends[1], b.add(lowest, b.max(b.sub(elements, 1), 0)))

    def begin(self, twin: Twin, site: Stmt) -> Iterator[Callable[[], None]]:
        """Allocate the twin, and give what adds it back."""
        b, stretches = self.b, self.stretches(twin, site)
        slots = self.reach(twin.listing, site) if twin.listing else (ZERO, ZERO)
        if not (stretches and slots):
            return
        rows = b.max(b.add(b.sub(slots[1], slots[0]), 1), 0)
        size = b.mul(rows, reduce(b.max, (elements for _, elements in stretches.values())))
        tests = {add: test for add in twin.adds if (test := self.is_crowded(add, twin, site, size)) is not FALSE}
        if not tests:
            return
        if launch := next(filter(is_launch, self.around(site)), None):
            self.workspaces.update(self.values(self.inside(launch).intersection(twin.bases) if twin.wholes else ()))
            return
        twin.needed, twin.stretches = reduce(b.or_, tests.values()), stretches
        for access in (*tests, *twin.others):
            self.twins[access] = twin
            if twin.needed is not TRUE:
                self.nests.setdefault(self.nest_of(access, site), set()).add(access)
        for base, (lowest, elements) in stretches.items():
            count = b.select(twin.needed, b.max(elements, 0), 0)
            memory = b.alloc(F64, b.mul(rows, count), zeroed=True, name="twin")
            twin.origins[base] = b.offset(memory, b.emit(ops.NEG, b.add(lowest, b.mul(slots[0], elements))))
            if twin.listing:
                first = b.offset(self[base_of(twin.listing.args[0])], slots[0])
                yield partial(self.add_rows_back, first, b.select(twin.needed, rows, 0), lowest, memory, count)
            else:
                yield partial(self.add_back, partial(b.offset, self[base], lowest), memory, count)

    def add_rows_back(self, slots: Value, rows: Value, lowest: Value, memory: Value, count: Value) -> None:
        b = self.b

        def row(index: tuple[Value, ...]) -> None:
            own = b.offset(memory, b.mul(index[0], count))
            self.add_back(lambda: b.offset(b.load(Access(slots, index, (ONE,))), lowest), own, count)

        b.nest([rows], row)

    def add_back(self, target: Callable[[], Value], memory: Value, count: Value) -> None:
        b = self.b

        def element(index: tuple[Value, ...]) -> None:
            total = b.load(Access(memory, index, (ONE,)))
            # Where nothing was added there may be no element.
            b.branch(b.ne(total, 0.0), lambda: b.accumulate(Access(target(), index, (ONE,)), b.cast(total, F32)))

        def strip(thread: Value, _: object) -> None:
            for k in range(_STRIP):
                place = b.add(b.mul(thread, _STRIP), k)
                b.branch(b.lt(place, count), partial(element, (place,)))

        if self.on_device:
            threads = b.emit(ops.FLOOR_DIV, b.add(count, _STRIP - 1), _STRIP)
            b.loop(threads, (), strip, ops.FOR, PARALLEL)
        else:
            b.nest([count], element)

    # Versions.

    def nest_of(self, access: Stmt, site: Stmt) -> Stmt:
        """The loops around it that hold no others, or else the outermost that threads share."""
        loops = [stmt for stmt in self.within(access, site) if stmt.op in ops.LOOPS]
        if shared := [loop for loop in loops if loop.loop.parallel]:
            return shared[-1]
        nest = access
        for loop in loops:
            if any(s.op in ops.LOOPS for s in loop.body.walk() if s not in loops and nest not in self.around(s)):
                break
            nest = loop
        return nest

    def versioned(self, nest: Stmt) -> Sequence[Value]:
        b, accesses = self.b, [stmt for stmt in nest.walk() if stmt in self.nests[nest] and stmt in self.twins]

        def as_it_was() -> Sequence[Value]:
            hidden = {access: self.twins.pop(access) for access in accesses}
            results = self.plain(nest)
            self.twins |= hidden
            return results

        tests: list[Value] = [FALSE, *dict.fromkeys(self.twins[access].needed for access in accesses)]
        return b.branch(reduce(b.or_, tests), partial(self.plain, nest), as_it_was)

    def plain(self, stmt: Stmt) -> Sequence[Value]:
        twin = self.twins.get(stmt)
        if twin is None:
            return super().copy(stmt)

        def wide() -> Sequence[Value]:
            if twin.searched:
                return self.search(stmt, twin, list(twin.origins))
            target = self.rebased(stmt.args[0], twin.origins)
            if twin.listing:
                ((_, elements),) = twin.stretches.values()
                slot = self.b.dot(*map(self.values, zip((ZERO, ONE), *_terms(twin.listing), strict=True)))
                target = self.b.offset(target, self.b.mul(slot, elements))
            return self.through(stmt, target)

        return self.b.branch(twin.needed, wide, partial(super().copy, stmt))

    def search(self, add: Stmt, twin: Twin, bases: Sequence[Value]) -> Sequence[Value]:
        if not bases:
            return super().copy(add)
        b, (lowest, elements) = self.b, twin.stretches[bases[0]]
        start = b.emit(ops.DISTANCE, self[add.args[0]], self[bases[0]])
        first = b.add(start, b.dot(*self.access(add)[1:])) if add.op is ops.ACCUMULATE else start
        return b.branch(
            b.and_(b.le(lowest, first), b.lt(first, b.add(lowest, elements))),
            lambda: self.through(add, b.offset(twin.origins[bases[0]], start)),
            lambda: self.search(add, twin, bases[1:]),
        )

    def through(self, stmt: Stmt, target: Value) -> Sequence[Value]:
        b = self.b
        if stmt.op is MATMUL:
            c, x, y = matrices.matrices_in(self.values(stmt.args))
            self.product(stmt, c.through(target), x, y)
            return ()
        access = self.access(stmt).through(target)
        if stmt.op is ops.ACCUMULATE:
            b.accumulate(access, b.cast(self[stmt.args[-1]], F64))
            return ()
        results = super().copy(stmt)
        if stmt.op is ops.STORE:
            b.store(access, zero(F64))
            return ()
        return [b.cast(b.add(b.cast(results[0], F64), b.load(access)), F32)]

    def product(self, stmt: Stmt, c: Matrix, x: Matrix, y: Matrix) -> None:
        """Each layer of the product is made in float32."""
        b, product = self.b, stmt.attr(Multiplication).product
        if x.columns is ONE or (self.on_device and any(loop.loop.parallel for loop in self.around(stmt))):
            term = partial(matrices.product_element, b, x, y, product)
            c.each(b, lambda i, j: b.accumulate(c.at(i, j), b.cast(term(i, j), F64)))
            return
        depth: Value = const(INT, _layer_depth(stmt))
        if self.on_device:
            depth = b.max(depth, b.emit(ops.FLOOR_DIV, x.columns, _MOST_DEVICE_PRODUCTS))

        def layer(index: tuple[Value, ...]) -> None:
            start = b.mul(index[0], depth)
            length = b.min(b.sub(x.columns, start), depth)
            left, right = (z.later_columns(b, start).first_columns(length) for z in (x, y.T))
            part = Matrix.new(b, F32, *c.T.shape).T if c.runs_by_columns else Matrix.new(b, F32, *c.shape)
            matrices.matmul(b, part, left, right.T, product)
            c.each(b, lambda i, j: b.accumulate(c.at(i, j), b.cast(b.load(part.at(i, j)), F64)))

        b.nest([b.emit(ops.FLOOR_DIV, b.add(x.columns, b.sub(depth, 1)), depth)], layer)


def _layer_depth(product: Stmt) -> int:
    """How many terms are left to float32. The kernels for matrices add in blocks, unlike those for vectors."""
    return 512 if ONE in matrices.operands_of(product)[0].shape else 2048


def _pinned(condition: Value) -> list[Value]:
    """The integers that must each have one value for it to hold, which picks iterations as a subscript does."""
    if both := condition.made_by(ops.AND):
        return [x for part in both.args for x in _pinned(part)]
    test = condition.made_by(ops.EQ)
    return list(test.args) if test and test.args[0].type is INT else []

"""A matrix product in vector registers, for the sizes at which BLAS spends much of its time packing and waking threads.

The right factor is copied a panel at a time, which then stays in the first-level cache. The left one is read where it
lies, so both may have any strides. Each tile of the target is summed in registers, and is visited once for each panel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from enzpy.compiler import llvm
from enzpy.compiler.backend.text import Code, Module, llvm_type
from enzpy.compiler.ir.nodes import Op
from enzpy.compiler.ir.types import Type

# Takes `Operands`. The target's rows are dense, and no extent is zero.
TILED = Op("tiled", reads=True, writes=True, cost=1000)

_ROWS = 6  # of a tile: with its vectors across, and one row of the panel, it fills the registers
_PANEL_BYTES = 32 * 1024
_BLOCK_BYTES = 384 * 1024  # of the left factor, which stays in the second-level cache while the panels pass
_LEAST_FOR_A_THREAD = 2**19  # products of two numbers


class Operands(NamedTuple):
    c: str
    x: str
    y: str
    c_pitch: str
    x_row_stride: str
    x_column_stride: str
    y_row_stride: str
    y_column_stride: str
    rows: str
    columns: str
    depth: str
    negated: str
    x_absorbs: str
    y_absorbs: str
    overwrites: str  # whether the target's contents are to be taken for zeros


_TYPES = Operands(*["ptr"] * 3, *["i64"] * 8, *["i1"] * 4)
_PARAMETERS = Operands(*(f"%{name}" for name in Operands._fields))


def most_in_tiles() -> int:
    """Past this many products of two numbers, BLAS gains by packing both factors. On Arm it may have matrix units."""
    host = llvm.host()
    return {512: 2**28, 256: 2**21}.get(host.vector_bits, 0) if host.has_fma else 0


def define_tiled(module: Module, element: Type, attributes: str) -> str:
    """Define the function that `tiled` calls, which takes the frame and `Operands`. Returns its symbol."""
    new = partial(_Writer, module, element, attributes)
    panels = [new().define_panel(vectors) for vectors in range(1, new().most_vectors + 1)]
    serial = new().define_serial(panels)
    return new().define_shared(serial, new().define_task(serial))


def typed(operands: Sequence[str]) -> str:
    return ", ".join(map(" ".join, zip(_TYPES, operands, strict=True)))


class _Writer(Code):
    def __init__(self, module: Module, element: Type, attributes: str) -> None:
        super().__init__(module)
        bits = llvm.host().vector_bits
        self.attributes, self.size, self.scalar = attributes, element.size, llvm_type(element)
        self.lanes, self.most_vectors = bits // (8 * element.size), 4 if bits == 512 else 2
        self.vector, self.suffix = f"<{self.lanes} x {self.scalar}>", f"v{self.lanes}{element.name}"
        self.mask, self.width = f"<{self.lanes} x i1>", self.lanes * self.most_vectors
        self.masks_are_free = bits == 512
        self.most_depth = min(_PANEL_BYTES // (self.width * self.size), 256)

    # Integers, addresses and control flow.

    def op(self, name: str, x: str | int, y: str | int) -> str:
        if name in ("smin", "smax"):
            return self.call("i64", f"llvm.{name}.i64", ("i64", str(x)), ("i64", str(y)))
        return self.let(f"{name} i64 {x}, {y}")

    def ceiling(self, x: str, divisor: str | int) -> str:
        return self.op("udiv", self.op("add", x, self.op("sub", divisor, 1)), divisor)

    def even_share(self, total: str, parts: str, multiple: int) -> str:
        return self.op("mul", self.ceiling(self.ceiling(total, parts), multiple), multiple)

    def moved(self, pointer: str, *steps: tuple[str | int, str | int]) -> str:
        for count, stride in steps:
            pointer = self.let(f"getelementptr {self.scalar}, ptr {pointer}, i64 {self.op('mul', count, stride)}")
        return pointer

    def repeat(
        self, end: str, step: str | int, body: Callable[..., Sequence[str] | None], carried: int = 0
    ) -> Sequence[str]:
        """A loop that runs at least once. It carries vectors, which start at zero."""
        head, done, before = self.new_label("loop"), self.new_label("done"), self.label
        counter, *state = (self.name() for _ in range(1 + carried))
        self.jump(head)
        self.begin(head)
        place = len(self.lines)
        results = body(counter, *state) or ()
        following = self.op("add nuw nsw", counter, step)
        self.fork(self.op("icmp slt", following, end), head, done)
        phis = [(counter, "i64", following), *((x, self.vector, y) for x, y in zip(state, results, strict=True))]
        self.lines[place:place] = [
            f"  {name} = phi {type_} [ zeroinitializer, %{before} ], [ {later}, %{self.label} ]"
            for name, type_, later in phis
        ]
        self.begin(done)
        return results

    def in_pieces(self, total: str, step: str | int, body: Callable[[str, str], None]) -> None:
        """`body` is given where each piece starts, and its length."""
        self.repeat(total, step, lambda start: body(start, self.op("smin", self.op("sub", total, start), step)))

    def either(self, condition: str, then: Callable[[], object], otherwise: Callable[[], object] = tuple) -> None:
        *labels, done = map(self.new_label, ("then", "else", "endif"))
        self.fork(condition, labels[0], labels[1])
        for label, arm in zip(labels, (then, otherwise), strict=True):
            self.begin(label)
            arm()
            self.jump(done)
        self.begin(done)

    def finish(self, name: str, params: str, returns: str = "void") -> str:
        symbol = self.module.symbol(name)
        self.do("ret void" if returns == "void" else f"ret {returns} 0")
        self.define(f"internal {returns} {symbol}({params}) noinline {self.attributes}")
        return symbol

    # Vectors.

    def splat(self, type_: str, value: str) -> str:
        vector = f"<{self.lanes} x {type_}>"
        first = self.let(f"insertelement {vector} poison, {type_} {value}, i64 0")
        return self.let(f"shufflevector {vector} {first}, {vector} poison, <{self.lanes} x i32> zeroinitializer")

    def first_lanes(self, count: str) -> str:
        numbers = ", ".join(f"i32 {lane}" for lane in range(self.lanes))
        limit = self.splat("i32", self.let(f"trunc i64 {count} to i32"))
        return self.let(f"icmp slt <{self.lanes} x i32> <{numbers}>, {limit}")

    def load(self, address: str, mask: str | None = None) -> str:
        if mask is None:
            return self.let(f"load {self.vector}, ptr {address}, align {self.size}")
        operands = ("ptr", address), ("i32", str(self.size)), (self.mask, mask), (self.vector, "zeroinitializer")
        return self.call(self.vector, f"llvm.masked.load.{self.suffix}.p0", *operands)

    def store(self, address: str, value: str, mask: str | None = None) -> None:
        if mask is None:
            self.do(f"store {self.vector} {value}, ptr {address}, align {self.size}")
        else:
            operands = (self.vector, value), ("ptr", address), ("i32", str(self.size)), (self.mask, mask)
            self.call("void", f"llvm.masked.store.{self.suffix}.p0", *operands)

    def fma(self, *operands: str) -> str:
        return self.call(self.vector, f"llvm.fma.{self.suffix}", *((self.vector, x) for x in operands))

    # The functions, innermost first.

    def define_panel(self, vectors: int) -> str:
        """For as many columns as need that many vectors, and no more than `most_depth`."""
        p, width = _PARAMETERS, vectors * self.lanes
        panel = self.slot(f"[{width * self.most_depth} x {self.scalar}]", "panel", 64)
        masks = [*[None] * (vectors - 1), self.first_lanes(self.op("sub", p.columns, width - self.lanes))]
        sign = self.splat(self.scalar, self.let(f"select i1 {p.negated}, {self.scalar} -1.0, {self.scalar} 1.0"))
        adds = self.splat("i1", self.let(f"xor i1 {p.overwrites}, true"))
        loaded = [self.let(f"and {self.mask} {mask}, {adds}") if mask else adds for mask in masks]

        def tile(top: str, height: str) -> None:
            # Below the last row it is worked out again, and not stored.
            rows = [self.op("add", top, self.op("smin", i, self.op("sub", height, 1))) for i in range(_ROWS)]
            targets = [self.moved(p.c, (row, p.c_pitch)) for row in rows]
            sources = [self.moved(p.x, (row, p.x_row_stride)) for row in rows]
            for address in (self.at(target, line) for target in targets for line in range(0, width * self.size, 64)):
                self.call("void", "llvm.prefetch.p0", ("ptr", address), ("i32", "1"), ("i32", "3"), ("i32", "1"))
            sums = self.sum_tile(sources, panel, vectors)

            def put_row(i: int, stored: Sequence[str | None]) -> None:
                for v, mask in enumerate(stored):
                    address = self.moved(targets[i], (v, self.lanes))
                    self.store(address, self.fma(sign, sums[i * vectors + v], self.load(address, loaded[v])), mask)

            def put(stored: Sequence[str | None]) -> None:
                for i in range(_ROWS):
                    self.either(self.op("icmp slt", i, height), partial(put_row, i, stored))

            if self.masks_are_free:
                put(masks)
            else:
                self.either(self.op("icmp eq", p.columns, width), partial(put, [None] * vectors), partial(put, masks))

        self.pack(panel, masks)
        self.in_pieces(p.rows, _ROWS, tile)
        return self.finish("panel", typed(p))

    def sum_tile(self, sources: Sequence[str], panel: str, vectors: int) -> list[str]:
        """If zeros are to win over infinity and NaN, a tile that comes to NaN is summed again with care."""
        p, slots = _PARAMETERS, [self.slot(self.vector, "sum", 64) for _ in range(_ROWS * vectors)]

        def step(multiply_add: Callable[..., str], k: str, *sums: str) -> list[str]:
            row = [self.load(self.moved(panel, (k, vectors * self.lanes), (v, self.lanes))) for v in range(vectors)]
            results: list[str] = []
            for source in sources:
                factor = self.let(f"load {self.scalar}, ptr {self.moved(source, (k, p.x_column_stride))}")
                x = self.splat(self.scalar, factor)
                results += [multiply_add(x, y, sums[len(results) + v]) for v, y in enumerate(row)]
            return results

        def add_up(multiply_add: Callable[..., str]) -> Sequence[str]:
            sums = self.repeat(p.depth, 1, partial(step, multiply_add), len(slots))
            for slot, value in zip(slots, sums, strict=True):
                self.store(slot, value)
            return sums

        def carefully(x: str, y: str, total: str) -> str:
            result = self.fma(x, y, total)
            for factor, absorbs in ((x, p.x_absorbs), (y, p.y_absorbs)):
                is_zero = self.let(f"fcmp oeq {self.vector} {factor}, zeroinitializer")
                wins = self.let(f"and {self.mask} {is_zero}, {self.splat('i1', absorbs)}")
                result = self.let(f"select {self.mask} {wins}, {self.vector} {total}, {self.vector} {result}")
            return result

        def mend() -> None:
            pairs = (self.let(f"fcmp uno {self.vector} {x}, {y}") for x, y in zip(sums[::2], sums[1::2], strict=True))
            lanes = reduce(lambda x, y: self.let(f"or {self.mask} {x}, {y}"), pairs)
            spoilt = self.call("i1", f"llvm.vector.reduce.or.v{self.lanes}i1", (self.mask, lanes))
            onward = self.unless(self.let(f"xor i1 {spoilt}, true"), "spoilt")
            add_up(carefully)
            self.jump(onward)
            self.begin(onward)

        sums = add_up(self.fma)
        self.either(self.let(f"or i1 {p.x_absorbs}, {p.y_absorbs}"), mend)
        return [self.load(slot) for slot in slots]

    def pack(self, panel: str, masks: Sequence[str | None]) -> None:
        p, width = _PARAMETERS, len(masks) * self.lanes

        def copy_row(k: str) -> None:
            for v, mask in enumerate(masks):
                value = self.load(self.moved(p.y, (k, p.y_row_stride), (v, self.lanes)), mask)
                self.store(self.moved(panel, (k, width), (v, self.lanes)), value)

        def gather_columns(first: str) -> None:
            columns = (self.op("smin", self.op("add", first, j), self.op("sub", p.columns, 1)) for j in range(4))
            sources = [self.moved(p.y, (column, p.y_column_stride)) for column in columns]

            def gather_row(k: str) -> None:
                for j, source in enumerate(sources):
                    value = self.let(f"load {self.scalar}, ptr {self.moved(source, (k, p.y_row_stride))}")
                    self.do(f"store {self.scalar} {value}, ptr {self.moved(panel, (k, width), (first, 1), (j, 1))}")

            self.repeat(p.depth, 1, gather_row)

        adjacent = self.op("icmp eq", p.y_column_stride, 1)
        self.either(
            adjacent, lambda: self.repeat(p.depth, 1, copy_row), lambda: self.repeat(str(width), 4, gather_columns)
        )

    def part(self, p: Operands, rows: Sequence[str] = (), columns: Sequence[str] = ()) -> Operands:
        """The product for some of the target's rows or columns, given by their start and their number."""
        if rows:
            c, x = self.moved(p.c, (rows[0], p.c_pitch)), self.moved(p.x, (rows[0], p.x_row_stride))
            p = p._replace(c=c, x=x, rows=rows[1])
        if columns:
            c, y = self.moved(p.c, (columns[0], 1)), self.moved(p.y, (columns[0], p.y_column_stride))
            p = p._replace(c=c, y=y, columns=columns[1])
        return p

    def define_serial(self, panels: Sequence[str]) -> str:
        whole = _PARAMETERS
        most_rows = _BLOCK_BYTES // (self.most_depth * self.size)
        height = self.even_share(whole.rows, self.ceiling(whole.rows, most_rows), _ROWS)
        depth = self.even_share(whole.depth, self.ceiling(whole.depth, self.most_depth), 1)

        def run(p: Operands, choices: Sequence[str]) -> None:
            widest = partial(self.do, f"call void {choices[-1]}({typed(p)})")
            if len(choices) == 1:
                return widest()
            is_needed = self.op("icmp sgt", p.columns, (len(choices) - 1) * self.lanes)
            return self.either(is_needed, widest, partial(run, p, choices[:-1]))

        def layer(p: Operands, start: str, length: str) -> None:
            x, y = self.moved(p.x, (start, p.x_column_stride)), self.moved(p.y, (start, p.y_row_stride))
            overwrites = self.let(f"and i1 {p.overwrites}, {self.op('icmp eq', start, 0)}")
            p = p._replace(x=x, y=y, depth=length, overwrites=overwrites)
            self.in_pieces(p.columns, self.width, lambda *columns: run(self.part(p, columns=columns), panels))

        self.in_pieces(
            whole.rows, height, lambda *rows: self.in_pieces(whole.depth, depth, partial(layer, self.part(whole, rows)))
        )
        return self.finish("product", typed(whole))

    def define_task(self, serial: str) -> str:
        """`%shared` holds the operands, then how many rows and how many columns make one task."""
        *values, height, width = (
            self.let(f"load {type_}, ptr {self.at('%shared', 8 * k)}")
            for k, type_ in enumerate((*_TYPES, "i64", "i64"))
        )
        p = Operands(*values)
        across = self.ceiling(p.columns, width)
        top, left = (self.op("mul", self.op(op, "%task", across), n) for op, n in (("udiv", height), ("urem", width)))
        rows = top, self.op("smin", self.op("sub", p.rows, top), height)
        columns = left, self.op("smin", self.op("sub", p.columns, left), width)
        self.do(f"call void {serial}({typed(self.part(p, rows, columns))})")
        return self.finish("task", "ptr %frame, ptr %shared, i64 %task", "i32")

    def define_shared(self, serial: str, task: str) -> str:
        """Threads share the target's longer side. Each element is summed in the same order, however many they are."""
        p = _PARAMETERS
        affordable = self.op("udiv", self.op("mul", self.op("mul", p.rows, p.columns), p.depth), _LEAST_FOR_A_THREAD)
        threads = self.op("smin", affordable, self.call("i64", "enzpy_threads"))

        def together() -> None:
            is_tall = self.op("icmp sgt", p.rows, p.columns)
            height = self.let(f"select i1 {is_tall}, i64 {self.even_share(p.rows, threads, _ROWS)}, i64 {p.rows}")
            share = self.even_share(p.columns, threads, self.width)
            width = self.let(f"select i1 {is_tall}, i64 {p.columns}, i64 {share}")
            shared = self.slot(f"[{len(p) + 2} x i64]", "shared")
            for k, (type_, value) in enumerate(zip((*_TYPES, "i64", "i64"), (*p, height, width), strict=True)):
                self.do(f"store {type_} {value}, ptr {self.at(shared, 8 * k)}")
            tasks = self.op("mul", self.ceiling(p.rows, height), self.ceiling(p.columns, width))
            self.call("i32", "enzpy_parallel", ("ptr", "%frame"), ("ptr", task), ("ptr", shared), ("i64", tasks))

        self.either(self.op("icmp sgt", threads, 1), together, lambda: self.do(f"call void {serial}({typed(p)})"))
        return self.finish("tiled", f"ptr %frame, {typed(p)}")

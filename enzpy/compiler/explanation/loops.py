"""Reads how the finished code runs its loops: in vectors, on threads, or as kernels with atomic sums."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from enzpy.compiler import llvm
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.backend.ptx.hazards import Hazards
from enzpy.compiler.backend.ptx.storage import Storage
from enzpy.compiler.driver import Compilation
from enzpy.compiler.explanation.findings import Finding, found, in_users_code
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.launches import is_launch
from enzpy.compiler.ir.nodes import Block, Function, Stmt
from enzpy.compiler.job.launch_shape import SHARED_LIMITS
from enzpy.errors import Span

Anchor = tuple[int, int]


def of_code(compilation: Compilation) -> Iterator[Finding]:
    for place, text in compilation.ir.remarks:
        if span := in_users_code(place):
            yield Finding(span, "loop", text)
    yield from _on_gpu(compilation.ir) if compilation.ir.on_device else _on_cpu(compilation)


def _on_gpu(function: Function) -> Iterator[Finding]:
    aliases = Aliases(function)
    for launch in filter(is_launch, function.body.walk()):
        if launch.loop.cold:
            continue
        yield from found(launch, "loop", f"runs as a kernel, with {launch.launch.threads} threads in a block")
        contended = Hazards(launch, Storage(launch, aliases, max(SHARED_LIMITS))).contended
        for stmt in launch.walk():
            if stmt in contended and stmt.op is ops.ACCUMULATE:
                yield from found(stmt, "atomic", "several threads may add to the same element")


def _on_cpu(compilation: Compilation) -> Iterator[Finding]:
    places: dict[Anchor | None, Span] = {}
    widths: dict[Anchor | None, list[int]] = defaultdict(list)  # of each loop that a line has become
    left_to_llvm = set()
    for loop in _loops(compilation.ir.body):
        if loop.loop.schedule == "tasks":
            share = next((stmt for stmt in loop.body.stmts if stmt.op is ops.FOR and stmt.span != loop.span), loop)
            yield from found(share, "loop", "shared among threads when there is enough work")
        elif span := in_users_code(loop.span):
            places.setdefault(span.anchor, span)
            if loop.loop.lanes:
                widths[span.anchor].append(loop.loop.lanes)
            else:
                left_to_llvm.add(span.anchor)
    for (anchor, _), width in _widths_in(llvm.optimise(compilation.llvm)).items() if left_to_llvm else ():
        if anchor in left_to_llvm:
            widths[anchor].append(width)
    yield from (Finding(places[anchor], "loop", _verdict(each)) for anchor, each in widths.items())


def _loops(block: Block) -> Iterator[Stmt]:
    """Those that are shared among threads or run in lanes, and the innermost of the others."""
    for stmt in block.stmts:
        if stmt.loop.cold:
            continue
        if stmt.op in ops.LOOPS and (
            stmt.loop.lanes or stmt.loop.schedule == "tasks" or stmt.body.ops.isdisjoint(ops.LOOPS)
        ):
            yield stmt
        for nested in () if stmt.loop.lanes else stmt.blocks:
            yield from _loops(nested)


def _widths_in(text: str) -> Counter[tuple[Anchor, str]]:
    """How many elements at a time LLVM has made each loop take, by the origins that `Lowering.loop_tag` wrote."""
    nodes = dict(re.findall(r"^(!\d+) = (?:distinct )?!\{(.*)\}$", text, re.MULTILINE))
    widths: Counter[tuple[Anchor, str]] = Counter()
    for block in text.split("\n\n"):
        for node in re.findall(r"!llvm\.loop (!\d+)", block):
            notes = " ".join(nodes.get(name, "") for name in nodes[node].split(", ")[1:])
            origin = re.search(r'"enzpy\.origin", i32 (\d+), i32 (-?\d+), !"(loop[^"]*)"', notes)
            is_cold = 'vectorize.enable", i1 false' in notes and '"llvm.loop.unroll.disable"' in notes
            if origin and not is_cold:
                lanes = re.findall(r"<(\d+) x ", block) if "llvm.loop.isvectorized" in notes else ()
                key = ((int(origin[1]), int(origin[2])), origin[3])
                widths[key] = max(widths[key], 1, *map(int, lanes))
    return widths


def _verdict(widths: list[int]) -> str:
    vectorised = sum(width > 1 for width in widths)
    if not vectorised:
        return "not vectorised"
    if vectorised == len(widths):
        return f"vectorised, up to {max(widths)} iterations at a time"
    return f"vectorised in {vectorised} of the {len(widths)} loops that this line became"

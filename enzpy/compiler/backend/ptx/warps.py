"""LLVM for what the threads of a warp do together."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from enzpy.compiler.backend.text import Code
from enzpy.compiler.ir.launches import WARP

EVERY_LANE = "-1"
Combine = Callable[[str, str], str]


@contextmanager
def when(code: Code, condition: str) -> Iterator[None]:
    then, done = code.new_label("then"), code.new_label("endif")
    code.fork(condition, then, done)
    code.begin(then)
    yield
    code.jump(done)
    code.begin(done)


def shuffle(code: Code, mode: str, type_: str, value: str, lane: str, members: str = EVERY_LANE) -> str:
    """`lane` is an i32: a lane for the mode "idx", and a distance for "down" and "bfly"."""

    def word(part: str) -> str:
        operands = (("i32", operand) for operand in (members, part, lane, str(WARP - 1)))
        return code.call("i32", f"llvm.nvvm.shfl.sync.{mode}.i32", *operands)

    if type_ == "i1":
        return code.let(f"trunc i32 {word(code.let(f'zext i1 {value} to i32'))} to i1")
    if type_ == "float":
        return code.let(f"bitcast i32 {word(code.let(f'bitcast float {value} to i32'))} to float")
    halves = code.let(f"bitcast {type_} {value} to <2 x i32>")
    for k in range(2):
        moved = word(code.let(f"extractelement <2 x i32> {halves}, i32 {k}"))
        halves = code.let(f"insertelement <2 x i32> {halves}, i32 {moved}, i32 {k}")
    return code.let(f"bitcast <2 x i32> {halves} to {type_}")


def reduce_whole_warp(code: Code, type_: str, value: str, combine: Combine) -> str:
    """Every lane gets the result."""
    for step in (16, 8, 4, 2, 1):
        value = combine(value, shuffle(code, "bfly", type_, value, str(step)))
    return value


def reduce_warp(code: Code, type_: str, value: str, combine: Combine, thread: str, threads: int) -> str:
    """The first lane gets the result. `thread` is an i32, and the block's last warp may be short."""
    if threads % WARP == 0:
        return reduce_whole_warp(code, type_, value, combine)
    short = code.let(f"icmp uge i32 {thread}, {threads - threads % WARP}")
    members = code.let(f"select i1 {short}, i32 {2 ** (threads % WARP) - 1}, i32 {EVERY_LANE}")
    for step in (step for step in (16, 8, 4, 2, 1) if step < threads):
        exists = code.let(f"icmp ult i32 {thread}, {threads - step}")
        distance = code.let(f"select i1 {exists}, i32 {step}, i32 0")
        combined = combine(value, shuffle(code, "down", type_, value, distance, members))
        value = code.let(f"select i1 {exists}, {type_} {combined}, {type_} {value}")
    return value


def add_atomically(code: Code, address: str, type_: str, value: str) -> None:
    code.let(f"atomicrmw fadd ptr {address}, {type_} {value} monotonic")


def add_as_warp(code: Code, address: str, type_: str, value: str, lane: str) -> None:
    """One atomic if the whole warp is here with one address, and else one for each thread."""
    total, adds = code.slot(type_, "total"), code.slot("i1", "adds")
    code.do(f"store {type_} {value}, ptr {total}")
    code.do(f"store i1 true, ptr {adds}")
    with when(code, code.let(f"icmp eq i32 {code.call('i32', 'llvm.nvvm.activemask')}, {EVERY_LANE}")):
        operands = ("i32", EVERY_LANE), ("i64", code.let(f"ptrtoint ptr {address} to i64"))
        matched = code.call("{ i32, i1 }", "llvm.nvvm.match.all.sync.i64p", *operands)
        with when(code, code.let(f"extractvalue {{ i32, i1 }} {matched}, 1")):
            summed = reduce_whole_warp(code, type_, value, lambda a, b: code.let(f"fadd {type_} {a}, {b}"))
            code.do(f"store {type_} {summed}, ptr {total}")
            code.do(f"store i1 {code.let(f'icmp eq i32 {lane}, 0')}, ptr {adds}")
    with when(code, code.let(f"load i1, ptr {adds}")):
        add_atomically(code, address, type_, code.let(f"load {type_}, ptr {total}"))

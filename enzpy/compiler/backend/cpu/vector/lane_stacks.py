"""The tape of a `while` in a loop that runs in lanes. Each lane has a height of its own in one interleaved stack."""

from __future__ import annotations

from enzpy.compiler.backend.cpu.vector.vectors import Vectors
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Stmt, Value
from enzpy.compiler.ir.types import BOOL, F32, F64, INT, Type

_END, _BASE = 8, 16  # in `%Stack` of `runtime/support/layout.ll`


class LaneStacks:
    def __init__(self, v: Vectors) -> None:
        self.v, self.code = v, v.code
        self.heights: dict[Value, str] = {}  # where each stack's are kept

    def lower(self, stmt: Stmt) -> None:
        v, code, words = self.v, self.code, self.v.type(INT)
        if stmt.op is ops.NEW_STACK:
            v.scalar.statements([stmt])
            self.heights[stmt.result] = code.slot(words, "heights", 64)
            code.do(f"store {words} zeroinitializer, ptr {self.heights[stmt.result]}")
            return
        stack, place, pushes = v.scalar[stmt.args[0]], self.heights[stmt.args[0]], stmt.op is ops.PUSH
        before, count = code.let(f"load {words}, ptr {place}"), len(stmt.args[1:] if pushes else stmt.results)
        after = v.where(
            v.mask, INT, code.let(f"add {words} {before}, splat (i64 {count if pushes else -count})"), before
        )
        code.do(f"store {words} {after}, ptr {place}")
        if pushes:
            self.make_room(stack, v.reduce("smax", INT, after), 8 * v.width * count, stmt)
        rows = code.let(f"mul {words} {before if pushes else after}, splat (i64 {v.width})")
        base, first = code.let(f"load ptr, ptr {code.at(stack, _BASE)}"), code.let(f"add {words} {rows}, {v.ramp(1)}")
        mask, overload = (v.type(BOOL), v.mask or "splat (i1 true)"), f"v{v.width}i64.v{v.width}p0"
        for k, value in enumerate(stmt.args[1:] if pushes else stmt.results):
            addresses = code.let(f"getelementptr i64, ptr {code.at(base, 8 * v.width * k)}, {words} {first}")
            where = (f"<{v.width} x ptr>", f"align 8 {addresses}")
            if pushes:
                bits = self.converted(v.vector(value), value.type, to_words=True)
                code.call("void", f"llvm.masked.scatter.{overload}", (words, bits), where, mask)
            else:
                bits = code.call(words, f"llvm.masked.gather.{overload}", where, mask, (words, "zeroinitializer"))
                v.vectors[value] = self.converted(bits, value.type, to_words=False)

    def make_room(self, stack: str, height: str, more: int, push: Stmt) -> None:
        code = self.code
        base, end = (code.let(f"load ptr, ptr {code.at(stack, field)}") for field in (_BASE, _END))
        wanted = code.at(base, code.let(f"mul i64 {height}, {8 * self.v.width}"))
        onward = code.unless(code.let(f"icmp ule ptr {wanted}, {end}"), "grow")
        code.do(f"store ptr {end}, ptr {stack}")  # all of it is to be kept
        self.v.scalar.grow(stack, more, push.span)
        code.jump(onward)
        code.begin(onward)

    def converted(self, vector: str, type_: Type, to_words: bool) -> str:
        """Between a value and the word that holds it."""
        own, words, width = self.v.type(type_), self.v.type(INT), self.v.width
        if type_ is F32:
            halves = f"<{width} x i32>"
            steps = [("bitcast", own, halves), ("zext", halves, words)]
            back = [("trunc", words, halves), ("bitcast", halves, own)]
        elif type_ is F64:
            steps, back = [("bitcast", own, words)], [("bitcast", words, own)]
        else:
            steps, back = [("zext", own, words)] * (type_ is BOOL), [("trunc", words, own)] * (type_ is BOOL)
        for how, source, target in steps if to_words else back:
            vector = self.code.let(f"{how} {source} {vector} to {target}")
        return vector

"""Random nests of IR: whatever the analyses prove of their accesses, a plain enumeration must confirm."""

import itertools
import os
import random

import pytest

from enzpy.compiler.analysis.accesses import Accesses
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.overwrites import Overwrites
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import ONE, Access, Function, Value, const, literal
from enzpy.compiler.ir.parser import parse
from enzpy.compiler.ir.types import F64, INT, pointer

SEEDS = range(int(os.environ.get("ENZPY_NESTS", "300")))


@pytest.mark.parametrize(("count", "independent"), [("%m", True), ("%fewer", True), ("%more", False), ("%n", False)])
def test_rows_that_are_indexed_by_hand(count, independent):
    function = parse(f"""\
func f(%x: *f64, %n: size, %m: size):
  %fewer = sub %m, 1
  %more = add %m, 1
  for %i in range(%n):
    %row = mul %i, %m
    for %j in range({count}):
      %k = add %row, %j
      store %x[%k], 1.0
""")
    assert Accesses(function.body.stmts[-1], Aliases(function)).meet_only_in_sums() == independent


def random_nest(rng):
    array, n, m = Value(pointer(F64)), Value(INT, "n", 0, 2**48), Value(INT, "m", 0, 2**48)
    b, rank = Builder([array, n, m]), rng.choice([1, 2, 2])

    def index(counters):
        x, y = rng.choice(counters), rng.choice([*counters, n, m, ONE])
        forms = [
            *[lambda: x] * 5,
            *[lambda: b.add(b.mul(rng.choice([counters[0], x]), rng.choice([m, m, n])), counters[-1])] * 3,
            lambda: b.add(b.mul(b.add(b.mul(counters[0], m), x), n), y),
            lambda: b.add(x, y),
            lambda: b.sub(b.sub(y, x), 1),
            lambda: b.add(b.mul(x, rng.choice([2, 3])), rng.choice([0, 1, y])),
            lambda: b.emit(rng.choice([ops.MIN, ops.MAX]), x, y),
            lambda: b.emit(rng.choice([ops.FLOOR_DIV, ops.MOD]), x, rng.choice([2, b.add(m, 1)])),
            lambda: const(INT, rng.randrange(2)),
        ]
        return rng.choice(forms)()

    def statement(counters):
        kind = rng.choice(["load", "store", "store", "accumulate", *["loop", "loop", "if"] * (len(counters) < 3)])
        if kind == "loop":
            count = rng.choice([n, m, const(INT, 2), counters[-1], b.sub(n, counters[-1])])
            b.loop(count, (), lambda j, _: block([*counters, j]))
        elif kind == "if":
            test = b.emit(rng.choice([ops.LT, ops.EQ]), index(counters), rng.choice([*counters, m]))
            b.branch(test, lambda: statement(counters))
        else:
            access = Access(array, tuple(index(counters) for _ in range(rank)), (m, ONE)[-rank:])
            b.load(access) if kind == "load" else getattr(b, kind)(access, const(F64, 1))

    def block(counters):
        for _ in range(rng.choice([1, 2])):
            statement(counters)

    b.loop(n, (), lambda i, _: block([i]))
    return Function("nest", b.root.block())


def touches(block, env):
    """Each access as it is made: the statement, its subscripts, and the values at that time."""
    for stmt in block.stmts:
        args = [env.get(x, literal(x)) for x in stmt.args]
        if stmt.op.pure:
            env[stmt.result] = stmt.op.fold(*args) if stmt.op.fold else args[1 if args[0] else 2]
        elif stmt.op is ops.FOR:
            for env[stmt.body.params[0]] in range(args[0]):
                yield from touches(stmt.body, env)
        elif stmt.op is ops.IF:
            yield from touches(stmt.blocks[not args[0]], env)
        else:
            yield stmt, tuple(args[1 : 1 + len(stmt.access.subscripts)]), dict(env)


def meetings(function):
    """The pairs of statements that touch one element, the earlier first, and whether in two outermost iterations."""
    counter, found = function.body.stmts[-1].body.params[0], set()
    for sizes in itertools.product((1, 2, 4), (0, 1, 2, 3)):
        seen = {}
        for stmt, element, env in touches(function.body, dict(zip(function.body.params[1:], sizes, strict=True))):
            found |= {(other, stmt, i != env[counter]) for other, i in seen.get(element, ())}
            seen.setdefault(element, set()).add((stmt, env[counter]))
    return found


def test_what_is_proved_of_a_nest_holds():
    independent = kept = 0
    for seed in SEEDS:
        function = random_nest(random.Random(seed))
        loop, aliases, met = function.body.stmts[-1], Aliases(function), meetings(function)
        if Accesses(loop, aliases).meet_only_in_sums():
            independent += ops.STORE in loop.ops
            assert all(a.op is b.op is not ops.STORE for a, b, carried in met if carried), seed
        overwrites = Overwrites(function.body, aliases)
        for load in (stmt for stmt in loop.walk() if stmt.op is ops.LOAD):
            if not overwrites.changes_after(load, load.args[0]):
                kept += ops.STORE in loop.ops
                assert not any(a is load and b.op.writes for a, b, _ in met), seed
    assert min(independent, kept) > len(SEEDS) // 50

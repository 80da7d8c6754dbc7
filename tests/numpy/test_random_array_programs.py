"""Random whole-array programs that write through overlapping views, so that fusion has every chance to be wrong."""

import linecache
import random

import numpy as np
import pytest
from reference import check, sample

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

# `p` and `q` are square matrices and `u` and `v` vectors, all of one size. `r` and `o` have axes of length 1.
VECTORS = ("{v}", "{v}", "{v}[::-1]", "{m}[0]", "{m}[k]", "{m}[:, -1]", "{m}.T[1]")
MATRICES = ("{m}", "{m}", "{m}.T", "{m}[::-1]", "{m}[:, ::-1]")
READ_VECTORS = (
    *("np.roll({V}, k)", "{V}[index]", "np.diag({M})", "({M}).sum(0)", "({M}).max(1)", "({M}).mean(axis=1)"),
    *("np.cumsum({V})", "np.append(({V})[1:], ({V})[0])", "({V} * o)", "({V} - ({V})[:1])", "({V} * ({M})[1, 0])"),
    *("np.sin({V})", "({V} * {V})", "({V} - {V})", "np.where({V} > 1.01, {V}, 0.5)", "({V} * np.mean({M}))"),
)
READ_MATRICES = (
    *("({M} * {V})", "({M} + ({V})[:, None])", "({M} * r)", "({M} - {M})", "np.cos({M})", "({M}).T", "np.triu({M})"),
    *("({M})[index]", "({V} + r.T)", "({M}).reshape(-1)[::-1].reshape(p.shape)", "({M}).copy()"),
)


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def place(self, kinds):
        return self.random.choice(kinds).format(v=self.random.choice("uvw"), m=self.random.choice("pqs"))

    def expression(self, rank, depth):
        if depth == 0 or self.random.random() < 0.2:
            return self.place(VECTORS if rank == "V" else MATRICES)
        text = self.random.choice(READ_VECTORS if rank == "V" else READ_MATRICES)
        for operand in "VM":
            while f"{{{operand}}}" in text:
                text = text.replace(f"{{{operand}}}", self.expression(operand, depth - 1), 1)
        return text

    def statements(self, count, indent):
        for _ in range(count):
            rank, kind = self.random.choice("VM"), self.random.randrange(8)
            value, target = self.expression(rank, 2), self.place(VECTORS if rank == "V" else MATRICES)
            if kind < 3:
                yield f"{indent}{self.random.choice('uvw' if rank == 'V' else 'pqs')} = {value} * 0.5"
            elif kind < 7:
                key, part = self.random.choice([("...", "..."), ("1:", ":-1"), (":-1", "1:"), ("index", "...")])
                yield f"{indent}{target}[{key}] {self.random.choice(['=', '-=', '*='])} 0.5 * ({value})[{part}]"
            elif len(indent) < 12:
                yield f"{indent}{self.random.choice(['for k in range(len(u) - 1):', 'if u[0] > v[1] + 0.01:'])}"
                yield from self.statements(2, indent + "    ")
        yield f"{indent}pass"


def program(seed):
    lines = ["def f(p, q, u, v, r, o, index):", "    k, s, w = 1, p * q, u + v", *Writer(seed).statements(5, "    ")]
    source = "\n".join([*lines, "    return np.sum(np.sin(s) * p - q) + np.sum(np.cos(w) * u - v)\n"])
    filename, namespace = f"<array program {seed}>", {"np": np}
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    return namespace["f"], source


@pytest.mark.parametrize("seed", range(4))
def test_a_random_program(seed):
    f, source = program(seed)
    print(source)
    arrays = [sample(*shape, seed=k) for k, shape in enumerate([(3, 3), (3, 3), (3,), (3,), (1, 3), (1,)])]
    arrays[4] = arrays[4][:, : 1 if seed % 2 and "r.T" not in source else 3]
    check(f, *arrays, np.array([2, -1, 0]), modes=("jit", "reverse"))

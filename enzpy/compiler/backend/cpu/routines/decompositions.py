"""Orthogonal decompositions. LAPACK is called as NumPy calls it, so that the vectors have the same signs."""

from __future__ import annotations

from enzpy.compiler.backend.cpu.routines.fortran import Argument, Fortran, Letter, dense
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.matrices import Matrix
from enzpy.compiler.ir.nodes import ONE, ZERO, Access, Value
from enzpy.compiler.ir.types import F64


def _syevd(b: Fortran, values: Matrix, vectors: Matrix | None, a: Matrix, lower: Value) -> Value:
    def run() -> Value:
        n, work = a.rows, b.copy_by_columns(a)
        head = ("V" if vectors else "N", Letter(b, lower, "L", "U"), n, work.pointer, n, values.pointer)
        count = b.add(b.mul(n, 5), 3)
        integers = b.alloc(b.integer, count)
        status = b.with_workspace(lambda space, size: b.lapack("syevd", *head, space, size, integers, count))
        if vectors:
            dense(vectors).assign(b, work)
        return status

    return b.unless_empty(a.rows, run)


def eigh(b: Fortran, values: Matrix, vectors: Matrix, a: Matrix, lower: Value, *_: Value) -> Value:
    return _syevd(b, values, vectors, a, lower)


def eigvalsh(b: Fortran, values: Matrix, a: Matrix, lower: Value, *_: Value) -> Value:
    return _syevd(b, values, None, a, lower)


def eighr(b: Fortran, values: Matrix, vectors: Matrix, a: Matrix, lower: Value, *_: Value) -> Value:
    """By the driver that SciPy prefers."""

    def run() -> Value:
        n, work, found = a.rows, b.copy_by_columns(a), b.new_by_columns(*a.shape)
        head = ("V", "A", Letter(b, lower, "L", "U"), n, work.pointer, n, 0.0, 1.0, 1, n, 0.0, b.alloc(b.integer, ONE))
        outputs, count = (values.pointer, found.pointer, n, b.alloc(b.integer, b.mul(n, 2))), b.mul(n, 10)
        integers = b.alloc(b.integer, count)
        status = b.with_workspace(lambda space, size: b.lapack("syevr", *head, *outputs, space, size, integers, count))
        dense(vectors).assign(b, found)
        return status

    return b.unless_empty(a.rows, run)


def _gesdd(b: Fortran, job: Argument, u: Matrix, values: Matrix, vt: Matrix, a: Matrix) -> Value:
    """`u` and `vt` lie by columns. LAPACK may never finish if the matrix is not finite, so that is a failure."""
    work, integers = b.copy_by_columns(a), b.alloc(b.integer, b.mul(values.rows, 8))
    head = (job, *a.shape, work.pointer, a.rows, values.pointer, u.pointer, u.rows, vt.pointer, vt.rows)

    def run() -> list[Value]:
        return [b.with_workspace(lambda space, size: b.lapack("gesdd", *head, space, size, integers))]

    return b.branch(work.T.is_finite(b), run, lambda: [ONE])[0]


def _set_to_identity(b: Fortran, matrix: Matrix) -> None:
    matrix.fill(b, lambda i, j: b.cast(b.eq(i, j), F64))


def svd(b: Fortran, u: Matrix, values: Matrix, vt: Matrix, a: Matrix, *options: Value) -> Value:
    def run() -> list[Value]:
        left, right = b.new_by_columns(*u.shape), b.new_by_columns(*vt.shape)
        status = _gesdd(b, Letter(b, options[-1], "A", "S"), left, values, right, a)
        dense(u).assign(b, left)
        dense(vt).assign(b, right)
        return [status]

    def of_nothing() -> list[Value]:
        _set_to_identity(b, dense(u))
        _set_to_identity(b, dense(vt))
        return [ZERO]

    return b.branch(b.lt(0, values.rows), run, of_nothing)[0]


def svdvals(b: Fortran, values: Matrix, a: Matrix, *_: Value) -> Value:
    unused = b.new_by_columns(ONE, ONE)
    return b.unless_empty(values.rows, lambda: _gesdd(b, "N", unused, values, unused, a))


def pinv(b: Fortran, inverse: Matrix, a: Matrix, cutoff: Matrix, *_: Value) -> Value:
    m, n = a.shape

    def run() -> Value:
        u, values, vt = b.new_by_columns(m, n), Matrix.new(b, F64, n, ONE), b.new_by_columns(n, n)
        status = _gesdd(b, "S", u, values, vt, a)
        least = b.mul(b.load(Access(cutoff.pointer)), b.load(values.at(ZERO, ZERO)))

        def divided(i: Value, j: Value) -> Value:
            value = b.load(values.at(i, ZERO))
            return b.select(b.lt(least, value), b.emit(ops.DIV, b.load(vt.at(i, j)), value), 0.0)

        vt.fill(b, divided)
        b.call("gemm", "N", "N", m, n, n, 1.0, u.pointer, m, vt.pointer, n, 0.0, inverse.pointer, m)
        return status

    return b.unless_empty(n, run)


def qr(b: Fortran, q: Matrix, r: Matrix, a: Matrix, *_: Value) -> None:
    (m, n), q, r = a.shape, dense(q), dense(r)
    rank = b.min(m, n)

    def run() -> None:
        work, scales = b.new_by_columns(m, b.max(n, q.columns), zeroed=True), b.alloc(F64, rank)
        work.first_columns(n).assign(b, a)
        b.with_workspace(lambda space, size: b.lapack("geqrf", m, n, work.pointer, m, scales, space, size))
        r.fill(b, lambda i, j: b.select(b.le(i, j), b.load(work.at(i, j)), 0.0))
        b.with_workspace(lambda space, size: b.lapack("orgqr", *q.shape, rank, work.pointer, m, scales, space, size))
        q.assign(b, work)

    b.branch(b.lt(0, rank), run, lambda: _set_to_identity(b, q))

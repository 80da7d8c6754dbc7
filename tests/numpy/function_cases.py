"""Calls of every NumPy function that enzpy has. The names of a case's parameters say what it is given: see `draw`."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def draw(name, sizes, dtype, rng):
    n, m, k = sizes
    if name == "i":  # indices into an axis of size n
        return rng.integers(-n, max(n, 1), m if n else 0)
    if name == "n":
        return n
    shape = {"v": (n,), "w": (n,), "u": (m,), "a": (n, m), "b": (n, m), "f": (m, n), "q": (n, n), "c": (k, n, m)}
    shape |= {"s": (), "column": (n, 1), "one": (1,)}
    values = np.asarray(rng.uniform(-2, 2, shape[name]) * (1 if np.dtype(dtype).kind == "f" else 3)).astype(dtype)
    return values.T if name == "f" else values[()]  # `f` is like `a`, but is in Fortran's order


def in_place(v, w, a, i):
    x, y, z = v.copy(), a.copy(), np.copy(w)
    np.copyto(x, w, where=v > 0)
    np.add.at(y, i, a[i] * 2)
    np.subtract.at(z, i, 1)
    np.multiply.at(x, i, 2)
    np.maximum.at(z, i, v[i])
    np.minimum.at(x, i, w[i])
    np.fill_diagonal(y, v)
    return x, y, z


def more_in_place(v, w, a, i):
    x, y, z, flags = v * 1.0, a.copy(), w.copy(), v > 0
    np.divide.at(x, i, 2.0)
    np.logical_or.at(flags, i, w[i] > 1)
    np.logical_and.at(flags, i, w[i] > -1)
    np.put(z, i, v)
    y.put(i, w)
    np.putmask(x, w > 1, v[::-1])
    np.put_along_axis(y, np.argmax(a, axis=1, keepdims=True), 0, axis=1)
    return x, y, z, flags


def filled_and_sorted(v, s):
    x, y, z = np.empty(len(v), v.dtype), np.empty_like(v), v.copy()
    x.fill(s)
    y[:] = 1
    z.sort()
    return x, y, z


def outputs(a, b, u):
    x, y = a * 1.0, u * 1.0
    np.sum(x, axis=0, out=y)
    np.exp(b, out=x, where=a > 0)
    np.clip(y, 0, 1, out=y)
    return x, y, np.add(a, b, dtype=np.float64)


# Given nothing, NumPy answers these with NaN, or with another dtype or rank than usual.
NEED_ELEMENTS = ("convert", "linspace", "median", "quantile", "interp", "polyval", "cov", "bincount", "series")
NEED_NUMPY_2_1 = {
    "unstack": lambda a: (np.unstack(a[None])[0], np.cumulative_sum(a, axis=1, include_initial=True)),
}
CASES = {
    # Broadcasting.
    "broadcast": lambda a, u, column, one: (a + u * column, one * u - column * one, a * one + a),
    "broadcast_to": lambda u, column, n: (np.broadcast_to(u, (n, len(u))), *np.broadcast_arrays(u, column)),
    "broadcast_shapes": lambda a, u: np.broadcast_shapes(a.shape, u.shape, (1, 1, 1)),
    "outputs": outputs,
    "where": lambda a, u, s: (np.where(a > 0, u, 0), np.where(u, s, a), np.where(a > 0, 1, 2.5), *np.where(a > 0)),
    "clip": lambda v, w: (np.clip(v, -1, 1), v.clip(max=w), np.clip(v, w, None), np.nan_to_num(v), np.sinc(v)),
    "round": lambda v: (np.round(v), np.around(v, 1), (v * 20).round(-1), np.fix(v), *np.modf(v), *np.divmod(v, 2)),
    "closeness": lambda v, w: (np.isclose(v, w, 0.5), np.allclose(v, v), np.array_equal(v, w), np.array_equal(v, v)),
    "infinities": lambda v: (np.isposinf(1.0 / np.floor(v)), np.isneginf(-1.0 / np.floor(v))),
    "select": lambda v, w: (np.select([v > 1, v > 0], [w, v * v], 3), np.piecewise(v, [v < 0], [lambda x: x * x, 1])),
    "apply_along_axis": lambda c: (np.apply_along_axis(np.sum, 1, c), np.apply_along_axis(lambda x: x * x[0], 0, c)),
    "vectorize": lambda a, u: (np.vectorize(lambda x, y: x * y if x > y else y / 2, [float])(a, u),),
    "ldexp": lambda u, i: (np.ldexp(u[: len(i)], i), np.choose(i % 2, [u[: len(i)], 1])),
    # Attributes and views.
    "queries": lambda a: (np.shape(a), np.ndim(a), np.size(a), np.size(a, 1), a.size, a.ndim, a.nbytes, a.itemsize),
    "real": lambda v: (v.real, v.imag, np.real(v), np.imag(v), v.conj(), v.conjugate(), np.isscalar(v)),
    "transpose": lambda c: (c.T, c.mT, np.transpose(c, (1, 2, 0)), c.transpose(2, 0, 1), np.permute_dims(c)),
    "move_axes": lambda c: (np.swapaxes(c, 0, 2), c.swapaxes(1, 0), np.moveaxis(c, 0, -1), np.matrix_transpose(c)),
    "unit_axes": lambda v, s: (np.expand_dims(v, (0, 2)), np.squeeze(v[None], 0), v[:, None].squeeze(axis=1)),
    "at_least": lambda v, s: (np.atleast_1d(s), *np.atleast_2d(v, s), np.atleast_3d(v), np.atleast_3d(v[None])),
    "flip": lambda a: (np.flip(a), np.flipud(a), np.fliplr(a), np.rot90(a), np.rot90(a, -1), np.rot90(a, 2)),
    "diagonal": lambda a, c: (np.diagonal(c, 1, 1, 2), a.diagonal(-1), np.diag(a, 2), np.diagonal(a, -9)),
    "windows": lambda a: (sliding_window_view(a, 2, axis=0), sliding_window_view(a, (1, 2))),
    "reshape": lambda c, f: (c.reshape(len(c), -1), np.reshape(f, (-1, 1)), f.reshape(f.shape[::-1], order="F")),
    "reshape_slices": lambda c: (c[:, ::-1].reshape(-1, c.shape[2]), c[::2].reshape(-1), c.T.reshape(-1, len(c))),
    "ravel": lambda a, f: (np.ravel(f), a.ravel("F"), f.flatten(), a.flat[::2], np.ascontiguousarray(f)),
    "fortran": lambda a: (
        np.asfortranarray(a),
        np.asarray(a, order="F"),
        np.zeros(a.shape, order="F") + a,
        a.copy(order="F"),
    ),
    "split": lambda a: (*np.split(a, [1, -1]), *np.array_split(a, 3, axis=1), *np.hsplit(a, [2]), *np.vsplit(a, 1)),
    "slices": lambda v, n: (v[1:], v[:-1][1:], v[n - 2 :], v[::-2], v[-7:3], v[3:0:-1], v[:0], v[1 - n : n // 2 : 2]),
    # Making arrays.
    "array": lambda v, s: (np.array([v, v * s]), np.array([[s, 1], (2, s)]), np.asarray(s), np.array(v, ndmin=3)),
    "convert": lambda v: (v.astype(int), np.astype(v, "float64"), np.asanyarray(v, bool), np.array(range(len(v)))),
    "lists": lambda a: (np.array(a.tolist()), np.fromiter((x * x for x in a[0]), float), a[0, :1].item()),
    "constant": lambda a, s: (np.zeros(a.shape), np.ones(3, a.dtype), np.full((2, 3), s), np.full(a.shape, a[0])),
    "like": lambda a, s: (np.zeros_like(a), np.ones_like(a, bool), np.full_like(a, s, shape=2)),
    "filled_and_sorted": filled_and_sorted,
    "arange": lambda s, n: (np.arange(n), np.arange(n, -3, -2), np.arange(s, 3, 0.7), np.arange(1, n, dtype=float)),
    "linspace": lambda v, s, n: (np.linspace(s, 3, n), *np.linspace(v, s, n, False, True, axis=1)),
    "logspace": lambda s, n: (np.logspace(s, 1, n), np.geomspace(s * s + 1, 9, n), np.hanning(n), np.hamming(n)),
    "meshgrid": lambda v, u: (*np.meshgrid(v, u), *np.meshgrid(v, u, v, indexing="ij", sparse=True)),
    "grids": lambda s, n: (np.mgrid[0:n, -1:2], *np.ogrid[float(s) : 4 : 0.7, :n], np.mgrid[1:n], np.blackman(n)),
    "indices": lambda a: (np.indices(a.shape), np.fromfunction(lambda i, j: i - 2 * j, a.shape)),
    "eye": lambda n: (np.eye(n), np.eye(n, 3, -1, dtype=int), np.identity(n), np.tri(n, 3, 1)),
    "triangles": lambda v, c: (np.tril(c), np.triu(c, -1), np.tril(v), np.diag(v, -1), np.diagflat(c[0], 1)),
    "vander": lambda v: (np.vander(v), np.vander(v, 3, increasing=True)),
    "triangle_indices": lambda n: (*np.tril_indices(n), *np.triu_indices(n, 1, 4), *np.diag_indices(n)),
    "indices_from": lambda q: (q[np.tril_indices_from(q)], q[np.triu_indices_from(q, 1)], q[np.diag_indices_from(q)]),
    "number_types": lambda s: (np.float64(s), np.float32(2), np.bool(s), np.int64(s), np.int32(s), np.int16(s)),
    "small_types": lambda v: (np.int8(v), np.uint8(v * v), np.uint16(v * v), np.uint32(v * v), np.uint64(v * v)),
    "dtypes": lambda v: (
        *(np.ones(1, np.result_type(v, 1.0)), np.ones(1, np.promote_types(v.dtype, np.dtype("int8")))),
        *(np.issubdtype(v.dtype, np.floating), np.finfo(float).eps, np.iinfo(np.int8).max),
    ),
    # Joining and rearranging.
    "concatenate": lambda a, b, u: (np.concatenate((a, b), -1), np.concat([a, u], axis=None), np.append(u, a)),
    "stack": lambda a, b: (np.stack([a, b], -1), np.vstack([a, b[0]]), np.hstack((a, b)), np.dstack((a, b))),
    "columns": lambda v, a, s: (np.column_stack((v, a)), np.hstack([s, v]), np.r_[s, v, 1], np.c_[v, a], v[np.s_[1:]]),
    "block": lambda a, q: (np.block([[q, a], [a.T, np.eye(a.shape[1])]]), np.r_[0:3, a[0]]),
    "delete": lambda v, a, i: (np.delete(v, i), np.delete(a, 0, axis=1), np.delete(v, slice(1, 3))),
    "insert": lambda v, a, u, i: (np.insert(v, 0, 1), np.insert(v, i, u), np.insert(a, 1, v, axis=1)),
    "roll": lambda a, n: (np.roll(a, 2), np.roll(a, (1 - n, 3), (0, 1)), np.roll(a, -1, axis=1)),
    "tile": lambda a, v: (np.tile(a, 2), np.tile(v, (2, 3)), np.repeat(a, 2, axis=0), a.repeat(3)),
    "resize": lambda a, n: (np.resize(a, (n, 3)),),
    "repeat_each": lambda a, v: (np.repeat(a, np.arange(len(v)) % 3, axis=0),),
    "pad": lambda a, s: (np.pad(a, 1), np.pad(a, ((0, 2), (1, 0)), constant_values=((s, 1), (2, 3)))),
    "pad_modes": lambda a: [np.pad(a, (1, 6), mode) for mode in ("edge", "wrap", "reflect", "symmetric")],
    # Selecting.
    "index_arrays": lambda c, i: (c[:, i], c[0, i, -1:], c[[0], :, [-1]], c[..., i[:, None], [0, 0]], c[0, None, i]),
    "masks": lambda a, c, v: (a[a > 0], a[v > 0], c[:, a > 0], c[0, v > 0, 0], a[np.ix_(v > 0, [0])]),
    "nonzero": lambda a: (*np.nonzero(a > 0), *(a < 0).nonzero(), np.flatnonzero(a > 0), np.argwhere(a > 0)),
    "take": lambda a, i: (np.take(a, i), a.take(i, 0), np.take(a, i * 3, 1, mode="wrap"), a.take(i, mode="clip")),
    "take_along_axis": lambda a, b: (np.take_along_axis(a, np.argmin(b, 0, keepdims=True), 0),),
    "compress": lambda a, v: (np.compress(v > 0, a, 0), np.extract(a > 0, a)),
    "unravel": lambda a: (*np.unravel_index(a.argmax(), a.shape), np.ravel_multi_index(np.nonzero(a), a.shape)),
    "in_place": in_place,
    "more_in_place": more_in_place,
    # Reductions.
    "sum": lambda c: (np.sum(c), c.sum(0), c.sum((0, 2), keepdims=True), np.sum(c, -1, float, initial=2, where=c > 0)),
    "prod": lambda a: (np.prod(a), a.prod(0), np.mean(a, 0), a.mean(), a.mean(1, where=a > -1, keepdims=True)),
    "min": lambda c: (np.min(c), c.min(1), np.amin(c, (0, 2), keepdims=True), np.ptp(c, 0)),
    "max": lambda a: (np.max(a, initial=-1), a.max(0, initial=0, where=a < 1), np.amax(a, 1, initial=-9)),
    "argmax": lambda a: (np.argmax(a), a.argmax(0), np.argmin(a, 1), a.argmin(keepdims=True)),
    "any": lambda a: (np.any(a > 1), (a > 1).any(0), np.all(a, 1), (a > -1).all(), np.count_nonzero(a > 0, axis=0)),
    "cumsum": lambda a: (np.cumsum(a), a.cumsum(0), np.cumprod(a, 1), a[0].cumprod()),
    "reduce": lambda a: [f.reduce(a) for f in (np.add, np.multiply, np.minimum, np.maximum, np.logaddexp)],
    "logical_reduce": lambda a: [g(a > 0) for f in (np.logical_or, np.logical_and) for g in (f.reduce, f.accumulate)],
    "accumulate": lambda v: [f.accumulate(v) for f in (np.add, np.multiply, np.minimum, np.maximum, np.logaddexp)],
    "outer": lambda v, u: [f.outer(v, u) for f in (np.add, np.subtract, np.multiply, np.minimum, np.maximum)],
    "more_outer": lambda v, u: [
        f.outer(v * v + 1, u * u + 1) for f in (np.divide, np.power, np.equal, np.less, np.greater)
    ],
    "reduceat": lambda a, i: (np.add.reduceat(a, abs(i + 1)),),
    # Statistics.
    "var": lambda a: (np.var(a), a.var(0, keepdims=True), np.std(a, 1, ddof=1), a.std()),
    "masked_var": lambda a: (np.var(a, 0, where=a > -1.5), a.std(where=a < 1.5, keepdims=True)),
    "average": lambda a, u: (np.average(a), np.average(a, 1, u * u + 1), np.average(a, weights=a * a + 1)),
    "median": lambda a: (np.median(a), np.percentile(a, 30, axis=1, keepdims=True)),
    "quantile": lambda a: (np.quantile(a, [0.0, 0.3, 1.0], axis=0),),
    "cov": lambda v, w: (np.cov(v), np.cov(v, w, bias=True), np.corrcoef(v + np.arange(len(v)) / 7, w * w + v / 9)),
    "nansum": lambda a: [f(np.where(a > 1, np.nan, a), axis=0) for f in (np.nansum, np.nanprod, np.nanmean)],
    "nanvar": lambda a: [f(np.where(a > 1, np.nan, a)) for f in (np.nanvar, np.nanstd, np.nanmax, np.nanmin)],
    "nanargmax": lambda a: [f(np.where(a > 1.7, np.nan, a), 0) for f in (np.nanargmax, np.nanargmin, np.nancumsum)],
    # Signals.
    "unwrap": lambda a: (np.unwrap(a * 4), np.unwrap(a, axis=0, period=0.7)),
    "polyadd": lambda v, u: (np.polyadd(v, u), np.polysub(v, u), np.polyint(v)),
    "series": lambda v, u: (np.polynomial.chebyshev.chebval(u, v), np.polynomial.legendre.legval(u, v)),
    "diff": lambda a, s: (np.diff(a), np.diff(a, 2, 0), np.diff(a, prepend=s), np.ediff1d(a), np.diff(a > 0)),
    "gradient": lambda a, s: (*np.gradient(a, 0.5), np.gradient(a, np.arange(len(a)) ** 2 + s, axis=0, edge_order=2)),
    "trapezoid": lambda a, u: (np.trapezoid(a, u), np.trapezoid(a, dx=0.5, axis=0), np.trapezoid(a, a * a)),
    "convolve": lambda v, u: [np.convolve(v, u, mode) for mode in ("full", "same", "valid")],
    "correlate": lambda v, u: [np.correlate(v, u, mode) for mode in ("full", "same", "valid")],
    "interp": lambda a, v, w, s: (np.interp(a, np.cumsum(v * v + 0.3) - 2, w, left=s), np.interp(s, [-1, 1], [s, 2])),
    "polyval": lambda v, a: (np.polyval(v, a), np.polyder(v), np.polynomial.polynomial.polyval(a, v)),
    "quadrature": lambda s: (
        *(np.polynomial.legendre.leggauss(3)[0] * s, *np.polynomial.hermite.hermgauss(2)),
        *(*np.polynomial.hermite_e.hermegauss(2), *np.polynomial.laguerre.laggauss(1)),
    ),
    # Sorting.
    "sort": lambda a: (np.sort(a, 0), np.argsort(a, kind="stable")),
    "partition": lambda v: (np.partition(v, 1)[1], v[np.argpartition(v, -1)[-1]], v[v.argpartition(0)[0]]),
    "argsort": lambda a: (a.argsort(None, stable=True), np.lexsort((a[:, 0], a[:, -1] > 0))),
    "searchsorted": lambda v, a: (np.searchsorted(np.cumsum(v * v), a), np.cumsum(v * v).searchsorted(1, "right")),
    "digitize": lambda v: (np.digitize(v, [-1, 0, 2]), np.digitize(v, [1, 0], right=True), np.isin(v, [0, 1])),
    "sets": lambda v, i: (np.setdiff1d(np.arange(4), i), np.intersect1d(i, [0, 1.0]), np.union1d(v, [9, 9])),
    "periodic": lambda v, s: (np.interp(v * 3, [0.5, 2.25, -0.25], [s, 1, 2 * s], period=2),),
    "bincount": lambda u, i: (np.bincount(i * i), np.bincount(abs(i), u, 3)),
    "histogram": lambda v, w: (*np.histogram(v, 3, (-1, 2), weights=w), *np.histogram(w, [-9, 0, 9], density=True)),
    "unique": lambda a: np.unique(np.floor(a), return_index=True, return_inverse=True, return_counts=True),
}
CASES |= NEED_NUMPY_2_1 if hasattr(np, "unstack") else {}

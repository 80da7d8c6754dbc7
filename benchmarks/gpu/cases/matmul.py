"""The textbook matrix product: a thread for each element, and both factors staged through shared tiles."""

import numpy as np

from enzpy import cuda

SMALL, LARGE = (96, 128, 80), (2048, 2048, 2048)  # rows, inner extent, columns
INPUTS, OUTPUTS = ("a", "b"), ("c",)
FRAMEWORKS = True

TILE = 16


def arguments(rng, rows, inner, columns):
    a, b = (rng.standard_normal(shape, np.float32) for shape in ((rows, inner), (inner, columns)))
    return {"a": a, "b": b, "c": np.zeros((rows, columns), np.float32)}


def product(a, b, c):
    left = cuda.shared.array((TILE, TILE), np.float32)
    right = cuda.shared.array((TILE, TILE), np.float32)
    x, y = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    (rows, inner), columns = a.shape, b.shape[1]
    total = np.float32(0)
    for start in range(0, inner, TILE):
        left[ty, tx] = a[y, start + tx] if y < rows and start + tx < inner else 0
        right[ty, tx] = b[start + ty, x] if start + ty < inner and x < columns else 0
        cuda.syncthreads()
        for k in range(TILE):
            total += left[ty, k] * right[k, tx]
        cuda.syncthreads()
    if y < rows and x < columns:
        c[y, x] = total


def tiles(rows, columns):
    return (-(-columns // TILE), -(-rows // TILE)), (TILE, TILE)


def program(jit, rows, inner, columns):
    return jit(product)[tiles(rows, columns)]


def by_hand(launch, x, d):
    (rows, inner), columns = x.a.shape, x.b.shape[1]
    launch("add_times_transposed", *tiles(rows, inner), d.c, x.b, d.a, rows, columns, inner)
    launch("add_transposed_times", *tiles(inner, columns), x.a, d.c, d.b, inner, rows, columns)
    launch("product_and_clear", *tiles(rows, columns), x.a, x.b, x.c, d.c, rows, inner, columns)


def formula(xp, a, b, c):
    return (a @ b,)

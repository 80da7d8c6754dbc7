"""What kernels are promised of the user's arrays, and the calls for which a promise would not hold."""

import re

import numpy as np
import pytest
from kernel_reference import fetch

import enzpy
from enzpy import Array, Duplicated, Reverse, autodiff, cuda

VECTOR = Duplicated[Array[float, 1]]


@cuda.jit(boundscheck=False)
def pairs(x, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] = x[2 * i] * x[2 * i + 1]


def promises(f, *args):
    header = re.search(r"define ptx_kernel .*", enzpy.code_llvm(f, args))[0]
    header = header.replace(" captures(none)", "")
    return {name: words for words, name in re.findall(r"addrspace\(1\) ([^,]*) %(\w+)", header)}


def test_promises_follow_the_layout(cupy):
    found = promises(pairs[1, 8], cupy.zeros(8, "f4"), cupy.zeros(8)[::2])
    assert "align 16 dereferenceable(4)" in found["x"] and "align 8 dereferenceable(8)" in found["y"]


def test_a_slice_may_start_anywhere_and_be_empty(cupy):
    @enzpy.jit
    def tail(x, y, start):
        pairs[1, 8](x[start:], y)

    x = np.arange(8.0)
    for start in (0, 1, 2, 8):
        tail(cupy.array(x), y := cupy.zeros((8 - start) // 2), start)
        assert np.array_equal(y.get(), x[start:-1:2] * x[start + 1 :: 2])


def test_one_derivative_serves_every_alignment_and_length(cupy):
    derivative = enzpy.precompile(pairs[1, 8], (VECTOR, VECTOR), target="cuda")
    for start, shadow_start, n in ((0, 0, 4), (1, 0, 4), (0, 1, 3), (0, 0, 0), (1, 1, 0), (0, 0, 1)):
        x, dx = cupy.arange(start + 2.0 * n)[start:], cupy.zeros(shadow_start + 2 * n)[shadow_start:]
        derivative(Duplicated(x, dx), Duplicated(y := cupy.zeros(n), cupy.ones(n)))
        both = x.get().reshape(n, 2)
        assert np.array_equal(y.get(), both.prod(1)) and np.array_equal(dx.get(), both[:, ::-1].ravel())


def test_an_edited_file_refuses_a_misaligned_array(cupy, tmp_path):
    (path := tmp_path / "pairs.ptx").write_text(enzpy.code_ptx(pairs[1, 8], (VECTOR, VECTOR), Reverse))
    edited = enzpy.precompile(pairs[1, 8], (VECTOR, VECTOR), target="cuda").with_source(path)
    with pytest.raises(ValueError, match=r"pairs\.ptx needs `x` to be aligned to 16 bytes"):
        edited(Duplicated(cupy.ones(5)[1:], cupy.zeros(4)), Duplicated(cupy.zeros(2), cupy.ones(2)))


@cuda.jit
def mirrored(a, b, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = a[i] * b[out.size - 1 - i] ** 2


def test_one_array_twice_with_one_shadow_and_then_with_two(put):
    x = np.arange(1.0, 5.0)
    first, second, primal = x[::-1] ** 2, 2 * x * x[::-1], put(x)
    for shared in (True, False, True):
        da = put(np.zeros(4))
        db = da if shared else put(np.zeros(4))
        out = Duplicated(put(np.zeros(4)), put(np.ones(4)))
        autodiff(Reverse, mirrored[1, 8], Duplicated(primal, da), Duplicated(primal, db), out)
        assert np.allclose([fetch(da), fetch(db)], [first + second] * 2 if shared else [first, second])

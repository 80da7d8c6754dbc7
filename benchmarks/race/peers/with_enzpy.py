"""Differentiates the functions of programs.py, unchanged, with enzpy."""

import numpy as np

import programs
from enzpy import Active, Const, Duplicated, Reverse, autodiff


def prepare(name, wrt, fixed):
    f = programs.function(name)
    shadows = [np.full_like(x, 0.0) for x in wrt]

    def gradient():
        for dx in shadows:
            dx.fill(0.0)
        autodiff(Reverse, f, Active, *map(Duplicated, wrt, shadows), *map(Const, fixed))
        return shadows

    return gradient

"""Holds the optimised pipeline to the plain one, which tapes everything, and to the uncompiled function."""

import dataclasses

import numpy as np
from processors import AVX2, code_for
from reference import assert_close, clone

from enzpy import Active, Const, Duplicated, ReverseWithPrimal, code_typed
from enzpy.runtime.calls import parse
from enzpy.runtime.variants import obtain

SIZES = (0, 1, 3, 8, 9, 17, 33, 70)  # on both sides of the widths of vectors


def annotated(args):
    rng = np.random.default_rng(1)

    def one(x):
        if isinstance(x, np.ndarray) and x.dtype.kind == "f":
            return Duplicated(clone(x), rng.normal(size=x.shape).astype(x.dtype))
        return Active(x) if isinstance(x, float) else Const(clone(x))

    return [one(x) for x in args]


def outcome(f, args, optimise):
    given = annotated(args)
    job, arguments, _ = parse(ReverseWithPrimal, (f, *given))
    program, found = obtain(dataclasses.replace(job, optimise=optimise), arguments)
    derivatives, y = program.run(program.fit(found))
    return y, [x.value for x in given], derivatives, [x.shadows for x in given]


def agree(f, *args, rtol=1e-9):
    optimised, final = outcome(f, args, True), clone(list(args))
    assert_close(optimised, outcome(f, args, False), rtol)
    with np.errstate(all="ignore"):
        assert_close(optimised[:2], (f(*final), final), rtol)


def ir_of(f, *args, cpu=AVX2):
    with code_for(cpu):
        return code_typed(f, tuple(annotated(args)), ReverseWithPrimal)


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)

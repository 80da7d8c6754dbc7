"""A package that compiles its derivative as it is imported: the forces between atoms.

The first import compiles, and later ones load from the disk cache. An unsupported line fails at import, not in the
middle of a user's run. Run its tests from the folder above with `python -m pytest`.
"""

import numpy as np

import enzpy
from enzpy import Array, Const, Duplicated, ReverseWithPrimal

__all__ = ["energy", "energy_and_forces"]


def energy(positions, cutoff):
    """The Lennard-Jones energy in reduced units, shifted to be zero at the cutoff."""
    total = 0.0
    for i in range(len(positions)):
        for j in range(i):
            square = np.sum((positions[i] - positions[j]) ** 2)
            if square < cutoff**2:
                total += 4 * (square**-6 - square**-3) - 4 * (cutoff**-12 - cutoff**-6)
    return total


_derivative = enzpy.precompile(energy, (Duplicated[Array[float, 2]], Const[float]), ReverseWithPrimal)


def energy_and_forces(positions, cutoff=2.5):
    positions = np.ascontiguousarray(positions, float)  # the declared type, so that no call compiles
    gradient = np.zeros_like(positions)
    _, total = _derivative(Duplicated(positions, gradient), float(cutoff))
    return total, -gradient

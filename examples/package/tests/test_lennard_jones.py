import lennard_jones
import numpy as np

import enzpy
from enzpy.testing import check_gradients

ATOMS = 1.2 * np.indices((2, 2, 2)).reshape(3, -1).T + np.random.default_rng(0).uniform(-0.1, 0.1, (8, 3))


def test_the_gradient_agrees_with_finite_differences():
    check_gradients(lennard_jones.energy, ATOMS, enzpy.Const(2.5))


def test_two_atoms_rest_at_the_bottom_of_the_well():
    _, forces = lennard_jones.energy_and_forces([[0, 0, 0], [2 ** (1 / 6), 0, 0]])
    np.testing.assert_allclose(forces, 0, atol=1e-12)


def test_the_forces_balance():
    total, forces = lennard_jones.energy_and_forces(ATOMS)
    np.testing.assert_allclose(total, lennard_jones.energy(ATOMS, 2.5))
    np.testing.assert_allclose(forces.sum(axis=0), 0, atol=1e-10)
    assert np.abs(forces).max() > 1


def test_no_call_compiles():
    before = enzpy.cache_info()
    lennard_jones.energy_and_forces(ATOMS[::2].astype(np.float32), cutoff=3)
    assert enzpy.cache_info() == before

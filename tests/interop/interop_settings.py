"""A module that Dask's workers import, and whose variables a test changes."""

import numpy as np

SCALE = 1.0


class Prior:
    weight = 1.0


def scaled(a):
    return SCALE * a


def loss(a, shard):
    return scaled(a) * shard + Prior.weight * a


def rounded(a):
    return np.round(a)

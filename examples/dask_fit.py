"""Fit a model of volatility to many series of returns, which stay on the workers of a Dask cluster."""

import math

import distributed
import numpy as np
from scipy.optimize import minimize

import enzpy
import enzpy.dask

NAMES = ("floor", "reaction", "memory")
TRUE = np.array([0.1, 0.15, 0.75])
SHARDS, SERIES, DAYS = 6, 20, 1000


def next_variance(params, variance, latest):
    """GARCH(1, 1)."""
    floor, reaction, memory = params
    return floor + reaction * latest**2 + memory * variance


def load(seed):
    """Stands for reading one shard from a file or a database."""
    returns, variance = np.random.default_rng(seed).normal(size=(SERIES, DAYS)), np.ones(SERIES)
    for day in returns.T:
        day *= np.sqrt(variance)
        variance = next_variance(TRUE, variance, day)
    return returns


def negative_log_likelihood(params, returns):
    total = 0.0
    for series in returns:
        variance = 1.0
        for value in series:
            total += math.log(variance) + value**2 / variance
            variance = next_variance(params, variance, value)
    return total / (2 * SHARDS * SERIES * DAYS)


def main():
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster) as client:
        objective = enzpy.dask.value_and_grad(negative_log_likelihood, client.map(load, range(SHARDS)), client)
        fit = minimize(objective, [0.3, 0.3, 0.3], jac=True, method="L-BFGS-B", bounds=[(0.001, 0.999)] * 3)

    print(f"{fit.nfev} gradients over {SHARDS} shards\n{'':10}{'fitted':>8}{'true':>8}")
    for row in zip(NAMES, fit.x, TRUE, strict=True):
        print("{:10}{:8.3f}{:8.3f}".format(*row))


if __name__ == "__main__":
    main()

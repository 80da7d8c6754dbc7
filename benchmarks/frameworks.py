"""What it costs to call enzpy from JAX and from PyTorch, and what a second Dask worker gains."""

import math
import sys

import numpy as np

from timing import best_seconds


def recurrence(x):
    state = 0.0
    for value in x:
        state = math.tanh(state + value)
    return state


def likelihood(params, returns):
    total = 0.0
    for series in returns:
        variance = 1.0
        for value in series:
            total += math.log(variance) + value**2 / variance
            variance = params[0] + params[1] * value**2 + params[2] * math.sqrt(variance)
    return total


def compare(title, names, calls, rounds=9):
    results = [np.asarray(call()) for call in calls]
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], rtol=1e-9, atol=1e-12)
    seconds = best_seconds(*calls, rounds=rounds)
    print(title)
    for name, each in zip(names, seconds):
        print(f"  {name:24}{each * 1e6:12,.1f} us{each / seconds[0]:8.2f}x")


def with_jax():
    import jax

    import enzpy.jax

    jax.config.update("jax_enable_x64", True)
    scanned = lambda x: jax.lax.scan(lambda state, value: (jax.numpy.tanh(state + value), None), 0.0, x)[0]  # noqa: E731
    ours, theirs = (jax.jit(jax.grad(f)) for f in (enzpy.jax.function(recurrence), scanned))
    for n in (10, 100_000):
        x = jax.numpy.sin(jax.numpy.arange(n * 1.0))
        calls = [lambda f=f, x=x: f(x).block_until_ready() for f in (ours, theirs)]
        compare(f"JAX: jit(grad) of a recurrence of {n:,} steps", ("enzpy.jax.function", "lax.scan"), calls)


def with_torch():
    import torch

    import enzpy.torch

    def looped(x):
        state = 0.0
        for value in x:
            state = torch.tanh(state + value)
        return state

    for n in (10, 1000):
        x = torch.sin(torch.arange(n, dtype=torch.float64)).requires_grad_()
        calls = [lambda f=f, x=x: torch.autograd.grad(f(x), x)[0] for f in (enzpy.torch.function(recurrence), looped)]
        compare(f"PyTorch: forward and backward over {n:,} steps", ("enzpy.torch.function", "a loop of tensors"), calls)


def with_dask():
    import distributed

    import enzpy.dask

    def client(workers):
        loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
        return distributed.Client(
            n_workers=workers, threads_per_worker=1, dashboard_address=None, set_as_default=False, **loopback
        )

    params, alone = np.array([0.1, 0.15, 0.75]), enzpy.value_and_grad(likelihood)
    with client(2) as two, client(1) as one:
        for days in (10, 400_000):
            shards = [np.random.default_rng(seed).normal(size=(8, days)) for seed in range(4)]
            objectives = [enzpy.dask.value_and_grad(likelihood, shards, each) for each in (two, one)]
            calls = [lambda objective=objective: objective(params)[1] for objective in objectives]
            calls.append(lambda shards=shards: sum(alone(params, shard)[1] for shard in shards))
            compare(f"Dask: 4 shards of 8 x {days:,}", ("two workers", "one worker", "no cluster"), calls, rounds=3)


if __name__ == "__main__":
    parts = {"jax": with_jax, "torch": with_torch, "dask": with_dask}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"unknown: {', '.join(unknown)}; name some of {', '.join(parts)}, or nothing for all")
    for name in sys.argv[1:] or parts:
        parts[name]()

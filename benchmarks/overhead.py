"""The fixed costs: calling a tiny gradient, and starting a process whose code is already in the disk cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from enzpy import Active, Reverse, autodiff
from timing import best_seconds, pin_to_one_core

PRECOMPILE_GMM = """
import enzpy
from enzpy import Array, Const, Duplicated
from race.programs import gmm

vector, matrix = Array[float, 1], Array[float, 2]
enzpy.precompile(gmm, (Duplicated[vector], *[Duplicated[matrix]] * 3, Const[matrix], Const[float], Const[int]))
"""
EXPECT_A_HIT = "assert enzpy.cache_info().compiles == 0, 'the disk cache was missed'"


def tiny(x):
    return x * x + 3.0 * x


def call_overhead():
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax_gradient, on_device = jax.jit(jax.grad(tiny)), jax.device_put(1.5)
    assert autodiff(Reverse, tiny, Active(1.5))[0][0] == float(jax_gradient(on_device))
    ours, theirs = best_seconds(lambda: autodiff(Reverse, tiny, Active(1.5)), lambda: jax_gradient(on_device))
    print(f"tiny gradient: enzpy {ours * 1e6:.2f} us, jitted JAX {theirs * 1e6:.2f} us, ratio {ours / theirs:.2f}")


def warm_start():
    with tempfile.TemporaryDirectory() as cache:
        # Bytecode is cached too, as it is for an installed package.
        env = {**os.environ, "ENZPY_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}

        def run(source):
            subprocess.run([sys.executable, "-c", source], cwd=Path(__file__).parent, env=env, check=True)

        run(PRECOMPILE_GMM)
        ours, numpy = best_seconds(lambda: run(PRECOMPILE_GMM + EXPECT_A_HIT), lambda: run("import numpy"))
    print(f"warm start: enzpy and gmm {ours * 1e3:.0f} ms, NumPy alone {numpy * 1e3:.0f} ms, ratio {ours / numpy:.2f}")


if __name__ == "__main__":
    pin_to_one_core()
    warm_start()
    call_overhead()

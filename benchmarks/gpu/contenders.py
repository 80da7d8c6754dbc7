"""The adjoints that are compared. Each has `reset()`, `run()` and `outcome()`."""

import os
from functools import partial
from types import SimpleNamespace

import numpy as np
from toolkit import compile_cuda

import enzpy
from enzpy import Const, Duplicated, Reverse, autodiff, cuda


class _InPlace:
    """Does what `autodiff` promises: writes the outputs, adds into the inputs' shadows, and zeroes the seeds."""

    def __init__(self, problem, xp):
        self.problem, self.fetch = problem, getattr(xp, "asnumpy", np.asarray)
        self.x, self.d = (
            {name: xp.array(x) if isinstance(x, np.ndarray) else x for name, x in named.items()}
            for named in (problem.arguments, problem.shadows)
        )
        changing = [*(self.x[name] for name in problem.case.OUTPUTS), *self.d.values()]
        self._initial = [(array, array.copy()) for array in changing]

    def reset(self):
        for array, contents in self._initial:
            array[...] = contents

    def outcome(self):
        outputs = {name: self.fetch(self.x[name]) for name in self.problem.case.OUTPUTS}
        return outputs, {name: self.fetch(shadow) for name, shadow in self.d.items()}


class Enzpy(_InPlace):
    def __init__(self, problem, xp, boundscheck):
        super().__init__(problem, xp)
        self.f = problem.case.program(cuda.jit(boundscheck=boundscheck), *problem.size)
        self.annotated = [Duplicated(x, self.d[name]) if name in self.d else Const(x) for name, x in self.x.items()]

    def run(self):
        autodiff(Reverse, self.f, Const, *self.annotated)

    def ptx(self):
        return enzpy.code_ptx(self.f, tuple(self.annotated), Reverse)


class ByHand(_InPlace):
    def __init__(self, problem, cupy):
        super().__init__(problem, cupy)
        ptx, machine_code = compile_cuda(problem.source, f"sm_{cupy.cuda.Device().compute_capability}")
        self.module, self.kernels = cupy.cuda.function.Module(), {}
        self.module.load(ptx.encode() if is_emulated(cupy) else machine_code)

    def run(self):
        self.problem.case.by_hand(self._launch, SimpleNamespace(**self.x), SimpleNamespace(**self.d))

    def _launch(self, name, blocks, threads, *args):
        if name not in self.kernels:
            self.kernels[name] = self.module.get_function(name)
        self.kernels[name](blocks, threads, tuple(np.int32(x) if isinstance(x, int) else x for x in args))


class _Functional:
    """Returns the formula's outputs and the inputs' gradients as new arrays."""

    def __init__(self, problem, xp, put, fetch):
        self.problem, self.fetch, case = problem, fetch, problem.case
        arrays = {name: put(x) for name, x in problem.arguments.items() if isinstance(x, np.ndarray)}
        scalars = {name: np.asarray(x).item() for name, x in problem.arguments.items() if name not in arrays}
        self.formula = partial(case.formula, xp, **scalars)
        self.inputs, self.others = {name: arrays.pop(name) for name in case.INPUTS}, arrays
        self.seeds = tuple(put(problem.shadows[name]) for name in case.OUTPUTS)

    def reset(self):
        self.outputs = self.gradients = None

    def outcome(self):
        written = self.problem.case.OUTPUTS
        shadows = {name: 0 * x if name in written else x for name, x in self.problem.shadows.items()}
        shadows |= {name: shadows[name] + self.fetch(gradient) for name, gradient in self.gradients.items()}
        return dict(zip(written, map(self.fetch, self.outputs))), shadows


class Jax(_Functional):
    def __init__(self, problem, device):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # CuPy shares the device
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")  # the default is TF32
        super().__init__(problem, jax.numpy, partial(jax.device_put, device=jax.devices(device)[0]), np.asarray)

        def both_sweeps(inputs, others, seeds):
            outputs, pullback = jax.vjp(lambda inputs: self.formula(**inputs, **others), inputs)
            return outputs, pullback(seeds)[0]

        self._compiled, self._wait = jax.jit(both_sweeps), jax.block_until_ready

    def run(self):
        # JAX works on a stream of its own, which the events do not see.
        self.outputs, self.gradients = self._wait(self._compiled(self.inputs, self.others, self.seeds))


class Torch(_Functional):
    def __init__(self, problem, device, compiled):
        import torch

        super().__init__(problem, torch, partial(torch.tensor, device=device), lambda x: x.detach().cpu().numpy())
        for x in self.inputs.values():
            x.requires_grad_()
        self._grad = torch.autograd.grad
        if compiled:
            self.formula = torch.compile(self.formula, fullgraph=True, dynamic=False)

    def run(self):
        self.outputs = self.formula(**self.inputs, **self.others)
        self.gradients = dict(zip(self.inputs, self._grad(self.outputs, tuple(self.inputs.values()), self.seeds)))


def is_emulated(cupy):
    return getattr(cupy, "__ptxsim__", False)


HAND = "hand-written"
ENZPY = {"enzpy": partial(Enzpy, boundscheck=True), "enzpy, unchecked": partial(Enzpy, boundscheck=False)}
KERNELS = {HAND: ByHand, **ENZPY}
FRAMEWORKS = {"JAX": Jax, "PyTorch": partial(Torch, compiled=False), "torch.compile": partial(Torch, compiled=True)}

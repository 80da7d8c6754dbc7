"""The five programs. Each module has a `.cu` file beside it and defines:

- `SMALL` and `LARGE`: the sizes for checks and counters, and for timings;
- `arguments(rng, *size)`: the program's arguments, by name;
- `INPUTS` and `OUTPUTS`: the arrays that have shadows, as they are read or written;
- `program(jit, *size)`: what enzpy differentiates, with kernels made by `jit`;
- `by_hand(launch, x, d)`: the hand-written adjoint, given the arguments and their shadows;
- `formula(xp, **arguments)`: the outputs as whole-array code, in NumPy or in any of `FRAMEWORKS`.
"""

from . import lattice, lookup, matmul, nbody, stencil

CASES = {"lattice": lattice, "lookup": lookup, "nbody": nbody, "stencil": stencil, "matmul": matmul}

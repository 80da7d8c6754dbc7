"""The functions of whole matrices that `linalg` computes, each declared once with its operands.

As with an op, each layer keeps a table by these records: `rules/linalg.py` of their derivatives,
`backend/cpu/routines/building.py` of their code, and `optimise/scalar/unroll_matrices.py` of that for small sizes.
"""

from __future__ import annotations

from enzpy.compiler.ir.attributes import MatrixFunction

_FACTORISED = ("a", "factor", "swaps")

# `factor` runs by columns, and row k was swapped with swaps[k]. What uses these differentiates `a` instead.
LU = MatrixFunction("lu", ("factor", "swaps"), ("a",), inactive=True)
PLU = LU._replace(name="plu", inactive=False)
SOLVE = MatrixFunction("solve", ("x",), ("rhs", *_FACTORISED))
SUBSTITUTE = MatrixFunction("substitute", ("x",), ("rhs", "a"))  # reads one triangle of `a`
DET = MatrixFunction("det", ("det",), _FACTORISED)
COFACTORS = MatrixFunction("cofactors", ("c",), _FACTORISED)  # the gradient of `det`
SLOGDET = MatrixFunction("slogdet", ("sign", "log"), _FACTORISED)
CHOLESKY = MatrixFunction("cholesky", ("lower",), ("a",))  # reads the lower triangle
EIGH = MatrixFunction("eigh", ("values", "vectors"), ("a",))  # reads one triangle
EIGHR = EIGH._replace(name="eighr")  # the vectors have SciPy's signs
SVD = MatrixFunction("svd", ("u", "values", "vt"), ("a",))
QR = MatrixFunction("qr", ("q", "r"), ("a",))
PINV = MatrixFunction("pinv", ("inverse",), ("a", "cutoff"))  # of a matrix that is not wide; the cutoff is relative
# These have no rule, which would need the vectors, and are only for code that is not differentiated.
EIGVALSH = MatrixFunction("eigvalsh", ("values",), ("a",))
SVDVALS = MatrixFunction("svdvals", ("values",), ("a",))

"""Linear algebra, under NumPy's names and SciPy's. Importing it registers them."""

from enzpy.library.linalg import decompositions, einsum, norms, products, scipy, systems

__all__ = ["decompositions", "einsum", "norms", "products", "scipy", "systems"]

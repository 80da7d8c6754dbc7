"""What a signature means on one of Numba's functions."""

from __future__ import annotations

from enzpy.compiler.frontend.registry import intrinsic
from enzpy.compiler.frontend.tracer import Tracer
from enzpy.compiler.frontend.values import Known, Object, is_number


@intrinsic("enzpy.apply_signature", lenient=True)
def apply_signature(t: Tracer, f: Object, declared: Object, /, *args: Object, **kwargs: Object) -> Object:
    """Numba converts each number to its declared type, even a float to an integer.

    `declared` pairs each parameter's name, and then "return", with a dtype's name or None.
    """

    def converted(x: Object, dtype: str | None) -> Object:
        return t.call(Known(f"numpy.{dtype}"), x) if dtype and is_number(x) else x

    dtypes = dict(declared)
    by_position = dict(enumerate(dtype for _, dtype in declared[:-1]))
    positional = [converted(x, by_position.get(k)) for k, x in enumerate(args)]
    keywords = {name: converted(x, dtypes.get(name)) for name, x in kwargs.items()}
    return converted(t.call(f, *positional, **keywords), dtypes["return"])

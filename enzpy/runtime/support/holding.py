"""Native memory that outlives the call that allocated it."""

from typing import NoReturn

from enzpy.runtime.support.library import native


class Holding:
    """Owns a handle from `enzpy_detach`, and disposes of it when collected."""

    __slots__ = ("_native", "handle")

    def __init__(self, handle: int) -> None:
        self._native = native()  # Module globals may be gone by the time this is collected.
        self.handle = handle

    @property
    def nbytes(self) -> int:
        """The bytes that were asked for; of a stack, those now in use."""
        return int(self._native.held_bytes(self.handle))

    def __reduce__(self) -> NoReturn:
        raise TypeError("native memory cannot be copied or pickled")

    def __del__(self) -> None:
        self._native.dispose(self.handle)

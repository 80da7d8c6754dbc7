"""What the compiler may know of the machine that code is for."""

from __future__ import annotations

from typing import NamedTuple

from enzpy.compiler import llvm


class TapePrices(NamedTuple):
    """What taping costs, in additions. This is all that differentiation knows of a target."""

    value: float = 2
    byte: float = 2  # in main memory
    cached_byte: float = 0.5
    gain_from_lanes: float = 4  # vectors make arithmetic so much cheaper, but not the way to main memory
    rereads: bool = True  # whether a costly value that the program stores may as well be loaded from there
    # Where a thread has registers of its own, a piece keeps its values in them. And an index that is read from a tape
    # would hide which thread owns the element, and so cost an atomic.
    per_thread: bool = False


class Target(NamedTuple):
    vector_bits: int = 128
    has_fma: bool = False
    tape: TapePrices = TapePrices()
    on_device: bool = False  # whether the arrays are on the GPU. The rest then describes the host

    @staticmethod
    def host() -> Target:
        host = llvm.host()
        return Target(host.vector_bits, host.has_fma)

    def with_gpu(self) -> Target:
        prices = TapePrices(byte=16, cached_byte=16, gain_from_lanes=1, rereads=False, per_thread=True)
        return self._replace(tape=prices, on_device=True)

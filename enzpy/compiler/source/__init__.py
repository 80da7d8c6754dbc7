"""The syntax tree of a live function, checked against its bytecode."""

from .model import Source, SourceUnavailable
from .recovery import recover

__all__ = ["Source", "SourceUnavailable", "recover"]

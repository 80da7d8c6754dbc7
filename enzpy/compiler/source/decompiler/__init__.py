"""Rebuild a function's source from its bytecode, on CPython 3.11 to 3.14.

    decoding     bytecode -> a graph of steps, the same on every version
    canonical    undo the optimiser's choices: threaded jumps and copied code
    reading      steps -> blocks of statements (with `evaluation`, `statements` and `conditions`)
    cases        `match`, before and after the reading (with `patterns`)
    structuring  blocks -> `if`, `for` and `while`
    functions    statements -> a `def`, a lambda or a comprehension
    checking     compile the result, and compare its steps with the original's

Only decoding, canonical and checking have to be right. A mistake anywhere else ends in a refusal.
"""

from .checking import decompile
from .steps import Unsupported

__all__ = ["Unsupported", "decompile"]

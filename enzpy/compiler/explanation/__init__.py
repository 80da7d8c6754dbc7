"""What the compiler made of each line of a function."""

from enzpy.compiler.explanation.report import Explanation

__all__ = ["Explanation"]

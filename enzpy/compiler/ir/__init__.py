"""Typed, structured SSA. It knows nothing of Python's syntax or of LLVM."""

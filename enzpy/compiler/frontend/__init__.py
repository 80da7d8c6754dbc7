"""From Python to IR, by running the function's syntax tree on stand-ins for its arguments.

Whatever is known while compiling (functions, tuples, strings, ranks) is worked out on the spot, and calls are
inlined. Only numbers and array elements are left for the compiled code.
"""

#!/usr/bin/env python3
"""Times the first gradient of generated programs of two sizes, with an empty cache."""

import os
import random
import runpy
import tempfile
import time
from pathlib import Path

import numpy as np

import enzpy

SIZES = (200, 2000)


def statement(r, k):
    a, b = (f"v{r.randrange(max(k - 12, 0), k)}" for _ in range(2))
    forms = [f"{a} * {b} + x[{k % 8}]", f"math.sin({a}) - {b}", f"{a} / (2.0 + {b} * {b})", f"max({a}, 0.5 * {b})"]
    return f"v{k} = {r.choice(forms)}"


def straight_line(lines):
    r = random.Random(0)
    return [
        "def f(x):",
        "    v0 = x[0]",
        *(f"    {statement(r, k)}" for k in range(1, lines)),
        f"    return v{lines - 1}",
    ]


def loops(lines):
    """One loop with a branch in it for every ten lines, each of which overwrites the array."""
    r, text = random.Random(0), ["def f(x):", "    s = 0.0"]
    for _ in range(lines // 10):
        text += [
            "    for i in range(len(x)):",
            "        v0 = x[i] + s",
            *(f"        {statement(r, k)}" for k in range(1, 5)),
        ]
        text += ["        if v4 > v0:", "            v4 = v4 * v3", "        x[i] = v4 - v2", "    s += x[0]"]
    return [*text, "    return s"]


def helpers(lines):
    """A binary tree of distinct functions."""
    count, text = lines // 4, []
    for k in range(count):
        left, right = (f"h{child}(a, b)" if child < count else "b" for child in (2 * k + 1, 2 * k + 2))
        text += [
            f"def h{k}(a, b):",
            f"    a = a * {1 + k / count} + b",
            f"    b = math.sin({left})",
            f"    return a * {right}",
        ]
    return [*text, "def f(x):", "    return h0(x[0], x[1])"]


def seconds(make, lines, folder):
    path = Path(folder, f"{make.__name__}_{lines}.py")
    path.write_text("\n".join(["import math", *make(lines), ""]))
    gradient, start = enzpy.grad(runpy.run_path(str(path))["f"]), time.process_time()
    gradient(np.linspace(0.1, 0.9, 8))
    return time.process_time() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ENZPY_CACHE_DIR"] = folder
        seconds(straight_line, 5, folder)  # imports the compiler
        print(f"{'seconds':14} {SIZES[0]:>5} lines {SIZES[1]:>5} lines  growth per line")
        for make in (straight_line, loops, helpers):
            small, large = (seconds(make, lines, folder) for lines in SIZES)
            print(
                f"{make.__name__:14} {small:11.2f} {large:11.2f} {large / small * SIZES[0] / SIZES[1]:16.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()

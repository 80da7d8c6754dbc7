"""Runs the random programs of a range of seeds under valgrind, and reports every invalid access by generated code.

    python tests/fuzz/memcheck.py 0 50

They are compiled first, outside valgrind, for a CPU that it can emulate. The arena would hide an overrun in its
rounded and reused blocks, so here each allocation is exact and goes straight back to the system.
"""

import argparse
import os
import pickle
import random
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as ElementTree
from contextlib import suppress
from pathlib import Path

import numpy as np

_EXACT = {
    "%capacity = shl i64 %whole_steps, %step_bits": "%capacity = add i64 %bytes, 0",
    "call void @recycle(ptr %arena, ptr %block)": "call void @discard(ptr %block)",
}


def use_exact_allocations():
    from enzpy.runtime.support import library

    text = library.source()
    for old, new in _EXACT.items():
        assert old in text
        text = text.replace(old, new)
    library.source = lambda: text


def run(programs, plant):
    import fuzz_checks
    from fuzz_oracle import EXPECTED_ERRORS, Meaning, Point

    import enzpy
    from enzpy.compiler.schedule import threads

    use_exact_allocations()
    threads._LEAST_WORK = threads._COST_OF_A_COPY = fuzz_checks.MARGIN = 0
    for program in programs:
        meaning = Meaning(program)
        for point in (point for size in program.sizes if (point := Point(meaning, size)).is_sound):
            for name in program.checks:
                with suppress(*EXPECTED_ERRORS, enzpy.CompileError, fuzz_checks.Disagreement):
                    fuzz_checks.CHECKS[name](fuzz_checks.Trial(point))
    if plant:
        enzpy.jit(lambda x: x[1000])(np.lib.stride_tricks.as_strided(np.ones(1000), (1001,)))


def invalid_accesses(report):
    """Those made by code that belongs to no file, or by a function of libc that such code called."""
    for error in ElementTree.parse(report).iter("error"):
        files = [frame.findtext("obj") for frame in error.find("stack")]
        callers = [file for file in files if not (file and "vgpreload" in file)]
        if error.findtext("kind").startswith("Invalid") and callers[:1] == [None]:
            yield " ".join(part.text for part in error if part.tag in ("what", "auxwhat"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("end", type=int, help="one past the last seed")
    parser.add_argument("--plant", action="store_true", help="add one bad read, to show that it would be seen")
    options = parser.parse_args()
    from fuzz_programs import random_program

    programs = [random_program(random.Random(seed), statements=4) for seed in range(options.first, options.end)]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        settings = {
            "ENZPY_CACHE_DIR": folder,
            "ENZPY_CPU": "haswell",
            "ENZPY_NUM_THREADS": "2",
            "PYTHONMALLOC": "malloc",
        }
        settings |= {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        child = [sys.executable, "-c", "import memcheck, pickle, sys; memcheck.run(*pickle.load(sys.stdin.buffer))"]
        valgrind = ["valgrind", "--undef-value-errors=no", "--leak-check=no", "--partial-loads-ok=no", "--xml=yes"]
        for command in (child, [*valgrind, f"--xml-file={report}", *child]):
            subprocess.run(
                command, input=pickle.dumps((programs, options.plant)), env=os.environ | settings, check=True
            )
        found = list(invalid_accesses(report))
    planted = [text for text in found if options.plant and "0 bytes after a block of size 8,000" in text]
    found = [text for text in found if text not in planted]
    summary = f"{len(programs)} programs, {len(found)} invalid accesses"
    print(*found, summary + "; the planted one was seen" * bool(planted), sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())

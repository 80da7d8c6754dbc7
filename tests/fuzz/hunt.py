"""Checks the random programs of a range of seeds, and prints the smallest form of each kind of failure.

    python tests/fuzz/hunt.py 0 300

Programs run in forked processes, so a crash or a hang is reported like any other failure.
"""

import argparse
import gc
import json
import os
import random
import re
import signal
import sys
import traceback
import warnings
from collections import Counter
from dataclasses import replace

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from fuzz_checks import CHECKS, Disagreement, check
from fuzz_effects import EFFECT_MODES, check_effects, random_effects
from fuzz_helpers import random_helpers
from fuzz_kernels import random_kernel
from fuzz_objects import random_objects
from fuzz_programs import Program, random_program
from fuzz_sharing import SHARING_CHECKS, check_sharing, random_sharing
from fuzz_shrinking import shrink
from fuzz_singular import MODES, check_singular, random_singular
from fuzz_sums import SUMS, check_sums, random_sums

import enzpy

_BATCH, _CPU_SECONDS, _WALL_SECONDS = 40, 30, 900


def outcome(program, judge):
    """The points judged, or the failure, as data."""
    try:
        return {"judged": judge(program)}
    except Exception as error:
        if not hasattr(error, "check"):
            return {"kind": f"invalid program: {type(error).__name__}", "details": traceback.format_exc()}
        if isinstance(error, Disagreement):
            kind = f"wrong {str(error).partition(':')[0]}"
        elif isinstance(error, enzpy.CompileError):
            kind = "refused: " + re.sub(r"^.*?:\d+:\d+: |\d+", "", str(error).splitlines()[0])
        else:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__} in {frame.name}"
        details = "".join(traceback.format_exception(error, limit=0 if kind.startswith(("wrong", "ref")) else -6))
        return {"kind": kind, "check": error.check, "size": error.size, "details": details[-3000:]}


def outcomes(programs, judge):
    """The outcome of each program, from as few child processes as survive them."""
    done = 0
    while done < len(programs):
        reader, writer = os.pipe()
        sys.stdout.flush()
        if not (child := os.fork()):
            try:
                gc.disable()  # a batch is short, and a collection would copy every page
                for program in programs[done:]:
                    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
                    signal.alarm(_WALL_SECONDS)
                    os.write(writer, json.dumps(outcome(program, judge)).encode() + b"\n")
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader) as pipe:
            for line in pipe:
                done += 1
                yield json.loads(line)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if done < len(programs):
            done += 1
            yield {"kind": f"died: {signal.Signals(-status).name if status < 0 else status}", "details": ""}


def smallest(program, failure, judge):
    def fails(candidate):
        (result,) = outcomes([candidate], judge)
        if same := result.get("kind") == failure["kind"]:
            failure.update(result)
        return same

    checks = [failure["check"]] if "check" in failure else program.checks
    sizes = [tuple(failure["size"])] if "size" in failure else program.sizes
    narrowed = (replace(program, checks=(name,), sizes=(size,)) for name in checks for size in sizes)
    found = next(filter(fails, narrowed), None)
    return shrink(found, fails) if found else program


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("end", type=int, help="one past the last seed")
    parser.add_argument(
        "--checks",
        nargs="+",
        choices=[*CHECKS, *MODES, *SHARING_CHECKS, *SUMS, *EFFECT_MODES],
        help="make these comparisons on every program",
    )
    parser.add_argument("--statements", type=int, default=9, help="how large programs may be; small ones are quick")
    parser.add_argument("--having", default="", help="take only the programs whose text matches this expression")
    parser.add_argument("--level", type=int, choices=range(4), help="LLVM's optimisation level for every program")
    parser.add_argument("--shrink", type=int, default=1, help="how many failures of each kind to shrink and print")
    parser.add_argument("--kernels", action="store_true", help="make kernels, with shared memory and barriers")
    parser.add_argument("--objects", action="store_true", help="make programs that share and change objects")
    parser.add_argument("--helpers", action="store_true", help="make programs that call a few helpers many times")
    parser.add_argument("--singular", action="store_true", help="make formulas, to take at ties, zeros and infinities")
    parser.add_argument("--sharing", action="store_true", help="make arguments that share memory within themselves")
    parser.add_argument("--sums", action="store_true", help="make float32 programs whose derivatives are long sums")
    parser.add_argument("--effects", action="store_true", help="make programs with rules, externals and `print`")
    parser.add_argument("--gpu", action="store_true", help="put the arrays on the GPU, or on an emulator of one")
    options = parser.parse_args()
    generate = random_kernel if options.kernels else random_objects if options.objects else random_program
    generate = random_singular if options.singular else random_sharing if options.sharing else generate
    generate = random_sums if options.sums else random_effects if options.effects else generate
    generate = random_helpers if options.helpers else generate
    own_judges = {random_singular: check_singular, random_sharing: check_sharing}
    judge = {**own_judges, random_sums: check_sums, random_effects: check_effects}.get(generate, check)
    changes = {"checks": options.checks and tuple(options.checks), "level": options.level, "on_gpu": options.gpu}
    changes = {name: value for name, value in changes.items() if value is not None}

    enzpy.set_num_threads(3)
    warnings.simplefilter("ignore", RuntimeWarning)
    check(Program("def f(x):\n    return math.sin(x[0])\n", ("x",), checks=("reverse",)))  # children start warm
    counts, failures = Counter(), Counter()
    for start in range(options.first, options.end, _BATCH):
        seeds = range(start, min(start + _BATCH, options.end))
        batch = {seed: replace(generate(random.Random(seed), options.statements), **changes) for seed in seeds}
        batch = {seed: program for seed, program in batch.items() if re.search(options.having, program.source)}
        for (seed, program), result in zip(batch.items(), list(outcomes(list(batch.values()), judge))):
            if "judged" in result:
                counts.update(["passed" if result["judged"] else "not judged", *result["judged"]])
                continue
            if options.objects and result["kind"].startswith("refused"):
                counts[result["kind"]] += 1
                continue
            failures[result["kind"]] += 1
            print(f"seed {seed}: {result['kind']} ({result.get('check', 'no check named')})")
            if failures[result["kind"]] <= options.shrink:
                valid = not result["kind"].startswith(("invalid", "died: SIGPROF", "died: SIGALRM", "refused"))
                print(smallest(program, result, judge) if valid else program, result["details"], sep="\n", flush=True)
    print(json.dumps({"seeds": [options.first, options.end], "programs": counts, "failures": failures}))
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())

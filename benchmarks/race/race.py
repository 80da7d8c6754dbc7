#!/usr/bin/env python3
"""Times enzpy's gradients against its peers', after checking that they agree. See README.md."""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import check
import report
from columns import COLUMNS
from programs import WORKLOADS
from runner import Failure, Runner

SECONDS_PER_ROUND = 0.15


def race(workload, options):
    """Returns `{column: cell}` for one workload."""
    cells, runners, samples, gradients = {}, {}, {}, {}

    def each(names, stage):
        for name in names:
            if "error" not in cells.setdefault(name, {}):
                try:
                    stage(name)
                except Failure as failure:
                    cells[name] = {"error": str(failure)}

    def start(name):
        runner = Runner(name, workload, options.cores, options.python, options.verbose)
        runners[name] = runner
        cleanup.callback(runner.close)
        cells[name]["first_call_seconds"] = runner.ask("first_call")
        if complaint := check.against_python(workload, name, runner.result()):
            raise Failure(complaint)
        cells[name]["extra_mib"] = runner.ask("warm_up")

    def time(name):
        samples.setdefault(name, []).extend(runners[name].ask("time", SECONDS_PER_ROUND))

    def collect(name):
        if name != "primal":
            gradients[name] = runners[name].result()

    def finish(name):
        if name != "primal" and (complaint := check.against_others(name, gradients)):
            raise Failure(complaint)
        wall, cpu = map(min, zip(*samples[name]))
        if list(gradients) == [name]:
            cells[name]["note"] = "no other gradient to compare with at the benchmark size"
        elif options.clock == "wall" and wall > 1.1 * cpu:
            cells[name]["note"] = f"ran for only {cpu / wall:.0%} of its time; is the core shared?"
        cells[name].update(wall_seconds=wall, cpu_seconds=cpu, calls=len(samples[name]))
        cells[name]["seconds"] = cpu if options.clock == "cpu" else wall

    names = [name for name in options.peers if workload in (COLUMNS[name].only or WORKLOADS)]
    with contextlib.ExitStack() as cleanup:
        for stage in [start, *[time] * options.rounds, collect, finish]:
            each(names, stage)
    return cells


def subset_of(known):
    def parse(text):
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return [name for name in known if name in text.split(",")]

    return parse


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=subset_of(WORKLOADS), default=list(WORKLOADS), help=",".join(WORKLOADS))
    add("--peers", type=subset_of(COLUMNS), default=list(COLUMNS), help=",".join(COLUMNS))
    add("--install", action="store_true", help="first install those of the peers that are missing")
    add("--python", default=sys.executable, help="the interpreter that has enzpy")
    add("--threads", type=int, default=1, help="cores to pin every column to (default 1)")
    add("--rounds", type=int, default=7, help="turns each column gets (default 7)")
    add("--clock", choices=["wall", "cpu"], default="wall", help="cpu: for a busy machine")
    add("--json", action="store_true", help="print one JSON object instead of tables")
    add("--verbose", action="store_true", help="show the workers' output and tracebacks")
    options = parser.parse_args()

    available = sorted(os.sched_getaffinity(0))
    if not 1 <= options.threads <= len(available):
        parser.error(f"--threads must be between 1 and {len(available)}")
    if options.clock == "cpu" and options.threads > 1:
        parser.error("--clock cpu is only meaningful on one core")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not shutil.which(options.python):
        parser.error(f"--python: cannot run {options.python}")
    options.cores = available[-options.threads :]
    if "enzpy" not in options.peers:
        options.peers.append("enzpy")
    return options


def install(peers):
    parts = sorted({COLUMNS[name].needs for name in peers} - {""})
    if parts and subprocess.call(["bash", Path(__file__).with_name("setup.sh"), *parts], stdout=sys.stderr):
        sys.exit("could not install the peers")


def main():
    options = parse_options()
    if options.install:
        install(options.peers)
    results = {}
    for workload in options.only:
        print(f"racing {workload}", file=sys.stderr, flush=True)
        results[workload] = race(workload, options)
    if options.json:
        settings = {"threads": options.threads, "clock": options.clock}
        print(json.dumps({**settings, "results": results, "enzpy": report.enzpy_ratios(results)}))
    else:
        print(report.render(results, options.peers))
    errors = [cell.get("error", "absent") for row in results.values() for cell in row.values()]
    return int(any(error != "absent" for error in errors))


if __name__ == "__main__":
    sys.exit(main())

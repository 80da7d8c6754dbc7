"""Starts a worker process for one column on one workload, and talks to it."""

import contextlib
import json
import os
import select
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from columns import COLUMNS, HOME

WORKER = Path(__file__).with_name("worker.py")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "ENZPY_NUM_THREADS")
TIMEOUT_SECONDS = 300


class Failure(Exception):
    """The column cannot be timed on this workload; the message says why in one line."""


class Runner:
    def __init__(self, name, workload, cores, enzpy_python, verbose):
        column = COLUMNS[name]
        if column.needs and not (HOME / f"{column.needs}.done").exists():
            raise Failure(f"not installed: pass --install, or run setup.sh {column.needs}")
        python = HOME / column.python / "bin/python" if column.needs else enzpy_python
        self.folder = tempfile.TemporaryDirectory(prefix="race-")
        env = {**os.environ, **column.env, **dict.fromkeys(THREAD_VARIABLES, str(len(cores)))}
        env["XDG_CACHE_HOME"] = env["ENZPY_CACHE_DIR"] = self.folder.name  # every compilation cache starts empty
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (see close)
        self.process = subprocess.Popen(
            [python, WORKER, name, workload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if verbose else self.log,
            bufsize=0,
            env=env,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )

    def ask(self, *request):
        with contextlib.suppress(BrokenPipeError):  # reported below, with its exit status
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
        if not select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0]:
            raise Failure(f"no answer in {TIMEOUT_SECONDS} s")
        line = self.process.stdout.readline()
        if not line:
            status = self.process.wait()
            self.log.seek(0)
            last_words = self.log.read().strip().splitlines()[-1:]
            raise Failure(": ".join([f"exited with status {status}", *last_words]))
        reply = json.loads(line)
        if "error" in reply:
            raise Failure(reply["error"])
        return reply["value"]

    def result(self):
        path = f"{self.folder.name}/result.npz"
        self.ask("save", path)
        with np.load(path) as arrays:
            return [arrays[key] for key in arrays.files]

    def close(self):
        self.process.kill()
        self.process.communicate()
        self.log.close()
        self.folder.cleanup()

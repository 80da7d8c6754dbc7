"""Times on a GPU, between CUDA events."""

import multiprocessing
import statistics
import time

from cases import CASES
from contenders import ENZPY, FRAMEWORKS, HAND, KERNELS
from problem import Problem

TARGET = 1.2
ROUNDS = 15
SECONDS_PER_CASE = 5  # fewer rounds are run in place of taking longer
SECONDS_IN_ALL = 280


def milliseconds(cupy, contenders):
    """The median time of a call of each, from an idle device until its work is done. They take turns."""
    start, end, times = cupy.cuda.Event(), cupy.cuda.Event(), {who: [] for who in contenders}
    deadline = time.monotonic() + SECONDS_PER_CASE
    for _ in range(ROUNDS):
        for who, contender in contenders.items():
            contender.reset()
            cupy.cuda.runtime.deviceSynchronize()
            start.record()
            contender.run()
            end.record()
            end.synchronize()
            times[who].append(cupy.cuda.get_elapsed_time(start, end))
        if time.monotonic() > deadline:
            break
    return {who: statistics.median(taken) for who, taken in times.items()}


def first_outcome(contender):
    contender.run()
    return contender.outcome()


def time_kernels(name, large):
    import cupy

    small, problem = Problem(name), Problem(name, large)
    small.check(HAND, first_outcome(KERNELS[HAND](small, cupy)))
    contenders = {who: make(problem, cupy) for who, make in KERNELS.items()}
    trusted = first_outcome(contenders[HAND])
    for who in ENZPY:
        problem.compare(who, first_outcome(contenders[who]), trusted)
    return milliseconds(cupy, contenders)


def time_framework(name, large, who, device):
    import cupy

    problem = Problem(name, large)
    contender = FRAMEWORKS[who](problem, device)
    problem.compare(who, first_outcome(contender), first_outcome(KERNELS[HAND](problem, cupy)))
    return milliseconds(cupy, {who: contender})


def _attempt(sender, measure, *args):
    try:
        sender.send(measure(*args))
    except ModuleNotFoundError as error:
        sender.send(f"{error.name} is not installed")
    except (Exception, SystemExit) as error:
        sender.send(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")


def apart(deadline, measure, *args):
    """The times, or why there are none. A process of its own gives all its memory back, and can be stopped."""
    if time.monotonic() >= deadline:
        return "out of time"
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("spawn").Process(target=_attempt, args=(sender, measure, *args))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(max(deadline - time.monotonic(), 0)) else "out of time"
    except EOFError:
        return "its process died"
    finally:
        process.kill()
        process.join()


def measure_all(names, large=True, device="cuda"):
    """For each case, the times by contender; and the reasons for those that are missing. Slow compilers go last."""
    deadline, times, missing = time.monotonic() + SECONDS_IN_ALL, {name: {} for name in names}, {}
    jobs = [(name, "kernels", time_kernels, ()) for name in names]
    jobs += [
        (name, who, time_framework, (who, device)) for who in FRAMEWORKS for name in names if CASES[name].FRAMEWORKS
    ]
    for name, who, measure, more in jobs:
        result = apart(deadline, measure, name, large, *more)
        if isinstance(result, str):
            missing[name, who] = result
        else:
            times[name] |= result
    return times, missing


def table(times):
    yield "kernel", *KERNELS, *FRAMEWORKS, f"within {TARGET}x", "ahead of the frameworks"
    for name, taken in times.items():
        if HAND in taken:
            cells = (
                f"{taken[who]:.3f} ms ({taken[who] / taken[HAND]:.2f}x)" if who in taken else ""
                for who in KERNELS | FRAMEWORKS
            )
            rivals = [taken[who] for who in FRAMEWORKS if who in taken]
            ahead = _yes_or_no(taken["enzpy"] < min(rivals)) if rivals else ""
            yield name, *cells, _yes_or_no(taken["enzpy"] <= TARGET * taken[HAND]), ahead


def _yes_or_no(met):
    return "yes" if met else "no"

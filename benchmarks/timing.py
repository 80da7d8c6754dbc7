"""Timing that holds up on a noisy machine: contenders take turns, and each keeps its best."""

import os
import timeit

SECONDS_PER_TURN = 0.05


def pin_to_one_core():
    """Call before a library starts its threads, which inherit the affinity."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def best_seconds(*calls, rounds=9):
    """The time of one warm call of each function."""
    timers = [timeit.Timer(call) for call in calls]
    counts = [_calls_per_turn(timer) for timer in timers]
    turns = [[timer.timeit(count) / count for timer, count in zip(timers, counts)] for _ in range(rounds)]
    return [min(times) for times in zip(*turns)]


def _calls_per_turn(timer):
    timer.timeit(1)  # compiles
    count = 1
    while timer.timeit(count) < SECONDS_PER_TURN / 2:
        count *= 2
    return count

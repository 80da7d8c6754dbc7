"""Refuses draws from a generator that the workers have copies of, since each would give the same numbers."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from enzpy.dask.variables import is_library
from enzpy.runtime.reach import Reach

_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
_OF_THE_PROCESS = [getattr(module.random, "__self__", None) for module in (np.random, random)]


def seeds_in(roots: Iterable[Any]) -> dict[int, str]:
    """The seed of each generator that an external may draw from, by its identity."""
    return dict(sorted((id(generator), _seed(generator)) for generator in _generators_in(roots)))


def copies_in(roots: Iterable[Any], seeds: Mapping[int, str], at_home: bool) -> list[tuple[Any, str]]:
    """On a worker, each with its state. `at_home` is whether that is in the client's process."""
    alike = [x for x in _generators_in(roots) if _seed(x) in seeds.values()] if seeds else []
    return [(x, _state(x)) for x in alike if x not in _OF_THE_PROCESS and not (at_home and id(x) in seeds)]


@contextmanager
def refusing_draws(copies: Sequence[tuple[Any, str]]) -> Iterator[None]:
    yield
    if any(_state(generator) != state for generator, state in copies):
        raise ValueError(
            "an external draws from a generator that is copied to each worker, so they would all draw the same "
            "numbers; put a generator from `rng.spawn` in each shard, and pass that to the external"
        )


def _generators_in(roots: Iterable[Any]) -> list[Any]:
    return [x for x in Reach(roots, is_library).objects() if type(x) in _TYPES]


def _seed(generator: Any) -> str:
    """The older kinds forget their seeds, so any two are taken to be alike."""
    sequence = getattr(getattr(generator, "bit_generator", None), "seed_seq", None)
    return repr(sequence.state) if sequence else ""


def _state(generator: Any) -> str:
    if isinstance(generator, random.Random):
        return repr(generator.getstate())
    return repr(generator.bit_generator.state if hasattr(generator, "bit_generator") else generator.get_state(False))

"""The value and the gradient of a sum over shards of data that stay on the workers of a Dask cluster."""

from __future__ import annotations

import concurrent.futures
import contextlib
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

try:
    import distributed
except ImportError as error:
    raise ImportError("enzpy.dask needs dask.distributed, which the extra `dask` of enzpy installs") from error

from enzpy.dask import shipping, tasks
from enzpy.dask.placement import Placement
from enzpy.runtime.support.machine import default_threads

__all__ = ["Objective", "value_and_grad"]

_FAN_IN = 4  # of the tree of sums
_ATTEMPTS = 4
_WORKER_LOST = (concurrent.futures.CancelledError, distributed.KilledWorker, distributed.comm.CommClosedError)


def value_and_grad(f: Callable[[Any, Any], Any], shards: Iterable[Any], client: Any = None) -> Objective:
    """A function of `params` that gives the value and the gradient of `sum(f(params, shard) for shard in shards)`.

    A shard is anything that `f` takes, or a Dask future, delayed value or array that gives it. With no `client` the
    current one is used, or else a local cluster is started, which lasts until the result is closed or dropped.
    """
    if not callable(f):
        raise TypeError(f"value_and_grad takes a function, not a `{type(f).__name__}`")
    if isinstance(shards, Mapping | str) or not isinstance(shards, Iterable):
        raise TypeError(f"the shards must be a list or the like, not a `{type(shards).__name__}`")
    if client is not None and (not isinstance(client, distributed.Client) or client.asynchronous):
        raise TypeError(f"the client must be a `distributed.Client` that is not asynchronous, not {client!r}")
    if not (shards := list(shards)):
        raise ValueError("there are no shards; give at least one")
    return Objective(f, shards, client)


class Objective:
    """What `value_and_grad` returns. Closing it, as a `with` block does, frees the shards on the workers."""

    def __init__(self, f: Callable[[Any, Any], Any], shards: list[Any], client: Any) -> None:
        self._function, self._packed = f, shipping.pack(f)
        self._shipped: Any = None  # the future of the packed function
        owned = contextlib.ExitStack()
        self._release = weakref.finalize(self, owned.close)
        self._client = client or _current_client() or _local_client(owned)
        self._placement: Placement | None = Placement(self._client, shards)

    def __call__(self, params: Any) -> tuple[Any, Any]:
        if (placement := self._placement) is None:
            raise ValueError("this objective has been closed")
        if (packed := shipping.pack(self._function, params)) != self._packed:
            self._packed, self._shipped = packed, None
        pickled = shipping.pack_data(params)
        for attempt in range(_ATTEMPTS - 1):
            with contextlib.suppress(*_WORKER_LOST):
                return self._step(placement, pickled, repair=attempt > 0)
        return self._step(placement, pickled, repair=True)

    def _step(self, placement: Placement, params: bytes, repair: bool) -> tuple[Any, Any]:
        client = self._client
        if repair or not placement.is_whole():
            placement.repair()
        if repair or self._shipped is None or self._shipped.status != "finished":
            self._shipped = client.scatter(self._packed, broadcast=True, hash=False)
        by_shard: dict[int, Any] = {}
        for home, members in placement.homes.items():
            where = {"workers": [home], "allow_other_workers": True} if home else {}
            shards = [placement.futures[k] for k in members]
            futures = client.map(
                tasks.differentiate, shards, function=self._shipped, params=params, pure=False, **where
            )
            by_shard.update(zip(members, futures, strict=True))
        # The tree depends only on the order of the shards, so the bits of the sum do not depend on the workers.
        terms = [by_shard[k] for k in sorted(by_shard)]
        while len(terms) > _FAN_IN:
            terms = [client.submit(tasks.add, *terms[k : k + _FAN_IN]) for k in range(0, len(terms), _FAN_IN)]
        return tasks.add(*client.gather(terms))  # type: ignore[no-any-return]

    def close(self) -> None:
        self._placement = self._shipped = None
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _current_client() -> Any:
    with contextlib.suppress(ValueError):
        return distributed.get_client()


def _local_client(owned: contextlib.ExitStack) -> Any:
    """Threads suffice, since compiled code releases the GIL. Processes would also need a guard in the main script."""
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=default_threads(),
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # or its status page would claim a fixed, public port
    )
    owned.enter_context(cluster)
    return owned.enter_context(distributed.Client(cluster, set_as_default=False))

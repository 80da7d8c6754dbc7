"""Keeps each shard on a worker, and sends it again if that worker dies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import dask
import distributed
from dask.base import tokenize
from dask.sizeof import sizeof

from enzpy.dask.shipping import Whole
from enzpy.runtime.packing import has_gaps, shares_within
from enzpy.structures import as_array, survey


class Placement:
    def __init__(self, client: Any, shards: Sequence[Any]) -> None:
        self.client, self.shards = client, list(shards)
        self.futures: list[Any] = [_on_cluster(client, shard) for shard in shards]
        self._ours = [future is None for future in self.futures]  # Dask itself looks after the others
        for k, shard in enumerate(shards):
            if self._ours[k] and (shares_within(shard) or any(has_gaps(as_array(x)) for x in survey(shard).arrays)):
                self.shards[k] = Whole(shard)
        self._tokens: dict[int, str] = {}  # of each shard as it was first sent
        self.homes: dict[str | None, list[int]] = {}  # the shards on each worker
        self.repair()

    def repair(self) -> None:
        """Send each shard that no worker has to the one with the least to do."""
        client = self.client
        client.wait_for_workers(1, timeout=dask.config.get("distributed.comm.timeouts.connect"))
        threads = client.nthreads()
        holders = client.who_has()
        homes: dict[str | None, list[int]] = defaultdict(list)
        loads, missing = dict.fromkeys(threads, 0), []
        for k, future in enumerate(self.futures):
            home = next((worker for worker in holders.get(future and future.key, ()) if worker in threads), None)
            if not self._ours[k]:
                homes[None].append(k)
            elif home is None:
                missing.append(k)
            else:
                homes[home].append(k)
                loads[home] += sizeof(self.shards[k])
        for k in sorted(missing, key=lambda k: -sizeof(self.shards[k])):
            shard = self.shards[k]
            size, token = sizeof(shard), tokenize(shard.value if isinstance(shard, Whole) else shard)
            if self._tokens.setdefault(k, token) != token:
                raise ValueError(
                    f"shard {k} must be sent again, but has changed since it was given; make a new objective"
                )
            home = min(loads, key=lambda worker: (loads[worker] + size) / threads[worker])
            (self.futures[k],) = client.scatter([shard], workers=[home], hash=False)
            homes[home].append(k)
            loads[home] += size
        self.homes = dict(homes)

    def is_whole(self) -> bool:
        return all(future.status == "finished" for future, ours in zip(self.futures, self._ours, strict=True) if ours)


def _on_cluster(client: Any, shard: Any) -> Any:
    if isinstance(shard, distributed.Future):
        return shard
    return client.compute(shard) if dask.is_dask_collection(shard) else None

"""A minimum cut, by Dinic's algorithm."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable
from itertools import pairwise

INFINITE = float("inf")


class Network:
    SOURCE, SINK = "source", "sink"

    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def connect(self, start: Hashable, end: Hashable, capacity: float) -> None:
        self._room[start][end] = self._room[start].get(end, 0) + capacity
        self._room[end].setdefault(start, 0)

    def source_side(self) -> set[Hashable]:
        """The nodes on the source's side of a cheapest cut, which must be finite."""
        while self.SINK in (levels := self._levels()):
            onward = {
                node: [end for end in self._room[node] if levels.get(end) == level + 1]
                for node, level in levels.items()
            }
            while self._augment(onward):
                pass
        return set(levels)

    def _levels(self) -> dict[Hashable, int]:
        levels: dict[Hashable, int] = {self.SOURCE: 0}
        queue: deque[Hashable] = deque(levels)
        while queue:
            node = queue.popleft()
            for end, room in self._room[node].items():
                if room > 0 and end not in levels:
                    levels[end] = levels[node] + 1
                    queue.append(end)
        return levels

    def _augment(self, onward: dict[Hashable, list[Hashable]]) -> bool:
        """Push flow along one path through the levels, forgetting the dead ends met on the way."""
        path: list[Hashable] = [self.SOURCE]
        while path and path[-1] != self.SINK:
            choices = onward[path[-1]]
            while choices and self._room[path[-1]][choices[-1]] <= 0:
                choices.pop()
            if choices:
                path.append(choices[-1])
            else:
                path.pop()
                if path:
                    onward[path[-1]].pop()
        edges = list(pairwise(path))
        flow = min((self._room[start][end] for start, end in edges), default=0)
        assert flow < INFINITE
        for start, end in edges:
            self._room[start][end] -= flow
            self._room[end][start] += flow
        return bool(edges)

"""The shape of a graph of blocks: where its branches meet, and where its loops end."""

from collections import defaultdict
from collections.abc import Iterable

from .blocks import Block


def _earliest(blocks: Iterable[Block]) -> Block:
    return min(blocks, key=lambda block: block.order)


def _skip_empty(block: Block) -> Block:
    while not block.statements and len(block.successors) == 1:
        if block.stack and block.successors[0].loop:
            break  # It makes the iterator: to come back here is to start the `for` again, not to continue it.
        block = block.successors[0]
    return block


class Graph:
    def __init__(self, entry: Block, end: Block) -> None:
        self.entry, self.end = _skip_empty(entry), end
        self._predecessors: dict[Block, list[Block]] = {self.entry: []}
        pending = [self.entry]
        while pending:
            block = pending.pop()
            block.successors = [_skip_empty(each) for each in block.successors]
            for each in block.successors:
                if each not in self._predecessors:
                    pending.append(each)
                self._predecessors.setdefault(each, []).append(block)
        self._meetings = self._find_meetings()

    def _find_meetings(self) -> dict[Block, list[Block]]:
        """List, in order, the joins that each block immediately dominates."""
        dominator: dict[Block, Block] = {}
        meetings = defaultdict(list)
        for block in sorted(self._predecessors, key=lambda block: block.order)[1:]:
            entries = [each for each in self._predecessors[block] if each.order < block.order]
            common = set(entries)
            while len(common) > 1:
                latest = max(common, key=lambda block: block.order)
                common = common - {latest} | {dominator[latest]}
            dominator[block] = _earliest(common)
            if len(entries) > 1:
                meetings[dominator[block]].append(block)
        return meetings

    def meeting_of_arms(self, block: Block, stops: set[Block]) -> Block | None:
        """Where the arms of a test meet again, if that is short of the `stops` of the statements around it."""
        return next((each for each in reversed(self._meetings[block]) if each not in stops), None)

    def loop_body(self, head: Block) -> set[Block]:
        """The blocks from which `head` is reached again: none, if it heads no loop."""
        body: set[Block] = set()
        pending = [each for each in self._predecessors[head] if each.order >= head.order]
        while pending:
            block = pending.pop()
            if block not in body:
                body.add(block)
                pending += self._predecessors[block] if block is not head else []
        return body

    def early_returns(self, head: Block, body: set[Block], stops: set[Block]) -> set[Block]:
        """The ways out of a loop that were written inside it, and that end the function on their own."""
        nested = {each for block in body - {head} for each in self.loop_body(block)}
        last = max(block.order for block in body | {head})
        exits = {each for block in body for each in block.successors if block in nested or each.order < last}
        return {each for each in exits - body - stops if self._is_dead_end(each, stops)}

    def _is_dead_end(self, start: Block, stops: set[Block]) -> bool:
        """Whether all from `start` on has one way in, and no way out but to return or raise."""
        region = self._reached(start, stops) - {self.end}
        entries = [each for block in region for each in self._predecessors[block] if each not in region]
        return len(entries) == 1 and region.isdisjoint(stops)

    def break_target(self, exits: set[Block], finished: Block | None, stops: set[Block]) -> Block | None:
        """Find the first block after a loop, or `None` if nothing in its body needs to `break`.

        `exits` are the ways out of the body, and `finished` is the way out of the loop's own test. Both are followed,
        earliest block first, until they meet. What they pass belongs to the body or to the `else`.
        """
        breaks, orelse = exits - {self.end}, {finished} if finished else set()
        while breaks:
            open_blocks = (breaks | orelse) - stops
            if len(breaks) == 1 and breaks <= stops:
                return _earliest(breaks)
            if not open_blocks:
                break
            block = _earliest(open_blocks)
            if breaks == open_blocks == {block} and not self._fits_in_body(block, orelse, stops):
                return block
            for frontier in (breaks, orelse):
                if block in frontier:
                    frontier.remove(block)
                    frontier |= self._onward(block, stops)
            breaks.discard(self.end)
        return None

    def _fits_in_body(self, block: Block, orelse: set[Block], stops: set[Block]) -> bool:
        """Whether all from `block` on can stay in the loop, which saves writing `else: continue` or `else: return`."""
        if not orelse or block in orelse:
            return False
        return len(((self._reached(block, stops) | orelse) & stops) - {self.end}) <= 1

    def _reached(self, block: Block, stops: set[Block]) -> set[Block]:
        reached, pending = {block}, [block]
        while pending:
            onward = self._onward(pending.pop(), stops) - reached
            reached |= onward
            pending += onward - stops
        return reached

    def _onward(self, block: Block, stops: set[Block]) -> set[Block]:
        return {each for each in block.successors if each.order > block.order or each in stops}

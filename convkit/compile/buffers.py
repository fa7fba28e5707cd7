"""Choose the buffers that concatenations become, and the slice of each part.

A buffer is needed whole from its first part on. Where that would take more memory than copying, as a U-Net's skips
can, the buffer is late: it is made for its last part, and the earlier ones are copied then.
"""

import operator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from torch.fx import Graph, Node

from . import lifetimes
from .operators import concatenation

_SPARE_MEMORY = 1.1  # times what copying needs. A copy is not worth its time to save less


@dataclass(eq=False)
class Buffer:
    whole: Node  # the concatenation that fills it
    parts: list[Node]
    late: bool = False


class Slice(NamedTuple):
    buffer: Buffer
    start: int
    end: int

    @property
    def pitch(self) -> int:
        return _channels(self.buffer.whole)


def lay_out(graph: Graph) -> tuple[list[Buffer], dict[Node, Slice]]:
    """The buffers, and a slice for each concatenation and each part. A part of several buffers lives in the longest."""
    parts: dict[Node, list[Node]] = {}
    for node in graph.find_nodes(op="call_function", target=concatenation):
        parts[node] = [part for given in node.args[0] for part in parts.get(given, [given])]
    buffers: list[Buffer] = []
    slices: dict[Node, Slice] = {}
    for node in sorted(parts, key=lambda each: -len(parts[each])):
        own = parts[node]
        holders = ((each, n) for each in buffers for n in range(len(each.parts)) if each.parts[n : n + len(own)] == own)
        buffer, first = next(holders, (Buffer(node, own), 0))
        found = slices_of_parts(buffer)
        slices[node] = Slice(buffer, found[first].start, found[first + len(own) - 1].end)
        if buffer.whole is node:
            buffers.append(buffer)
            for part, place in zip(own, found, strict=True):
                slices.setdefault(part, place)
    return buffers, slices


def make_late(graph: Graph, buffers: list[Buffer], slices: dict[Node, Slice], living: dict[Node, Slice]) -> None:
    """Makes buffers late, the emptiest first, until the graph needs little more memory than copying would."""
    if not buffers:
        return
    own = lifetimes.of_stored_tensors(graph)
    limit = lifetimes.peak(own.values())[0] * _SPARE_MEMORY
    shorter = (node for node, each in slices.items() if node.target is concatenation and node is not each.buffer.whole)
    read_early = {slices[node].buffer for node in shorter}

    # Inductor computes a part straight into its slice, if nothing else reads it.
    computed = (node for node in slices if node.target is not operator.getitem and len(node.users) == 1)
    placed = living | {node: slices[node] for node in computed if node.target is not concatenation}

    def unwritten_bytes(buffer: Buffer, position: int) -> int:
        waiting = [part for part in buffer.parts if own[part].first > position]
        return sum(own[part].bytes for part in waiting) if len(waiting) < len(buffer.parts) else 0

    while True:
        inside = {node: each.buffer for node, each in placed.items() if not comes_before_buffer(node, each.buffer)}
        inside |= {buffer.whole: buffer for buffer in buffers}
        used = [lifetime for node, lifetime in own.items() if node not in inside]
        for buffer in buffers:
            first = (max if buffer.late else min)(own[part].first for part in buffer.parts)
            last = max(own[node].last for node, holder in inside.items() if holder is buffer)
            used.append(own[buffer.whole]._replace(first=first, last=last))
        needed, position = lifetimes.peak(used)
        wasted = {each: unwritten_bytes(each, position) for each in buffers if not each.late and each not in read_early}
        if needed <= limit or not any(wasted.values()):
            return
        max(wasted, key=wasted.__getitem__).late = True


def comes_before_buffer(part: Node, buffer: Buffer) -> bool:
    return buffer.late and part is not max(buffer.parts)


def slices_of_parts(buffer: Buffer) -> list[Slice]:
    ends = list(accumulate(map(_channels, buffer.parts)))
    return [Slice(buffer, start, end) for start, end in zip([0, *ends], ends, strict=False)]


def _channels(node: Node) -> int:
    return int(node.meta["val"].size(1))

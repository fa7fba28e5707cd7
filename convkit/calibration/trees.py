"""Boosted regression trees, evaluated in plain Python."""

import math
from array import array
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

UNIT = 1e-4  # leaves are whole multiples of it, so their sum is exact


@dataclass(frozen=True)
class Forest:
    """Complete binary trees of one depth, laid end to end. A prediction is `base` plus one leaf of each tree.

    Within a tree, node n has the children 2n + 1 and 2n + 2. The second is taken where the node's feature exceeds its
    threshold.
    """

    features: list[str]
    depth: int
    base: int
    splits: list[int]  # for each inner node, an index into `features`
    thresholds: list[float]
    leaves: list[int]

    @classmethod
    def parse(cls, content: Mapping[str, Any], known: Collection[str]) -> "Forest":
        """Rebuilds a forest from the output of `dataclasses.asdict`. It may use only the `known` features."""
        forest = cls(**content)
        if unknown := set(forest.features) - set(known):
            raise ValueError(f"it needs features that this convkit lacks: {', '.join(sorted(unknown))}")
        if type(forest.depth) is not int or not 1 <= forest.depth <= 16:
            raise ValueError("its trees have no sensible depth")
        trees, spare = divmod(len(forest.leaves), 2**forest.depth)
        if spare or not len(forest.splits) == len(forest.thresholds) == trees * (2**forest.depth - 1):
            raise ValueError("its trees are incomplete")
        array("i", [forest.base, *forest.leaves])  # which raises for anything but whole numbers
        if max(array("H", forest.splits), default=0) >= len(forest.features):
            raise ValueError("a tree names no feature")
        if not math.isfinite(sum(forest.thresholds)):
            raise ValueError("a threshold is no number")
        return forest

    def predict(self, features: Mapping[str, float]) -> float:
        values = [features[name] for name in self.features]
        splits, thresholds, inner = self.splits, self.thresholds, 2**self.depth - 1
        total = self.base
        for tree in range(len(self.leaves) >> self.depth):
            start, node = tree * inner, 0
            while node < inner:
                node = 2 * node + (2 if values[splits[start + node]] > thresholds[start + node] else 1)
            total += self.leaves[start + tree + node - inner]
        return total * UNIT

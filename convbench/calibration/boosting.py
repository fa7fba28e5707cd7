"""Fits a `Forest` by gradient boosting.

Every sum is of whole numbers and ties go to the first candidate, so any machine fits the same trees.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from convkit.calibration.trees import UNIT, Forest

_BINS = 32
_WEIGHT_STEPS = 16  # a sample of average weight counts this many times


@dataclass(frozen=True)
class Settings:
    trees: int = 100
    depth: int = 4
    rate: float = 0.1
    least_samples: int = 8  # in a leaf, by weight
    shrinkage: int = 4  # a leaf's value is computed as if the leaf held this many more samples with no error
    outlier: float = 0.3  # a larger error pulls no harder than this


def fit(
    samples: Sequence[Mapping[str, float]],
    targets: Sequence[float],
    weights: Sequence[float] | None = None,
    settings: Settings = Settings(),
) -> Forest:
    """Fits trees that predict each target from its sample's features.

    Targets are rounded to multiples of `UNIT`, so pass logarithms. Only the order of a feature's values matters, so
    features need no scaling.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the operations are tiny, and on a busy machine threads wait long for each other
    try:
        return _boost(samples, targets, weights or [1.0] * len(samples), settings)
    finally:
        torch.set_num_threads(threads)


def _boost(
    samples: Sequence[Mapping[str, float]], targets: Sequence[float], weights: Sequence[float], settings: Settings
) -> Forest:
    names = list(samples[0])
    values = torch.tensor([[sample[name] for sample in samples] for name in names], dtype=torch.float64)
    edges = [_edges(column.tolist()) for column in values]
    bins = torch.stack([torch.bucketize(v, torch.tensor(e, dtype=v.dtype)) for v, e in zip(values, edges, strict=True)])
    counts = _whole_weights(weights)
    errors = torch.tensor([round(target / UNIT) for target in targets])
    base = int((errors * counts).sum()) // int(counts.sum())
    errors -= base

    splits: list[int] = []
    thresholds: list[float] = []
    leaves: list[int] = []
    limit = round(settings.outlier / UNIT)
    for _ in range(settings.trees):
        pulls = errors.clamp(-limit, limit) * counts
        nodes = torch.zeros(len(samples), dtype=torch.int64)  # of each sample, counted within its level
        for level in range(settings.depth):
            features, cuts = _best_splits(bins, nodes, 2**level, pulls, counts, settings)
            splits += features.tolist()
            thresholds += [edges[f][cut] for f, cut in zip(features.tolist(), cuts.tolist(), strict=True)]
            nodes = 2 * nodes + (bins.gather(0, features[nodes][None])[0] > cuts[nodes])
        pull, count = (_histogram(nodes[None], each, 2**settings.depth)[0] for each in (pulls, counts))
        steps = (pull * settings.rate / (count + settings.shrinkage * _WEIGHT_STEPS)).round().long()
        leaves += steps.tolist()
        errors -= steps[nodes]
    return Forest(names, settings.depth, base, splits, thresholds, leaves)


def _edges(values: list[float]) -> list[float]:
    """Thresholds that cut the values into bins of like size. The last is repeated to make `_BINS` of them."""
    distinct = sorted(set(values))
    if len(distinct) > _BINS:
        ordered = sorted(values)
        chosen = sorted({ordered[len(ordered) * step // _BINS] for step in range(1, _BINS)})
    else:
        chosen = distinct[: _BINS - 1]
    following = dict(zip(distinct, [*distinct[1:], distinct[-1]], strict=True))
    edges = [_short_number_between(value, following[value]) for value in chosen]
    return edges + edges[-1:] * (_BINS - 1 - len(edges))


def _short_number_between(low: float, high: float) -> float:
    """Returns a number with few digits near the middle of the range from `low` up to, but not including, `high`."""
    candidates = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(2, 16))
    number = next((number for number in candidates if low <= number < high), low)
    return int(number) if number.is_integer() else number


def _whole_weights(weights: Sequence[float]) -> Tensor:
    scale = _WEIGHT_STEPS * len(weights) / (sum(round(weight * 2**20) for weight in weights) / 2**20)
    return torch.tensor([max(1, round(weight * scale)) for weight in weights])


def _histogram(index: Tensor, amounts: Tensor, size: int) -> Tensor:
    """For each row of `index`, the sum of the amounts in each of `size` places."""
    return index.new_zeros(len(index), size).scatter_add_(1, index, amounts.expand_as(index)).double()


def _best_splits(
    bins: Tensor, nodes: Tensor, width: int, pulls: Tensor, counts: Tensor, settings: Settings
) -> tuple[Tensor, Tensor]:
    """For each of a level's `width` nodes, the feature and the last bin on the left that reduce the error most."""
    index = nodes * _BINS + bins
    pull, count = (_histogram(index, each, width * _BINS).view(-1, width, _BINS).cumsum(2) for each in (pulls, counts))
    left_pull, left_count = pull[..., :-1], count[..., :-1]
    right_pull, right_count = pull[..., -1:] - left_pull, count[..., -1:] - left_count
    prior = settings.shrinkage * _WEIGHT_STEPS
    gains = left_pull * left_pull / (left_count + prior) + right_pull * right_pull / (right_count + prior)
    # A node that is too small to split sends all its samples one way.
    smaller = torch.minimum(left_count, right_count)
    gains[(smaller > 0) & (smaller < settings.least_samples * _WEIGHT_STEPS)] = -1
    best = gains.transpose(0, 1).flatten(1).argmax(1)
    return best // (_BINS - 1), best % (_BINS - 1)

"""Lists of weighted levels, one for each key, of which only the lowest part matters."""

from typing import NamedTuple

import numpy as np
lazy import pandas as pd


class WeightedLists(NamedTuple):
    key: np.ndarray
    level: np.ndarray
    weight: np.ndarray  # fixed-point

    @staticmethod
    def make_empty() -> WeightedLists:
        return WeightedLists(np.empty(0, np.int64), np.empty(0), np.empty(0))

    def extend(self, *others: WeightedLists) -> WeightedLists:
        return WeightedLists(*map(np.concatenate, zip(self, *others, strict=True)))

    def truncate(self, threshold: float) -> WeightedLists:
        """Keep each key's lowest entries, up to the one at which its weight reaches `threshold`."""
        entries, totals = self._accumulate()
        is_needed = (totals - entries.weight < threshold) & (entries.weight > 0)
        return WeightedLists(*(column[is_needed] for column in entries))

    def find_threshold_levels(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys whose weight reaches `threshold`, and the levels at which it does."""
        entries, totals = self._accumulate()
        is_last = (totals - entries.weight < threshold) & (totals >= threshold)
        return entries.key[is_last], entries.level[is_last]

    def _accumulate(self) -> tuple[WeightedLists, np.ndarray]:
        order = self.level.argsort()
        entries = WeightedLists(*(column[order] for column in self))
        return entries, pd.Series(entries.weight).groupby(entries.key).cumsum().to_numpy()

"""The result of `suggest_eps`."""

from dataclasses import dataclass, field
from os import PathLike

import numpy as np
import pandas as pd

from dbscan_spark.params import Quantity
lazy from dbscan_spark.explore.plotting.eps_plot import draw_suggestion
lazy from dbscan_spark.explore.plotting.style import StyledFigure

_CANDIDATE_FACTORS = (0.25, 0.5, 0.75, 1, 1.5, 2, 4)
_SWEEP_FACTORS = (0.125, 0.25, 0.35, 0.5, 0.75, 0.9, 1, 1.1, 1.25, 1.5, 2, 3, 4, 8)


@dataclass(frozen=True, eq=False)
class Suggestion:
    """A suggested eps. Distances are in the metric's unit, rounded up to three digits.

    Attributes:
        eps: The suggested value; always above zero.
        analytic: The closed form for evenly spread points; None if they all coincide.
        distances: The k-distance curve, ascending.
        core_shares: The fraction of the rows that are core at each of `distances`.
        min_samples: As passed to `suggest_eps`.
        metric: The name of the metric.
        rows: The number of valid rows.
        dimensions: The number of coordinates.
        warning: Why no single eps fits the data, or None.
        sweep: The exact table of `sweep_eps` around `eps`. None if there are over `max_points`
            distinct points.
    """

    eps: float
    analytic: float | None
    distances: np.ndarray = field(repr=False)
    core_shares: np.ndarray = field(repr=False)
    min_samples: int
    metric: str
    rows: int
    dimensions: int
    warning: str | None = None
    sweep: pd.DataFrame | None = field(default=None, repr=False)

    def core_share(self, eps: float) -> float:
        """Return the fraction of rows that are core at `eps`, estimated from the curve."""
        index = np.searchsorted(self.distances, eps, "right")
        return float(self.core_shares[index - 1]) if index else 0.0

    @property
    def candidates(self) -> list[tuple[float, float]]:
        """Pairs of (eps, `core_share`) from a quarter of `eps` to four times it."""
        values = _scale_eps(self.eps, _CANDIDATE_FACTORS)
        return [(value, self.core_share(value)) for value in values]

    def plot(self, path: str | PathLike[str] | None = None) -> StyledFigure:
        """Return a figure of the curve and any sweep, and save it to `path` unless that is None."""
        return draw_suggestion(self).save(path)

    def __str__(self) -> str:
        unit = " m" if self.metric == "haversine" else ""
        if self.sweep is None:
            table = pd.DataFrame(self.candidates, columns=["eps", "core points"])
        else:
            shares = self.sweep[["core_count", "noise_count", "largest_cluster_core_count"]]
            table = (shares / self.rows).set_axis(["core points", "noise", "largest"], axis=1)
            table.insert(0, "clusters", self.sweep["cluster_count"].map("{:,}".format))
            table.insert(0, "eps", self.sweep["eps"])
        lines = [f"{self.rows:,} rows, min_samples {self.min_samples}"]
        lines.append("".join(f"{name:>13}" for name in table.columns))
        for eps, *values in table.itertuples(index=False):
            cells = [f"{eps:g}{unit}", *(v if isinstance(v, str) else f"{v:.1%}" for v in values)]
            lines.append("".join(f"{c:>13}" for c in cells) + "  <- suggested" * (eps == self.eps))
        lines.append(f"Suggested eps: {self.eps:g}{unit}")
        analytic = "none, all points coincide"
        if self.analytic:
            analytic = f"{float(f'{self.analytic:.3g}'):g}{unit}"
        lines.append(f"Analytic eps, for evenly spread points: {analytic}")
        return "\n".join(lines + [f"Warning: {self.warning}"] * bool(self.warning))


def list_sweep_values(eps: float, metric: str) -> list[float]:
    """Return the eps values of `Suggestion.sweep`."""
    values = _scale_eps(eps, _SWEEP_FACTORS)
    if metric == "haversine":  # with the unit, so that small values are not taken for radians
        return list(map(Quantity, values))
    return [value for value in values if metric != "cosine" or value <= 2]


def _scale_eps(eps: float, factors: tuple[float, ...]) -> list[float]:
    return [eps if factor == 1 else float(f"{eps * factor:.3g}") for factor in factors]

"""Design-based estimates of domain means, for a weighted sample of independent rows.

That is `svydesign(ids = ~1, weights = ~w)` in R's survey. The linearized variance of a domain's mean m is
N / (N − 1) × Σ w² (x − m)² / (Σ w)², where N counts the rows of the whole sample. The moments under the weights w and
w² are therefore sufficient. Here they are one `Moments` of shape [..., power, variable], in which the first power is
w and the last is w². Without weights, there is one power.
"""

from typing import Any, NamedTuple

import numpy as np

from duckclust.runtime.arrays import Array
from duckclust.stats.moments import Moments

MIN_SOUND_BASE = 30  # A smaller effective sample size is a small base.


class MeanEstimate(NamedTuple):
    """Each field has shape [..., variable]. The first six are those of `Moments`."""

    row_count: Array
    weight: Array
    mean: Array
    sum_of_squares: Array
    minimum: Array
    maximum: Array
    effective_size: Array  # Kish's (Σ w)² / Σ w². 0 without rows.
    variance: Array  # Of the mean. NaN with fewer than two rows.

    @classmethod
    def from_moments(cls, moments: Moments, sample_size: Array) -> MeanEstimate:
        """`moments` has shape [..., power, variable], and `sample_size` broadcasts to [..., variable]."""
        linear, squared = (Moments(*(field[..., power, :] for field in moments)) for power in (0, -1))
        with np.errstate(all="ignore"):
            squared_residuals = squared.sum_of_squares + squared.weight * (squared.mean - linear.mean) ** 2
            variance = sample_size / (sample_size - 1) * squared_residuals / linear.weight**2
            effective_size = np.where(linear.row_count > 0, linear.weight**2 / squared.weight, 0.0)
        return cls(*linear, effective_size, np.where(linear.row_count > 1, variance, np.nan))

    @property
    def sd(self) -> Array:
        return Moments(*self[:6]).sd

    @property
    def has_small_base(self) -> Array:
        return self.effective_size < MIN_SOUND_BASE - 1e-6  # 30 equal weights can give 29.999….

    def select_entries(self, selection: Any) -> MeanEstimate:
        return MeanEstimate(*(field[selection] for field in self))


def subtract_moments(total: Moments, part: Moments) -> Moments:
    """Return the moments of the rows of `total` that are not in `part`. The range remains that of `total`."""
    row_count, weight = total.row_count - part.row_count, total.weight - part.weight
    with np.errstate(all="ignore"):
        part_offset = np.where(part.weight > 0, part.mean - total.mean, 0.0)
        offset = np.where(row_count > 0, -part.weight * part_offset / weight, np.nan)
        between = part.weight * part_offset**2 + weight * offset**2
    sum_of_squares = np.maximum(total.sum_of_squares - part.sum_of_squares - between, 0.0)
    fields = row_count, weight, total.mean + offset, sum_of_squares, total.minimum, total.maximum
    return Moments(*np.broadcast_arrays(*fields))

"""Patterns of missing values in a table's rows."""

from typing import NamedTuple

import numpy as np

from duckclust.runtime.arrays import Array

_SAMPLE_SIZE, _MAX_CANDIDATES, _MAX_SUBSETS = 2048, 32, 8


class MissingPatterns(NamedTuple):
    """The patterns in a sample of rows, by descending frequency."""

    missing_mask: Array  # [pattern, column]
    fractions: Array

    @classmethod
    def from_rows(cls, rows: Array) -> MissingPatterns:
        missing_mask = np.isnan(rows[:: -(-len(rows) // _SAMPLE_SIZE)])
        packed_bits = np.packbits(missing_mask, axis=1)
        keys = packed_bits.view(f"V{packed_bits.shape[1]}").ravel()
        _, first_indices, counts = np.unique(keys, return_index=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return cls(missing_mask[first_indices[order]], counts[order] / len(missing_mask))

    @property
    def are_repeated(self) -> bool:
        """Whether two rows often lack the same columns."""
        return bool((self.fractions**2).sum() > 0.05)

    def select_column_subsets(self, rows: Array) -> tuple[Array, Array]:
        """Two bool[subset, column] masks: the columns that a subset skips, and those missing in any of its rows.

        A row belongs to the first subset whose skipped columns are all missing in it.
        """
        missing_mask, unassigned, subsets = np.isnan(rows), np.ones(len(rows), bool), []
        for skipped in sorted(self._select_skipped_columns(), key=lambda mask: -mask.sum()):
            if (mask := unassigned & missing_mask[:, skipped].all(axis=1)).any():
                subsets.append((skipped, missing_mask[mask].any(axis=0)))
                unassigned &= ~mask
        skipped_masks, missing_masks = zip(*subsets, strict=True)
        return np.array(skipped_masks), np.array(missing_masks)

    def _select_skipped_columns(self) -> list[Array]:
        """The empty mask, then greedily the pattern that covers the most pairs of missing values within rows."""
        missing_counts = self.missing_mask.sum(axis=1)
        blocks = self.missing_mask[(missing_counts > 1) & (missing_counts < self.missing_mask.shape[1])][
            :_MAX_CANDIDATES
        ]
        sizes = blocks.sum(axis=1)[:, None]
        remaining_counts = missing_counts - np.where(blocks * 1.0 @ self.missing_mask.T == sizes, sizes, 0)
        candidate_costs = remaining_counts * (remaining_counts - 1) * self.fractions
        costs = missing_counts * (missing_counts - 1) * self.fractions
        chosen = [np.zeros_like(self.missing_mask[0])]
        while len(blocks) and len(chosen) < _MAX_SUBSETS:
            gains = np.maximum(costs - candidate_costs, 0).sum(axis=1)
            if gains.max() < max(costs.sum() / 10, 0.02):
                break
            chosen.append(blocks[gains.argmax()])
            costs = np.minimum(costs, candidate_costs[gains.argmax()])
        return chosen

"""Stratified cross-validation folds that depend on the rows' content, not on their order in the source.

Copies of one respondent must share a fold, or the training folds reveal a held-out row. But with few possible answer
patterns, different respondents coincide, and holding out a whole pattern understates the accuracy, down to 0 for a
single categorical question. So the rows of a pattern are split only if chance accounts for its count.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from duckclust.distances.blocks import Block
from duckclust.runtime.arrays import Array, compute_offsets, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.memory import release_mapped_pages

FOLD_COUNT = 10
_MIN_EXPECTED_FRACTION = 0.25  # Of a pattern's observed count, for its repeats to be attributed to chance.
_CHUNK_CELLS = 1 << 17


@dataclass(frozen=True)
class Folds:
    """A unit is an independent respondent. A distinct row's units go to consecutive folds. Lists are by block."""

    blocks: list[Block]
    labels: list[Array]  # int32[row], from 0
    unit_counts: list[Array]  # int32[row]
    first_folds: list[Array]  # int8[row]
    context: ExecutionContext

    @classmethod
    def from_blocks(
        cls, blocks: list[Block], labels: list[Array], k: int, offsets: Array, context: ExecutionContext
    ) -> Folds:
        """`blocks` hold distinct rows in canonical order. `offsets` delimits each question's features."""
        unit_counts = _count_units(blocks, labels, k, offsets, context)
        class_totals = sum(
            np.bincount(block_labels, counts, k) for block_labels, counts in zip(labels, unit_counts, strict=True)
        )
        next_units, first_folds = compute_offsets(class_totals)[:-1], []
        for block_labels, counts in zip(labels, unit_counts, strict=True):
            order = np.argsort(block_labels.astype(np.int16), kind="stable")
            class_offsets = compute_offsets(np.bincount(block_labels, counts, k))
            first_units = compute_offsets(counts[order])[:-1] + (next_units - class_offsets[:-1])[block_labels[order]]
            folds = np.empty(len(order), np.int8)
            folds[order] = first_units % FOLD_COUNT
            first_folds.append(context.memory.retain(folds))
            next_units += np.diff(class_offsets)
        return cls(blocks, labels, unit_counts, first_folds, context)

    def iterate_chunks(self, fold: int, row_cells: int) -> Iterator[tuple[Block, Array]]:
        """Yield the fold's rows and labels, in chunks sized for `row_cells` scratch values per row.

        A chunk's `weights` and `row_counts` are the weight and the number of each row's units in this fold.
        """
        lags = ((fold - np.arange(FOLD_COUNT)) % FOLD_COUNT).astype(np.int8)
        for block, labels, counts, folds in zip(
            self.blocks, self.labels, self.unit_counts, self.first_folds, strict=True
        ):
            fold_rows = np.flatnonzero(lags.take(folds) < counts)
            for start, stop in split_range(len(fold_rows), max(_CHUNK_CELLS // row_cells, 512)):
                self.context.cancellation.raise_if_cancelled()
                rows = fold_rows[start:stop]
                chunk, total_counts = block.take_rows(rows), counts[rows]
                fold_counts = -((lags[folds[rows]] - total_counts) // FOLD_COUNT)
                weights = chunk.weights * (fold_counts / total_counts)
                yield chunk._replace(weights=weights, row_counts=fold_counts.astype(np.int64)), labels[rows]
            release_mapped_pages()


def _count_units(
    blocks: list[Block], labels: list[Array], k: int, offsets: Array, context: ExecutionContext
) -> list[Array]:
    """Return int32[row] for each block: the row count of a pattern that repeats by chance, and otherwise 1.

    A pattern's expected count assumes independent questions within its class. Answer frequencies are counted over
    the repeated rows only, which is cheap, and errs towards keeping a pattern in one fold.
    """
    unit_counts = [context.memory.retain(np.ones(len(block_labels), np.int32)) for block_labels in labels]
    repeated_rows = [np.flatnonzero(block.row_counts > 1) for block in blocks]
    if not any(map(len, repeated_rows)):
        return unit_counts

    def gather_repeated(arrays: list[Array]) -> Array:
        return np.concatenate([array[rows] for array, rows in zip(arrays, repeated_rows, strict=True)])

    class_sizes = sum(np.bincount(labels[i], block.row_counts, k) for i, block in enumerate(blocks))
    classes, counts = gather_repeated(labels), gather_repeated([block.row_counts for block in blocks])
    row_class_sizes = np.asarray(class_sizes)[classes]
    expected_ratios = row_class_sizes / counts
    for start, stop in pairwise(offsets.tolist()):
        context.cancellation.raise_if_cancelled()
        projection = 1 + np.random.default_rng(0).random(stop - start)  # Maps each answer to one number.
        answers = (gather_repeated([block.values[:, start:stop] for block in blocks]) * projection).sum(axis=1)
        cells = np.unique(answers, return_inverse=True)[1] * k + classes
        cells = np.unique(cells, return_inverse=True)[1]
        expected_ratios *= np.bincount(cells, counts)[cells] / row_class_sizes
        if expected_ratios.max() < _MIN_EXPECTED_FRACTION:
            return unit_counts
    units = np.where(expected_ratios >= _MIN_EXPECTED_FRACTION, counts, 1)
    block_units = np.split(units, compute_offsets([len(rows) for rows in repeated_rows])[1:-1])
    for target, rows, values in zip(unit_counts, repeated_rows, block_units, strict=True):
        target[rows] = values
    return unit_counts

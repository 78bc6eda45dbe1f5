"""Turns blocks of raw rows into `Points` in any process."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from duckclust.distances.blocks import Block
from duckclust.distances.codegen import UNDEFINED_INDEX
from duckclust.distances.metrics import set_undefined_distance
from duckclust.distances.points import Points
from duckclust.preprocessing.preprocessor import Preprocessor
from duckclust.runtime.context import ExecutionContext


class BlockPair(NamedTuple):
    """The same rows before and after preprocessing."""

    raw: Block
    prepared: Block


@dataclass(frozen=True)
class PointSpace:
    """The picklable part of `Points`, whose distance kernel is an address in one process."""

    preprocessor: Preprocessor
    formula: str
    undefined_distance: float

    @classmethod
    def from_points(cls, preprocessor: Preprocessor, points: Points) -> PointSpace:
        return cls(preprocessor, points.formula, float(points.distance_kernel.params[UNDEFINED_INDEX]))

    def make_points(self, blocks: list[Block]) -> Points:
        points = self.preprocessor.make_points(blocks)
        if points.formula != self.formula:
            points = points.replace_formula(self.formula)
        if np.isnan(self.undefined_distance):
            return points
        return replace(points, distance_kernel=set_undefined_distance(points.distance_kernel, self.undefined_distance))


def prepare_block(preprocessor: Preprocessor, raw: Block, context: ExecutionContext) -> BlockPair | None:
    """Return None if preprocessing drops every row."""
    prepared, indices = preprocessor.apply(raw)
    return BlockPair(raw if indices is None else raw.take_rows(indices), prepared) if len(prepared.values) else None


def get_prepared_block(pair: BlockPair, context: ExecutionContext) -> Block:
    return pair.prepared

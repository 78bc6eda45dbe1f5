"""Searches sorted numbers in SQL, with a static B+ tree.

Each layer of the tree is one table. A binary search would make DuckDB rebuild the whole list at every step.
"""

from collections.abc import Sequence

from duckclust.preprocessing.list_sql import bind_variable, format_table
from duckclust.runtime.arrays import Array, compute_offsets

_FANOUT = 12


def build_search_sql(group_levels: Sequence[Array], value: str) -> str:
    """Return SQL for the index, from 1, in the concatenated `group_levels` of the last level that is at most `value`.

    Only the levels of group __g are searched, unless there is one group. They are ascending and not empty.
    A smaller or NULL `value` gives the group's first level. `value` is evaluated several times.
    """
    strides = [1]
    while strides[0] * _FANOUT < max(map(len, group_levels)):
        strides.insert(0, strides[0] * _FANOUT)
    subtrees, node_index = list(group_levels), ""
    for stride in strides:
        separators = [levels[stride::stride] for levels in subtrees]
        node = "__n" if node_index else "__g" if len(subtrees) > 1 else "1"
        child_offset = f"len(list_filter({format_table(separators)}[{node}], lambda __l: __l <= {value}))"
        child_index = f"{build_start_sql([len(keys) + 1 for keys in separators], node)} + {child_offset}"
        node_index = bind_variable("__n", node_index, child_index) if node_index else child_index
        subtrees = [levels[start : start + stride] for levels in subtrees for start in range(0, len(levels), stride)]
    return node_index


def build_start_sql(lengths: Sequence[int], index: str) -> str:
    """Return SQL for the index, from 1, at which list `index` starts in a concatenation of lists of `lengths`."""
    return f"{format_table(compute_offsets(lengths)[:-1] + 1)}[{index}]" if len(lengths) > 1 else "1"

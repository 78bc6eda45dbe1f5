"""A metric as SQL. Its formula is not written again, but traced with SQL text in place of numbers."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from duckclust.distances.formulas import FORMULAS, PairTotals, select_stable_formula
from duckclust.preprocessing.list_sql import bind_variable, format_doubles, map_elements
from duckclust.preprocessing.sql_parameters import SqlParameters
from duckclust.runtime.arrays import Array
from duckclust.schema.options import Options

_UFUNC_TEMPLATES = {
    "add": "({} + {})", "subtract": "({} - {})", "multiply": "({} * {})", "divide": "({} / {})",
    "less": "({} < {})", "greater": "({} > {})", "not_equal": "({} <> {})",
    "bitwise_and": "({} AND {})", "bitwise_or": "({} OR {})", "bitwise_xor": "({} <> {})",
    "absolute": "abs({})", "sqrt": "sqrt({})", "power": "pow({}, {})",
    "minimum": "CASE WHEN {0} > {1} THEN {1} ELSE {0} END",
    "maximum": "CASE WHEN {0} < {1} THEN {1} ELSE {0} END",
}  # fmt: skip


class _SqlTracer(NDArrayOperatorsMixin):
    def __init__(self, sql: str) -> None:
        self.sql = sql

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> _SqlTracer:
        return _SqlTracer(_UFUNC_TEMPLATES[ufunc.__name__].format(*map(_format_operand, inputs)))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> _SqlTracer:
        assert function is np.where
        return _SqlTracer("CASE WHEN {} THEN {} ELSE {} END".format(*map(_format_operand, args)))


def _format_operand(value: Any) -> str:
    return value.sql if isinstance(value, _SqlTracer) else format_doubles(value)


def build_distance_sql(
    options: Options, width: int, undefined_distance: float, term_weights: Array | None, parameters: SqlParameters
) -> str:
    """Return SQL for the distance between the lists __x and __c, over the indices __o that both observe."""
    metric, p = options.metric, options.p
    operands, name = ["__x[__j]", "__c[__j]"], "euclidean" if metric == "mahalanobis" else metric
    if options.metric_traits.is_ranked:  # Kendall is the cosine of the differences' signs, and Spearman of their sums.
        operands, name = [f"sign({row}[__j] - {row}[__i])::DOUBLE" for row in ("__x", "__c")], "cosine"
    if metric == "spearman":
        operands = [_reduce_observed("sum", "__i", operand) for operand in operands]
    weight = None if term_weights is None else f"{parameters.add_array(term_weights)}[__j]"
    formula = FORMULAS[select_stable_formula(name, p)]
    if formula.is_rescaled:
        differences = f"list_transform(__o, lambda __j: abs({operands[0]} - {operands[1]}))"
        powers = map_elements(differences, f"CASE WHEN __v > 0 THEN pow(__v / __m, {format_doubles(p)}) ELSE 0e0 END")
        maximum = f"list_max({differences})"
        sums = [maximum, bind_variable("__m", maximum, f"list_sum({powers})")]
    else:
        terms = [term.sql for term in formula.compute_terms(_SqlTracer(operands[0]), _SqlTracer(operands[1]), p)]
        if metric == "kendall":
            terms = [_reduce_observed("sum", "__i", term) for term in terms]
        if weight:
            terms = [f"{weight} * {term}" for term in terms]
        sums = [_reduce_observed("max" if formula.reduces_by_max else "sum", "__j", term) for term in terms]
    observed_count: Any = _SqlTracer(_reduce_observed("sum", "__j", weight) if weight else "len(__o)")
    sum_tracers = tuple(_SqlTracer(f"__s[{i + 1}]") for i in range(len(sums)))
    width_tracer = _SqlTracer(parameters.add_array(width))  # Whitening can leave each group another width.
    totals = PairTotals(sum_tracers, observed_count, width_tracer / observed_count, width_tracer, p)
    distance = bind_variable("__s", f"[{', '.join(sums)}]", formula.compute_distance(totals).sql)
    observed = f"list_filter(range(1, {width_tracer.sql} + 1), lambda __j: __x[__j] + __c[__j] IS NOT NULL)"
    defined_distance = bind_variable("__o", observed, f"CASE WHEN len(__o) > 0 THEN {distance} END")
    return f"coalesce({defined_distance}, {parameters.add_array(float(undefined_distance))})"


def _reduce_observed(reduction: str, index: str, term: str) -> str:
    return f"list_{reduction}(list_transform(__o, lambda {index}: {term}))"

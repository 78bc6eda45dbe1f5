"""The most probable class of a mixture as SQL. Terms that are equal in all classes are omitted."""

import numpy as np

from duckclust.algorithms.mixture.chunks import LEVEL_TOLERANCE
from duckclust.algorithms.mixture.fitted import TIE_TOLERANCE, Mixture
from duckclust.algorithms.mixture.linear_algebra import compute_whitening
from duckclust.preprocessing.list_sql import bind_variable, format_doubles, format_table, map_elements
from duckclust.preprocessing.search_sql import build_search_sql
from duckclust.preprocessing.sql_parameters import SqlParameters
from duckclust.runtime.arrays import Array

# One step of Gaussian elimination on the symmetric matrix __a, by its last row __e. Adds ln(pivot) to entry [1][1].
_ELIMINATION_STEP = bind_variable(
    "__e",
    "__a[-1]",
    "list_transform(__a[:-2], lambda __r, __i: list_transform(__r[:-2], lambda __v, __j: "
    "__v - __r[-1] * __e[__j] / __e[-1] + CASE WHEN __i + __j = 2 THEN ln(__e[-1]) ELSE 0 END))",
)


def build_mixture_sql(mixture: Mixture, parameters: SqlParameters) -> str:
    """Return SQL for the class, from 1, of the row __x. Missing values and unseen levels are marginalized."""
    layout, terms, variables = mixture.model.layout, ["ln(__w)"], {}
    if len(layout.levels):
        variables["__l"] = parameters.add_expression(_build_level_terms, _tabulate_items(mixture))
        terms.append(f"coalesce(list_sum({map_elements('__l', '__v[__c]')}), 0)")
    if layout.dimension_count:
        values = f"list_select(__x, {parameters.add_array(layout.gaussian_columns + 1)})"
        centers, scales = parameters.add_array(layout.centers), parameters.add_array(layout.scales)
        variables["__z"] = map_elements(values, f"(__v - {centers}[__j]) / {scales}[__j]")
        deviance = _build_correlated_deviance if mixture.model.is_correlated else _build_diagonal_deviance
        terms.append(f"-0.5e0 * {deviance(mixture, parameters)}")
    proportions = parameters.add_array(np.maximum(mixture.proportions, np.finfo(np.float64).tiny))
    log_joints = f"list_transform({proportions}, lambda __w, __c: {' + '.join(terms)})"
    is_best = map_elements("__s", f"__v >= list_max(__s) - {format_doubles(TIE_TOLERANCE)}")
    sql = bind_variable("__s", log_joints, f"list_position({is_best}, true)")
    for name, value in variables.items():
        sql = bind_variable(name, value, sql)
    return sql


def _tabulate_items(mixture: Mixture) -> dict[int, Array]:
    """Return float64[level, 2 + class] by column index: the level, its tolerance and its log probabilities."""
    layout, tables = mixture.model.layout, {}
    log_probabilities = np.log(mixture.probabilities).T
    for item, column in enumerate(layout.categorical_columns.tolist()):
        rows = slice(*layout.level_offsets[item : item + 2])
        levels = layout.levels[rows]
        tolerances = np.full(len(levels), LEVEL_TOLERANCE * np.abs(levels).max())
        tables[column] = np.column_stack([levels, tolerances, log_probabilities[rows]])
    return tables


def _build_level_terms(group_items: list[dict[int, Array]]) -> str:
    """Return SQL for DOUBLE[item][class]: the log probabilities, or NULL for a missing or unseen value."""
    terms, no_levels = [], np.full((1, 2), np.nan)
    for column in sorted(set().union(*group_items)):
        tables, value = [items.get(column, no_levels) for items in group_items], f"__x[{column + 1}]"
        levels, tolerances = (format_table(np.concatenate([table[:, j] for table in tables])) for j in (0, 1))
        candidate = build_search_sql([table[:, 0] - table[:, 1] for table in tables], value)
        index = bind_variable(
            "__i", candidate, f"CASE WHEN abs({value} - {levels}[__i]) <= {tolerances}[__i] THEN __i END"
        )
        terms.append(f"{format_table([row[2:] for table in tables for row in table])}[{index}]")
    return f"[{', '.join(terms)}]"


def _build_diagonal_deviance(mixture: Mixture, parameters: SqlParameters) -> str:
    """Return SQL for −2 × the log density of the z-scores __z in class __c. `list_sum` skips the missing ones."""
    means = parameters.add_array(mixture.parameters.means[0])
    variances = parameters.add_array(mixture.parameters.covariances[0])
    terms = map_elements("__z", f"pow(__v - {means}[__c][__j], 2) / __q[__j] + ln(__q[__j])")
    return bind_variable("__q", f"{variances}[__c]", f"coalesce(list_sum({terms}), 0)")


def _build_correlated_deviance(mixture: Mixture, parameters: SqlParameters) -> str:
    """Like `_build_diagonal_deviance`, in p² + m³ operations for p dimensions of which m are missing.

    Let P be the precision matrix, d the deviations with 0 where missing, and b = P d. Over the observed dimensions,
    the deviance is ln |Σ| + ln |P_mm| + d'b − b_m' P_mm⁻¹ b_m. Eliminating P_mm from [[d'b, b_m'], [b_m, P_mm]]
    leaves the last two terms, and the product of its pivots is |P_mm|.
    """
    size = mixture.model.layout.dimension_count
    whitening, log_determinants = compute_whitening(np.ascontiguousarray(mixture.parameters.covariances[0]))
    precisions = (whitening.mT @ whitening)[:, :size, :size]
    matrix_index = "__c" if len(precisions) > 1 else "1"
    first_row = "list_prepend(list_dot_product(__d, __b), list_select(__b, __m))"
    other_rows = "list_transform(__m, lambda __i: list_prepend(__b[__i], list_select(__p[__i], __m)))"
    steps = f"list_resize([list_prepend({first_row}, {other_rows})], len(__m) + 1)"
    sql = f"list_reduce({steps}, lambda __a, __u: {_ELIMINATION_STEP})[1][1]"
    variables = {
        "__m": f"list_filter(range(1, {parameters.add_array(size + 1)}), lambda __j: __z[__j] IS NULL)",
        "__d": map_elements(f"{parameters.add_array(mixture.parameters.means[0])}[__c]", "coalesce(__z[__j] - __v, 0)"),
        "__p": f"{parameters.add_array(precisions)}[{matrix_index}]",
        "__b": map_elements("__p", "list_dot_product(__v, __d)"),
    }
    for name, value in reversed(variables.items()):
        sql = bind_variable(name, value, sql)
    return f"({parameters.add_array(log_determinants)}[{matrix_index}] + {sql})"

"""A mixture's parameters, converted from the units of the fit to those of the source."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from duckclust.algorithms.mixture.fitted import Mixture
from duckclust.models.estimates import Estimate, Feature, list_features
from duckclust.preprocessing.column_spec import ColumnSpec, format_level
from duckclust.preprocessing.preprocessor import Preprocessor
from duckclust.preprocessing.row_transforms import Logarithm, OrdinalRanks
from duckclust.runtime.arrays import Array

type _ClassEstimate = tuple[str | None, str | None, str, Array]  # Variable, level, parameter and float64[class].


def list_mixture_estimates(
    mixture: Mixture, preprocessor: Preprocessor, specs: Sequence[ColumnSpec]
) -> Iterator[Estimate]:
    """`row_scale` has no inverse, so under it the estimates stay in the units of the fit."""
    features = list_features(specs)
    estimates: list[_ClassEstimate] = [
        (None, None, "proportion", mixture.proportions),
        *_list_probabilities(mixture, preprocessor, features),
        *_list_moments(mixture, preprocessor, features),
    ]
    for index in range(mixture.model.k):
        for variable, level, parameter, values in estimates:
            yield Estimate(index + 1, variable, level, parameter, float(values[index]))


def restore_levels(preprocessor: Preprocessor, column: int, values: Array) -> Array:
    """Invert the ranks and the logarithm of one feature."""
    for step in preprocessor.row_steps:
        if isinstance(step, OrdinalRanks) and column in step.levels:
            values = np.interp(values, np.arange(len(step.levels[column])), step.levels[column])
    if _is_logarithmic(preprocessor, column):
        values = np.array([float(f"{value:.12g}") for value in np.expm1(values)])  # Removes the rounding error.
    return values


def _is_logarithmic(preprocessor: Preprocessor, column: int) -> bool:
    return any(isinstance(step, Logarithm) and column in step.names for step in preprocessor.row_steps)


def _list_probabilities(
    mixture: Mixture, preprocessor: Preprocessor, features: list[Feature]
) -> Iterator[_ClassEstimate]:
    layout = mixture.model.layout
    for item, column in enumerate(layout.categorical_columns.tolist()):
        feature, levels = features[column], slice(*layout.level_offsets[item : item + 2])
        values, probabilities = layout.levels[levels], mixture.probabilities[:, levels]
        if preprocessor.options.row_scale != "none":
            variable, labels = feature.name, list(map(format_level, values.tolist()))
        elif feature.level is not None:  # One option of a multi-select question: the probability that it is selected.
            yield feature.variable, feature.level, "probability", probabilities[:, -1]
            continue
        else:
            restored = restore_levels(preprocessor, column, values).tolist()
            variable, labels = feature.variable, list(map(feature.format_value, restored))
        for label, level_probabilities in zip(labels, probabilities.T, strict=True):
            yield variable, label, "probability", level_probabilities


def _list_moments(mixture: Mixture, preprocessor: Preprocessor, features: list[Feature]) -> Iterator[_ClassEstimate]:
    columns, all_means, covariances = mixture.model.layout.gaussian_columns.tolist(), mixture.means, mixture.covariances
    sds = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    for i, column in enumerate(columns):
        feature, means = features[column], all_means[:, i]
        moments = {"mean": means, "sd": sds[:, i]}
        if preprocessor.options.row_scale == "none" and _is_logarithmic(preprocessor, column):
            variances = covariances[:, i, i]
            with np.errstate(over="ignore"):
                shifted_means = np.exp(means + variances / 2)  # 1 + x is log-normal.
                moments = {"mean": shifted_means - 1, "sd": shifted_means * np.sqrt(np.expm1(variances))}
            moments |= {"log_mean": means, "log_sd": sds[:, i]}
        elif preprocessor.options.row_scale == "none":
            moments["mean"] = np.array(list(map(feature.decode_number, restore_levels(preprocessor, column, means))))
        for parameter, values in moments.items():
            yield feature.variable, feature.level, parameter, values
    for i, j in combinations(range(len(columns)), 2) if mixture.model.is_correlated else ():
        correlations = covariances[:, i, j] / (sds[:, i] * sds[:, j])
        yield features[columns[i]].name, features[columns[j]].name, "correlation", correlations

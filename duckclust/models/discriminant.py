"""The model of `cluster_typing`: a cluster's score is its intercept plus one term for each question."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from duckclust.algorithms.discriminant.driver import DiscriminantFit
from duckclust.models.estimates import Estimate
from duckclust.models.model import Model, Prediction
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.list_sql import bind_variable, format_doubles, map_elements
from duckclust.preprocessing.rows import count_required_answers
from duckclust.preprocessing.sql_parameters import SqlParameters
from duckclust.preprocessing.transform import Stored, dump_array, load_array
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.schema.fields import Field
from duckclust.schema.options import Options

_TIE_TOLERANCE = 1e-9  # Above the rounding error of a score, whose order of summation differs in SQL.
_CLUSTER_KEYS = ("coefficients", "intercept", "missing_terms", "center", "confusion")


@dataclass
class DiscriminantModel(Model):
    """The features are those of all groups' questions. This group's rule reads only those of its own."""

    kind = "discriminant"
    selects_columns = True
    has_scores = False

    numbers: list[int]
    questions: list[str]  # In order of importance.
    feature_ranges: list[list[int]]  # [start, stop) of each question.
    coefficients: Array  # float64[cluster, feature]
    intercepts: Array  # float64[cluster]
    missing_terms: Array  # float64[cluster, question]
    centers: Array
    confusion: Array  # float64[cluster, predicted cluster]
    accuracy_by_size: list[float]
    min_answered: float

    @classmethod
    def from_discriminant(
        cls, fit: DiscriminantFit, numbers: list[int], specs: list[ColumnSpec], inputs: list[int], min_answered: float
    ) -> Self:
        """`specs` are the candidates, and `inputs` the indices of those that any group selected."""
        offsets = compute_offsets([spec.width for spec in specs])
        coefficients, intercepts, missing_terms = (
            fit.coefficients.copy(),
            fit.intercepts.copy(),
            fit.missing_terms.copy(),
        )
        for terms, index in zip(missing_terms.T, fit.questions, strict=True):
            if specs[index].role == "one_hot":  # An unseen level has the term 0, which this makes that of no answer.
                coefficients[:, offsets[index] : offsets[index + 1]] -= terms[:, None]
                intercepts += terms
            if specs[index].role == "one_hot" or specs[index].notation == "tick_box":  # A blank box is the answer 0.
                terms[:] = 0.0
        feature_questions = np.arange(len(specs)).repeat(np.diff(offsets))
        selected_mask, input_mask = np.isin(feature_questions, fit.questions), np.isin(feature_questions, inputs)
        starts = (np.cumsum(input_mask) - 1)[offsets[fit.questions]].tolist()
        return cls(
            numbers,
            [specs[index].name for index in fit.questions],
            [[start, start + specs[index].width] for start, index in zip(starts, fit.questions, strict=True)],
            coefficients[:, input_mask],
            intercepts,
            missing_terms,
            np.where(selected_mask, fit.centers, np.nan)[:, input_mask],
            fit.confusion,
            fit.accuracy_by_size.tolist(),
            min_answered,
        )

    @classmethod
    def from_dict(cls, stored: Stored, options: Options) -> Self:
        coefficients, intercepts, missing_terms, centers, confusion = (
            load_array([cluster[key] for cluster in stored["clusters"]]) for key in _CLUSTER_KEYS
        )
        return cls(
            stored["numbers"],
            stored["questions"],
            stored["feature_ranges"],
            coefficients,
            intercepts,
            missing_terms,
            centers,
            confusion,
            stored["accuracy_by_size"],
            options.min_answered,
        )

    def to_dict(self) -> Stored:
        arrays = map(dump_array, (self.coefficients, self.intercepts, self.missing_terms, self.centers, self.confusion))
        return {
            "numbers": self.numbers,
            "questions": self.questions,
            "feature_ranges": self.feature_ranges,
            "accuracy_by_size": self.accuracy_by_size,
            "clusters": [dict(zip(_CLUSTER_KEYS, values, strict=True)) for values in zip(*arrays, strict=True)],
        }

    @property
    def cluster_numbers(self) -> list[int]:
        return self.numbers

    @property
    def table_values(self) -> dict[str, Any]:
        accuracies = self.accuracy_by_size
        return {"overall_accuracy": accuracies[-1], "questions": self.questions, "accuracy_by_size": accuracies}

    def get_cluster_values(self, index: int) -> dict[str, Any]:
        confusion = self.confusion[index].tolist()
        return self.table_values | {"accuracy": confusion[index], "confusion": confusion}

    def replace_options(self, options: Options) -> Self:
        return replace(self, min_answered=options.min_answered)

    def predict(self, rows: Array, cancel_flag: Array) -> Prediction:
        # Arrays are [term or cluster, row], so that the reductions over clusters are vectorized.
        missing_mask = np.isnan(rows.T[self._first_features])
        values = np.vstack([rows.T[self._features], missing_mask])
        np.copyto(values, 0.0, where=np.isnan(values))
        scores = np.einsum("cj,ji->ci", self._term_weights, values) + self.intercepts[:, None]
        scores -= scores.max(axis=0)
        labels = (scores >= -_TIE_TOLERANCE).argmax(axis=0).astype(np.int32)
        labels[np.count_nonzero(~missing_mask, axis=0) < self._min_answer_count] = -1
        likelihoods = np.exp(scores)
        probabilities = 1 / likelihoods.sum(axis=0)
        memberships = (likelihoods * probabilities).T
        return Prediction(labels, {"cluster_probability": probabilities, "cluster_membership": memberships})

    def to_sql(self, parameters: SqlParameters) -> str:
        answers, first_values = (
            f"list_select(__x, {parameters.add_array(indices + 1)})"
            for indices in (self._features, self._first_features)
        )
        values = f"{map_elements(answers, 'coalesce(__v, 0)')} || {map_elements(first_values, '(__v IS NULL)::DOUBLE')}"
        score = f"list_dot_product(__v, __z) + {parameters.add_array(self.intercepts)}[__j]"
        scores = bind_variable("__z", values, map_elements(parameters.add_array(self._term_weights), score))
        is_best = map_elements("__s", f"__v - list_max(__s) >= {format_doubles(-_TIE_TOLERANCE)}")
        numbers, min_count = parameters.add_array(self.numbers), parameters.add_array(self._min_answer_count)
        cluster = bind_variable("__s", scores, f"{numbers}[list_position({is_best}, true)]")
        return f"CASE WHEN list_count({first_values}) >= {min_count} THEN {cluster} END"

    def list_estimates(self, specs: Sequence[ColumnSpec]) -> Iterator[Estimate]:
        specs_by_name = {spec.name: spec for spec in specs}
        terms: list[tuple[str | None, str | None, str, Array]] = [(None, None, "intercept", self.intercepts)]
        for name, (start, stop), missing_term in zip(
            self.questions, self.feature_ranges, self.missing_terms.T, strict=True
        ):
            terms += [(name, *term) for term in _list_terms(specs_by_name[name], self.coefficients[:, start:stop])]
            terms.append((name, None, "missing", missing_term))
        for index, number in enumerate(self.numbers):
            for variable, level, parameter, values in terms:
                yield Estimate(number, variable, level, parameter, float(values[index]) + 0.0)  # −0 becomes 0.

    @cached_property
    def _features(self) -> Array:
        return np.concatenate([np.arange(start, stop) for start, stop in self.feature_ranges])

    @cached_property
    def _first_features(self) -> Array:
        """A question's features are observed or missing together."""
        return np.array([start for start, _ in self.feature_ranges])

    @cached_property
    def _term_weights(self) -> Array:
        """float64[cluster, term]: the multipliers of `_features`, then of each question's missing indicator."""
        return np.hstack([self.coefficients[:, self._features], self.missing_terms])

    @property
    def _min_answer_count(self) -> int:
        return count_required_answers(self.min_answered, len(self.questions))


def _list_terms(spec: ColumnSpec, coefficients: Array) -> Iterator[tuple[str | None, str, Array]]:
    """Yield one question's level, parameter and float64[cluster], from its coefficients [cluster, feature]."""
    if spec.has_indicators:
        yield from ((label, "score", values) for label, values in zip(spec.level_labels, coefficients.T, strict=True))
    elif answers := _list_answers(spec):
        yield from ((label, "score", coefficients[:, 0] * number) for number, label in answers)
    else:
        yield None, "coefficient", coefficients[:, 0]


def _list_answers(spec: ColumnSpec) -> Sequence[tuple[float, str]]:
    """Return the encoded value and the label of each answer, or nothing if the answers are numbers."""
    if spec.is_boolean:
        return [(0.0, "false"), (1.0, "true")]
    if spec.levels is not None:
        return list(enumerate(spec.level_labels))
    is_worded = spec.notation == "scale" and Field(spec.name, spec.sql_type).kind != "number"
    return spec.value_labels if is_worded else ()

"""The rows of `cluster_drift`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from duckclust.dataset.grouping import Grouping
from duckclust.models.drift.checks import GroupChecks
from duckclust.models.drift.comparisons import MAX_Q_VALUE, Check, select_findings
from duckclust.models.drift.reasons import explain_drift, explain_unseen_group
from duckclust.models.drift.wave import WaveGroup
from duckclust.models.estimates import Feature, list_features
from duckclust.models.mixture import MixtureClassifier
from duckclust.models.reference import FeatureKinds, Reference
from duckclust.models.stored_model import GroupMatcher, StoredModel
from duckclust.runtime.arrays import compute_offsets
from duckclust.runtime.context import ExecutionContext
from duckclust.stats.hypothesis_tests import compute_q_values

type Record = dict[str, Any]


def build_drift_records(
    stored: StoredModel, grouping: Grouping, wave: Sequence[WaveGroup], context: ExecutionContext
) -> list[list[Record]]:
    """Return the records of each group of the new rows."""
    kinds, features = FeatureKinds.from_specs(stored.column_specs), list_features(stored.column_specs)
    models = list(stored.groups.items())
    offsets = compute_offsets([len(model.centers) for _, model in models]).tolist()
    keys = list(zip(*(values.to_pylist() for values in grouping.keys.values()), strict=True))
    model_indices = GroupMatcher(stored, grouping.fields).find_groups(keys) if keys else [0]

    def compare_group(group: WaveGroup) -> list[Record]:
        if (index := model_indices[group.index]) < 0:
            record = {"variable": "(group)", "n": group.row_count, "test": Check.GROUP.name.lower(), "p_value": 0.0}
            return [record | {"drifted": True, "reason": explain_unseen_group(list(grouping.keys))}]
        (key, model), clusters = models[index], slice(*offsets[index : index + 2])
        model.bind_context(context)
        reference = Reference.from_stored(stored.references[key]) if key in stored.references else None
        sizes = np.array(stored.cluster_sizes[clusters], np.float64)
        checks = GroupChecks(stored, model, reference, sizes, group, kinds, context)
        with np.errstate(all="ignore"):  # A statistic without rows is NaN, and its comparison is dropped.
            return _list_group_records(checks, features, list(stored.cluster_names[clusters]))

    parts = context.map(compare_group, wave, "comparing groups", serial=True) if keys else [compare_group(wave[0])]
    tested = [record for part in parts for record in part if "p_value" in record]
    q_values = compute_q_values(np.array([record["p_value"] for record in tested]).reshape(-1, 1, 1)).ravel()
    for record, q_value in zip(tested, q_values.tolist(), strict=True):
        record["q_value"] = q_value
        if q_value > MAX_Q_VALUE:
            record |= {"drifted": False, "reason": None}
    return parts


def _list_group_records(checks: GroupChecks, features: list[Feature], cluster_names: list[str | None]) -> list[Record]:
    """`drifted` does not yet account for the number of rows. A row that has nothing to compare lacks it."""
    specs, totals, row_count = checks.stored.column_specs, checks.totals, checks.group.row_count
    means = totals.value_sums / totals.cut_weights[0, :-1, -1]
    records: list[Record] = []
    for spec, j in zip(specs, compute_offsets([spec.width for spec in specs]).tolist(), strict=False):
        record = {"variable": spec.name, "label": spec.label, "n": row_count - int(totals.missing_counts[0, j])}
        if spec.width == 1 and checks.kinds.ordered_mask[j]:
            record["mean"] = features[j].decode_number(float(means[j]))
            if checks.reference:
                record["fitted_mean"] = features[j].decode_number(float(checks.reference.description[2, j]))
        records.append(record)
    assigned_count = int(totals.cluster_row_counts.sum())
    score_name = "(log-likelihoods)" if isinstance(checks.model, MixtureClassifier) else "(distances)"
    records += [
        {"variable": "(cluster shares)", "n": assigned_count},
        {"variable": score_name, "n": assigned_count},
        {"variable": "(unassigned rows)", "n": row_count},
    ]
    for row, finding in select_findings(list(checks.list_comparisons())).items():
        comparison = finding.comparison
        check, reason = Check(comparison.check), None
        if finding.is_candidate:
            check, reason = explain_drift(checks, comparison, features, cluster_names)
        records[row] |= {
            "test": check.name.lower(),
            "expected": comparison.expected,
            "observed": comparison.observed,
            "statistic": comparison.effect,
            "p_value": finding.p_value,
            "drifted": finding.is_candidate,
            "reason": reason,
        }
    if not checks.model.has_scores:
        del records[-2]
    return records

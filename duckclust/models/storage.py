"""Writes and reads a model table: one row per cluster, with all that prediction needs in its `spec`.

`spec` is JSON that ends with a CRC-32 of itself. The keys before `cluster` are the same in every row of a group. Users
store these tables, so later releases must read them. `kind` is written only if it is not the default, and
`numbers` only by a kind whose clusters need not be numbered consecutively. `k` counts a group's rows, noise included.
`reference` is only in the row of a group's first cluster, after `cluster`. Release 0.7.0 did not write it, and
ignores it.

Format 1 has each input as an array, and lacks `method` and the options from `levels` on. Release 0.1.0 did not write
its keys `fit`, `group` and `group_types`.
"""

import hashlib
import json
import zlib
from typing import Any, NamedTuple

from duckclust.models.estimates import Feature, list_features
from duckclust.models.registry import DEFAULT_KIND, MODEL_CLASSES
from duckclust.models.stored_model import GroupKey, GroupMatcher, StoredModel
from duckclust.preprocessing.column_spec import ColumnSpec, format_level
from duckclust.preprocessing.transform import Stored
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import Field, Schema, normalize_identifier
from duckclust.schema.options import Options

FORMAT = 2


class _ClusterRow(NamedTuple):
    shared: Stored  # The part of the spec that a group's rows share.
    cluster: Stored
    name: str | None
    size: int | None


def dump_options(options: Options) -> Stored:
    """Return the stored options, by the names of their SQL arguments."""
    return {
        "metric": options.metric,
        "p": options.p,
        "scale": options.scale,
        "row_scale": options.row_scale,
        "missing": options.missing,
        "min_answered": options.min_answered,
        "weights": options.weights,
        "by": options.by,
        "categorical": options.categorical,
        "ordinal": options.ordinal,
        "levels": options.levels,
        "missing_values": options.missing_values,
        "transform": options.transform,
        "column_weights": options.column_weights,
        "typing_version": options.typing_version,
    }


def write_model(stored: StoredModel) -> list[list[dict[str, Any]]]:
    """Return each group's rows, with the columns cluster, center (as JSON), format, spec and the kind's own."""
    parameters = [model.to_dict() for model in stored.groups.values()]
    digest = hashlib.blake2b(_dump_json(parameters).encode(), digest_size=8).hexdigest()
    features, groups = list_features(stored.column_specs), []
    for (key, model), group_parameters in zip(stored.groups.items(), parameters, strict=True):
        clusters = group_parameters.pop("clusters")
        if reference := stored.references.get(key):
            clusters[0]["reference"] = reference
        shared = {
            **({} if model.kind == DEFAULT_KIND else {"kind": model.kind}),
            "fit": digest,
            "group_types": stored.group_types,
            "group": key,
            "method": stored.method_arguments,
            "options": dump_options(stored.options),
            "inputs": [spec.to_stored() for spec in stored.column_specs],
            "k": len(clusters),
            **group_parameters,
        }
        rows = []
        for index, (number, cluster) in enumerate(zip(model.cluster_numbers, clusters, strict=True)):
            body = _dump_json(shared | {"cluster": number} | cluster)
            center = json.dumps(_format_center(features, cluster["center"], stored.options))
            spec = f'{body[:-1]},"crc":{zlib.crc32(body.encode())}}}'
            row = {"cluster": number, "center": center, "format": FORMAT, "spec": spec}
            rows.append(row | model.get_cluster_values(index))
        groups.append(rows)
    return groups


def read_model(schema: Schema, rows: list[dict[str, Any]]) -> StoredModel:
    for name in ("cluster", "name", "center", "format", "spec"):
        if name not in schema:
            raise ClusterError(f"the model has no column {name}. Pass the result of cluster_fit, with all its columns.")
    if not rows:
        raise ClusterError("the model has no rows. Pass the result of cluster_fit.")
    rows = [{normalize_identifier(name): value for name, value in row.items()} for row in rows]
    for row in rows:
        if isinstance(row["format"], int | float) and row["format"] > FORMAT:
            raise ClusterError(
                f"the model has format {row['format']}, from a newer duckclust; this one reads "
                f"formats up to {FORMAT}. Upgrade duckclust."
            )
    try:
        stored = _parse_rows(schema, rows)
        _check_kind_columns(stored, schema)
        return stored
    except (ValueError, TypeError, KeyError, IndexError, AttributeError) as error:
        cause = error if type(error) is ValueError else "its spec is unreadable"
        raise ClusterError(
            f"the model is damaged: {cause}. Use all the rows of one cluster_fit, changing only name."
        ) from None


def _format_center(features: list[Feature], center: list[float | None], options: Options) -> dict[str, Any]:
    """Return the map in the column `center`. Under a metric that accepts categories, its values are text."""
    result: dict[str, Any] = {}
    values = iter(center)
    for feature in features:
        if (value := next(values, None)) is None:
            result[feature.name] = None
        elif options.metric_traits.accepts_categories:
            levels = None if feature.spec.has_indicators else feature.spec.levels
            result[feature.name] = format_level(value if levels is None else levels[round(value)])
        else:
            result[feature.name] = feature.decode_number(value)
    return result


def _parse_rows(schema: Schema, rows: list[dict[str, Any]]) -> StoredModel:
    """Raises ValueError with the cause if the rows are damaged."""
    shared_cache: dict[str, Stored] = {}
    parsed_rows = [_parse_row(row, shared_cache) for row in rows]
    first = parsed_rows[0].shared
    options = Options(**{"typing_version": 1} | first["options"])
    specs = list(map(ColumnSpec.from_stored, first["inputs"]))
    features = list_features(specs)
    for name in options.by:
        if name not in schema:
            raise ValueError(f"its group column {name} is gone")
    fields = [schema.get_field(name, "by") for name in options.by]
    grouped_rows: dict[GroupKey, list[_ClusterRow]] = {}
    first_rows: dict[GroupKey, int] = {}
    spec_keys: dict[GroupKey, GroupKey] = {}  # By the values of the table's group columns.
    for index, (row, parsed) in enumerate(zip(rows, parsed_rows, strict=True)):
        if any(parsed.shared.get(name) != first.get(name) for name in ("method", "options", "inputs", "fit")):
            raise ValueError("its rows come from different fits")
        number, center = parsed.cluster["cluster"], _format_center(features, parsed.cluster["center"], options)
        if row["cluster"] != number or (row["center"] != center and not isinstance(row["center"], str)):
            raise ValueError(f"the number or center of cluster {number} was changed")
        # Not `make_group_key`: release 0.1.0 stored 0 and -0 as two groups.
        values = (row[normalize_identifier(name)] for name in options.by)
        row_key = tuple(None if value is None else format_level(value) for value in values)
        key = tuple(parsed.shared.get("group", row_key))
        if spec_keys.setdefault(row_key, key) != key:
            raise ValueError("its group columns were changed")
        grouped_rows.setdefault(key, []).append(parsed)
        first_rows.setdefault(key, index)
    model_class, groups, names = MODEL_CLASSES[first.get("kind", DEFAULT_KIND)], {}, []
    references, sizes = {}, []
    for key, group_rows in grouped_rows.items():
        group_rows.sort(key=lambda row: row.cluster["cluster"])
        shared, clusters = group_rows[0].shared, [row.cluster for row in group_rows]
        start = model_class.first_cluster_number
        numbers = shared.get("numbers", list(range(start, start + shared["k"])))
        if [cluster["cluster"] for cluster in clusters] != numbers:
            raise ValueError(f"it should have one row for each of clusters {numbers[0]} to {numbers[-1]}")
        if any(row.shared != shared for row in group_rows):
            raise ValueError("its rows come from different fits")
        groups[key] = model_class.from_dict(shared | {"clusters": clusters}, options)
        if "reference" in clusters[0]:
            references[key] = clusters[0]["reference"]
        names += [row.name for row in group_rows]
        sizes += [row.size for row in group_rows]
    group_types = first.get("group_types", [field.type for field in fields])
    method_arguments = first.get("method", {})
    stored = StoredModel(
        options, specs, groups, group_types, names, [*first_rows.values()], method_arguments, references, sizes
    )
    _check_group_columns(stored, fields, spec_keys)
    return stored


def _check_kind_columns(stored: StoredModel, schema: Schema) -> None:
    """`cluster_predict` chooses its output columns by them, before the spec is read."""
    model = next(iter(stored.groups.values()))
    for name in model.get_cluster_values(0):
        if name not in schema:
            raise ValueError(f"its column {name} is gone")


def _check_group_columns(stored: StoredModel, fields: list[Field], spec_keys: dict[GroupKey, GroupKey]) -> None:
    """The columns must equal the specs' values, though a file may have changed their types."""
    if not (differing_keys := [row_key for row_key, key in spec_keys.items() if row_key != key]):
        return
    keys = list(stored.groups)
    try:
        indices = GroupMatcher(stored, fields).find_groups(differing_keys)
    except ClusterError:
        raise ValueError("its group columns were changed") from None
    for row_key, index in zip(differing_keys, indices, strict=True):
        key = spec_keys[row_key]
        # A CSV file reads an empty string back as NULL.
        if (index < 0 or keys[index] != key) and row_key != tuple(value or None for value in key):
            raise ValueError("its group columns were changed")


def _parse_row(row: dict[str, Any], shared_cache: dict[str, Stored]) -> _ClusterRow:
    """`shared_cache` holds the shared parts that are already parsed, by their text."""
    text = row["spec"]
    if not (isinstance(text, str) and _has_valid_checksum(text)):  # A file format may have changed its whitespace.
        text = _dump_json(json.loads(text) if isinstance(text, str) else dict(text))
    if not _has_valid_checksum(text):
        raise ValueError("its spec or format was changed")
    shared_text, separator, cluster_text = text.rpartition(',"cluster":')
    if shared_text not in shared_cache:
        shared_cache[shared_text] = json.loads(shared_text + "}")
    if row["format"] != (2 if "method" in shared_cache[shared_text] else 1):
        raise ValueError("its spec or format was changed")
    name = None if row["name"] is None else str(row["name"])
    size = row["n"] if isinstance(row.get("n"), int) else None
    return _ClusterRow(shared_cache[shared_text], json.loads("{" + separator[1:] + cluster_text), name, size)


def _has_valid_checksum(text: str) -> bool:
    body, _, checksum = text.rpartition(',"crc":')
    return checksum == f"{zlib.crc32((body + '}').encode())}}}"


def _dump_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)

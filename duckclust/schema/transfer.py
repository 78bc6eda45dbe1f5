"""Which source columns are transferred to Python, and as which types."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from duckclust.schema import settings
from duckclust.schema.fields import Field, Schema, normalize_identifier
from duckclust.schema.options import Options
from duckclust.schema.selection import select_candidate_fields, select_profile_fields

# A dummy first member of the numeric struct. Arrow builds a type fingerprint for each batch, member by
# member, but stops at an extension type such as this. That saves 10% of a wide read.
LEADING_MEMBER = "lead := NULL::BIGNUM"


class TransferPlan(NamedTuple):
    """Names of columns, by how they are sent."""

    numbers: list[str]
    weights: list[str]  # separate from `numbers`, so that those can be stored as int8
    vectors: list[str]  # as lists of floats
    texts: list[str]  # as VARCHAR
    keys: list[str]  # lossless, to identify rows and to be returned
    collation_hashes: list[str]  # of text that may be grouped by; NULL without a collation

    @classmethod
    def from_fields(
        cls, values: list[Field], keys: list[Field], weights: str = "", by: Iterable[Field] = ()
    ) -> TransferPlan:
        def select_names(*kinds: str) -> list[str]:
            return list(dict.fromkeys(field.name for field in values if field.kind in kinds))

        key_names = list(dict.fromkeys(field.name for field in keys))
        weight_names = [
            name for name in select_names("number") if normalize_identifier(name) == normalize_identifier(weights)
        ]
        numbers = [name for name in select_names("number") if name not in weight_names]
        hashed_names = list(dict.fromkeys(field.name for field in by if field.kind == "text"))
        return cls(
            numbers,
            weight_names,
            select_names("vector"),
            select_names("text", "enum", "other"),
            key_names,
            hashed_names,
        )


class Batch(NamedTuple):
    first_row: int  # 0-based
    numbers: pa.StructArray  # LEADING_MEMBER, then TransferPlan.numbers
    others: pa.StructArray  # the plan's other columns, in its order

    def slice_rows(self, start: int, stop: int) -> Batch:
        return Batch(self.first_row + start, self.numbers[start:stop], self.others[start:stop])


def get_number_transfer_type(type_name: str) -> str:
    """The SQL type that a numeric column is transferred as."""
    if re.fullmatch("U?(TINYINT|SMALLINT)|INTEGER|BOOLEAN", type_name):
        return "INTEGER"
    return type_name if type_name in ("BIGINT", "FLOAT") else "DOUBLE"


def get_key_transfer_type(type_name: str) -> str:
    """The SQL type that a key is transferred as. The cast back is lossless."""
    if type_name in ("FLOAT", "DOUBLE"):
        return "DOUBLE"
    fits_bigint = re.fullmatch('U?(TINYINT|SMALLINT|INTEGER)|BIGINT|BOOLEAN|"NULL"', type_name)
    return "BIGINT" if fits_bigint else "VARCHAR"


def plan_feature_transfer(schema: Schema, options: Options, inherits: bool, names_rows: bool) -> TransferPlan:
    """With `inherits`, the settings are unknown until rows arrive, so every usable column is transferred."""
    roles = {(argument, schema.get_field(name, argument)): None for argument, name in options.roles}
    key_roles = {"by", "cluster"}
    if names_rows or inherits or options.metric == "precomputed":
        key_roles.add("id")
    keys = [field for argument, field in roles if argument in key_roles]
    values = [field for argument, field in roles if argument == "weights"]
    by = [field for argument, field in roles if argument == "by"]
    categorical_names = set(map(normalize_identifier, options.categorical + options.ordinal))
    categorical_fields = [field for field in schema if normalize_identifier(field.name) in categorical_names]
    if not inherits:
        values += [field for field in schema if field.name == "cluster_membership" and options.cluster]
        features = select_candidate_fields(schema, options)
        code_fields = (
            features if options.metric == "hamming" else [field for field in features if field in categorical_fields]
        )
        keys += filter(_exceeds_double, code_fields)
        return TransferPlan.from_fields(features + values, keys, options.weights, by)
    listed_columns = options.columns if isinstance(options.columns, list) else []
    names_by_argument = {"columns": listed_columns, "exclude": options.exclude}
    names_by_argument |= {"categorical": options.categorical, "ordinal": options.ordinal}
    requested_fields = {
        schema.get_field(name, argument) for argument, names in names_by_argument.items() for name in names
    }
    candidates = [field for field in schema if field in requested_fields or not _is_nested(field)]
    if settings.SETTINGS_COLUMN in schema:
        keys.append(schema.get_field(settings.SETTINGS_COLUMN, settings.SETTINGS_COLUMN))
    candidates = [field for field in candidates if field.name != settings.SETTINGS_COLUMN]
    # Sending every BIGINT column twice would slow down wide tables.
    keys += [
        field
        for field in candidates
        if _exceeds_double(field) and (field.type != "BIGINT" or field in categorical_fields)
    ]
    return TransferPlan.from_fields(candidates, keys, by=by or candidates)


def plan_profile_transfer(schema: Schema, options: Options, inherits: bool) -> TransferPlan:
    select_profile_fields(schema, options)
    return plan_feature_transfer(schema, replace(options, metric="gower"), inherits, False)


def plan_label_transfer(schema: Schema, labels: list[Field], options: Options, inherits: bool) -> TransferPlan:
    """Only labels, groups and weights. Inherited ones could be any column."""
    by = [schema.get_field(name, "by") for name in options.by]
    keys = labels + by
    if inherits:
        plan = plan_feature_transfer(schema, options, True, False)
        return plan._replace(vectors=[], keys=list(dict.fromkeys(plan.keys + [key.name for key in keys])))
    return TransferPlan.from_fields(
        [schema.get_field(name, "weights") for name in [options.weights] if name], keys, options.weights, by
    )


def _exceeds_double(field: Field) -> bool:
    """Whether the type has integers that DOUBLE cannot represent exactly."""
    return bool(re.fullmatch(r"U?(BIGINT|HUGEINT)|BIGNUM|DECIMAL\((1[6-9]|[23]\d),.*", field.type))


def _is_nested(field: Field) -> bool:
    is_opaque = field.type.startswith(("STRUCT", "MAP", "UNION", "BLOB", "JSON", "VARIANT", "GEOMETRY"))
    return field.kind == "other" and (is_opaque or field.type.endswith("]"))

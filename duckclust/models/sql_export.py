"""A stored model as one SQL expression, for clients without Python."""

from duckclust.models.stored_model import GroupKey, StoredModel, index_group_values
from duckclust.preprocessing.encoding import build_encoding_sql, build_match_check
from duckclust.preprocessing.list_sql import bind_variable
from duckclust.preprocessing.matching import build_lookup_sql, build_match_sql
from duckclust.preprocessing.sql_parameters import SqlParameters, build_shared_sql
from duckclust.runtime.quoting import quote_identifier


def build_sql_expression(stored: StoredModel, keys: list[GroupKey]) -> str:
    """Return SQL for the cluster of a row in one of the groups `keys`. Other rows get NULL."""
    rules = _build_rules(stored, keys)
    cases = ["WHEN list_count(__x) < len(__x) THEN error('a value is missing')"] * (stored.options.missing == "error")
    rule = _build_rule_dispatch(rules) if stored.options.by else rules[0][0]
    cases.append(f"WHEN {stored.row_requirements.to_sql()} THEN {rule}")
    row = f"flatten([{', '.join(map(build_encoding_sql, stored.column_specs))}])"
    body = bind_variable("__x", row, f"CASE {' '.join(cases)} END")
    if not stored.options.by:
        return body
    return bind_variable("__g", _build_group_index(stored, [key for _, rule_keys in rules for key in rule_keys]), body)


def _build_rules(stored: StoredModel, keys: list[GroupKey]) -> list[tuple[str, list[GroupKey]]]:
    """Return SQL for each distinct structure, such as a mixture's covariance type, with the groups that have it."""
    structures: dict[str, dict[GroupKey, SqlParameters]] = {}
    for key in keys:
        parameters = SqlParameters()
        structures.setdefault(stored.groups[key].to_sql(parameters), {})[key] = parameters
    return [
        (build_shared_sql(stored.groups[next(iter(groups))].to_sql, list(groups.values())), list(groups))
        for groups in structures.values()
    ]


def _build_rule_dispatch(rules: list[tuple[str, list[GroupKey]]]) -> str:
    """__g counts through the groups of all rules, and is rebound to the index among one rule's groups."""
    cases, offset = [], 0
    for rule, keys in rules:
        body = bind_variable("__g", f"__g - {offset}", rule) if offset else rule
        offset += len(keys)
        cases.append(f"WHEN __g <= {offset} THEN {body}")
    return f"CASE {' '.join(cases)} END"


def _build_group_index(stored: StoredModel, keys: list[GroupKey]) -> str:
    """Return SQL for the index, from 1, of the row's group in `keys`, or NULL."""
    column_levels, key_codes = index_group_values(keys)
    indices = []
    for name, type_name, levels in zip(stored.options.by, stored.group_types, column_levels, strict=True):
        column = quote_identifier(name)
        index = build_match_sql(levels, type_name, f"{column}::VARCHAR", f"typeof({column})")
        # A value that is incompatible with a subset of the groups may belong to another group.
        indices.append(build_match_check(name, index) if len(keys) == len(stored.groups) else index)
    group_indices = {",".join(map(str, codes)): index for index, codes in enumerate(key_codes, 1)}
    return build_lookup_sql(group_indices, f"concat_ws(',', {', '.join(indices)})")

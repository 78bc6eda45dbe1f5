"""The declaration of a SQL function, and one validated call of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import dropwhile
from typing import TYPE_CHECKING, Any, NamedTuple

from duckclust.runtime.errors import ClusterError
from duckclust.schema.column_arguments import build_options
from duckclust.schema.fields import Field, Schema, normalize_identifier
from duckclust.schema.options import Options
from duckclust.schema.settings import SETTINGS_COLUMN
from duckclust.schema.transfer import TransferPlan, plan_feature_transfer

if TYPE_CHECKING:
    from duckclust.functions.framework.method_spec import MethodSpec

# Takes an argument's name and value. Returns the normalized value, or raises ClusterError.
type Validator = Callable[[str, Any], Any]
type Record = dict[str, Any]

# Placeholders for column types that depend on the call.
ID_TYPE = "id's type"
LABEL_TYPE = "the labels' type"

# A model's other columns are its groups, except for those of a typing tool or a density model.
MODEL_COLUMNS = ("cluster", "name", "n", "center", "format", "spec", "cluster_converged")


@dataclass(frozen=True)
class Argument:
    name: str
    validator: Validator
    description: str
    default: Any = None
    default_text: str | None = None  # What help prints instead of the default's SQL literal.
    required: bool = False
    is_table: bool = False  # Names a small second source, which is read in full.
    hidden: bool = False  # Accepted only to give a specific error.
    accepts_pattern: bool = False  # A string is kept as it is, to be resolved against the source's columns.


class OutputColumn(NamedTuple):
    name: str
    type: str
    description: str = ""
    json_type: str = ""  # If the value is transferred as JSON, the type to parse it as.


SETTINGS_OUTPUT = OutputColumn(SETTINGS_COLUMN, "VARCHAR", "The fit's columns and options, for later steps")
TYPING_OUTPUTS = (
    OutputColumn("accuracy", "DOUBLE", "The cross-validated share of this cluster that is assigned to it"),
    OutputColumn("overall_accuracy", "DOUBLE", "The same, over all clusters"),
    OutputColumn("confusion", "DOUBLE[]", "The share of this cluster that is assigned to each, in their order"),
    OutputColumn("questions", "VARCHAR[]", "Those in include, then the others by importance", "VARCHAR[]"),
    OutputColumn("accuracy_by_size", "DOUBLE[]", "overall_accuracy with the first 1, 2, ... of the questions"),
)
_NOISE_OUTPUT = OutputColumn("noise", "BOOLEAN", "Only under dbscan and hdbscan. True for cluster 0")
DENSITY_OUTPUTS = {  # By model kind.
    "dbscan": (_NOISE_OUTPUT, OutputColumn("eps", "DOUBLE", "Only under dbscan. The radius that the group's fit used")),
    "hdbscan": (
        _NOISE_OUTPUT,
        OutputColumn(
            "split_distance",
            "DOUBLE",
            "Only under hdbscan. Where the cluster splits off: a row that far from it is noise",
        ),
    ),
}


def find_density_kind(schema: Schema) -> str | None:
    """Return the kind of a density model. Group columns can have the same names, but they precede `cluster`."""
    names = set(dropwhile(lambda name: name != "cluster", (normalize_identifier(field.name) for field in schema)))
    kinds = (kind for kind, columns in DENSITY_OUTPUTS.items() if all(column.name in names for column in columns))
    return next(kinds, None)


def is_typing_model(schema: Schema) -> bool:
    """One of these columns alone can be a group column of another kind of model."""
    return all(column.name in schema for column in TYPING_OUTPUTS)


@dataclass(frozen=True)
class FunctionSpec:
    name: str
    description: str
    example: str
    arguments: Sequence[Argument]  # Those after the source. The first may be positional.
    columns: Sequence[OutputColumn]
    # (call, table, context) -> ResultTable, or if `is_streaming`, (call, context) -> a function of each batch.
    run: Callable[..., Any]
    source_argument: str = "source"
    methods: Sequence[MethodSpec] = ()  # With several, the argument `method` selects one.
    adds_columns: bool = False  # Returns the source's rows, with `columns` appended.
    adds_settings: bool = False
    inherits_settings: bool = False
    is_streaming: bool = False
    checks: Sequence[Callable[[FunctionCall], None]] = ()  # Run before any source is bound.
    resolve_columns: Callable[[FunctionCall], Sequence[OutputColumn]] | None = None  # If they depend on the call.
    plan_transfer: Callable[[FunctionCall], TransferPlan] | None = None  # If the source is not a feature table.
    run_on_dask: Callable[..., Any] | None = None  # (call, context) -> ResultTable, if the call has `paths`.

    @cached_property
    def arguments_by_name(self) -> dict[str, Argument]:
        return {argument.name: argument for argument in self.arguments}

    def list_table_arguments(self, explicit_arguments: Mapping[str, Any]) -> list[str]:
        """Return the arguments, the source included, whose rows are read in full before any others."""
        names = [argument.name for argument in self.arguments if argument.is_table]
        return ["model"] * (self.source_argument == "model") + [name for name in names if name in explicit_arguments]

    def validate_call(self, values: Mapping[str, Any]) -> FunctionCall:
        """Validate the argument values, of which None means unset."""
        explicit_arguments = {}
        for argument in self.arguments:
            if (value := values.get(argument.name)) is not None:
                is_pattern = argument.accepts_pattern and isinstance(value, str) and bool(value)
                explicit_arguments[argument.name] = value if is_pattern else argument.validator(argument.name, value)
            elif argument.required:
                raise ClusterError(f"{argument.name} is missing. Give it as in {self.example}.")
        call = FunctionCall(self, explicit_arguments, has_unbound_source=self.source_argument in values)
        for check in self.checks:
            check(call)
        return call


@dataclass(frozen=True)
class FunctionCall:
    function: FunctionSpec
    explicit_arguments: dict[str, Any]
    schema: Schema = field(default_factory=lambda: Schema([]))
    table_schemas: dict[str, Schema] = field(default_factory=dict)  # By the name of each table argument.
    table_rows: dict[str, list[Record]] = field(default_factory=dict)  # Empty at bind time.
    has_unbound_source: bool = False  # There is a source, but `schema` is not known yet.
    paths: Sequence[str] = ()  # The source's files, if Dask workers read them. DuckDB then sends no rows.

    def __getitem__(self, name: str) -> Any:
        default = self.function.arguments_by_name[name].default
        if self.function.methods and name != "method":
            default = self.method.defaults.get(name, default)
        return self.explicit_arguments.get(name, default)

    def get(self, name: str) -> Any:
        """Return an argument's value, or None if the function has no such argument."""
        return self[name] if name in self.function.arguments_by_name else None

    @property
    def method(self) -> MethodSpec:
        methods = self.function.methods
        return next(method for method in methods if len(methods) == 1 or method.name == self["method"])

    @property
    def may_inherit_method(self) -> bool:
        """Whether the method is unknown until the source is bound, or until its settings are read."""
        is_open = self.function.inherits_settings and "method" not in self.explicit_arguments
        return is_open and (self.inherits_settings or self.has_unbound_source)

    @property
    def options(self) -> Options:
        """The explicit common arguments, without inherited ones."""
        return self.make_options(self.explicit_arguments)

    def make_options(self, arguments: dict[str, Any]) -> Options:
        if self.function.methods and self.method.default_metric:
            arguments = arguments | {"metric": self["metric"]}
        label_column = "" if self.get("transpose") else self.get("cluster") or ""
        return build_options(arguments | {"cluster": label_column}, self.schema)

    @property
    def returns_source_rows(self) -> bool:
        return self.function.adds_columns and not self.get("transpose")

    @property
    def inherits_settings(self) -> bool:
        return self.function.inherits_settings and SETTINGS_COLUMN in self.table_schemas.get("labels", self.schema)

    @property
    def group_fields(self) -> list[Field]:
        """The `by` columns that a result table starts with."""
        names = [] if self.returns_source_rows else self.get("by") or []
        return list(dict.fromkeys(self.schema.get_field(name, "by") for name in names))

    @property
    def model_key_fields(self) -> list[Field]:
        """The model's possible group columns. The spec is unknown at bind time."""
        model_schema = self.table_schemas["init" if "init" in self.table_schemas else "model"]
        reserved_names = {*MODEL_COLUMNS, *(column.name for column in TYPING_OUTPUTS if is_typing_model(model_schema))}
        if kind := find_density_kind(model_schema):
            reserved_names |= {column.name for column in DENSITY_OUTPUTS[kind]}
        return [field for field in model_schema if normalize_identifier(field.name) not in reserved_names]

    @property
    def model_group_fields(self) -> list[tuple[Field, Field]]:
        """(source column, model column) of each possible group column."""
        model_fields = self.model_key_fields
        if by := self.get("by"):
            return list(zip((self.schema.get_field(name, "by") for name in by), model_fields, strict=False))
        return [(self.schema.get_field(field.name, "by"), field) for field in model_fields if field.name in self.schema]

    @cached_property
    def transfer_plan(self) -> TransferPlan:
        if self.function.methods and self.function.inherits_settings:
            for check in self.function.checks:  # The source's columns now tell whether the method is inherited.
                check(self)
        if self.function.plan_transfer:
            return self.function.plan_transfer(self)
        needs_ids = any(column.type == ID_TYPE for column in self.function.columns)
        has_init = "init" in self.explicit_arguments
        plan = plan_feature_transfer(self.schema, self.options, self.inherits_settings or has_init, needs_ids)
        group_names = [field.name for field, _ in self.model_group_fields] if has_init else []
        return plan._replace(keys=list(dict.fromkeys(plan.keys + group_names)))

    def resolve_columns(self) -> list[OutputColumn]:
        """Return the columns that this call computes, with concrete SQL types."""
        function = self.function
        columns = list(function.resolve_columns(self) if function.resolve_columns else function.columns)
        if function.adds_columns and not self.returns_source_rows:
            labels = [OutputColumn(self["cluster"], LABEL_TYPE)] if "labels" in self.explicit_arguments else []
            columns = [OutputColumn("id", ID_TYPE), *labels, *columns]
        columns += [SETTINGS_OUTPUT] * function.adds_settings
        for group in self.group_fields:
            if group.name.lower() in (column.name for column in columns):
                raise ClusterError(f"by names {group.name}, and so is a column of the result. Rename it in a query.")
        columns = [OutputColumn(group.name, group.type) for group in self.group_fields] + columns
        return [column._replace(type=self._resolve_type(column.type)) for column in columns]

    def _resolve_type(self, type_name: str) -> str:
        if type_name == LABEL_TYPE:
            return self.table_schemas.get("labels", self.schema).get_field(self["cluster"], "cluster").type
        if type_name != ID_TYPE:
            return type_name
        if self.get("transpose"):
            return "VARCHAR"
        name = self.get("id") if self.function.source_argument == "source" else "id"
        return self.schema.get_field(name, "id").type if name else "BIGINT"

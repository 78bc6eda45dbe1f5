"""`read_survey`: the respondents of a file or glob. It has no source, so it is answered at bind time."""

import codecs
from collections.abc import Mapping
from typing import Any

from duckclust.functions.framework.specs import Argument, FunctionSpec
from duckclust.functions.framework.validators import make_integer_validator, validate_name
from duckclust.io.sources import SurveySource
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal


def _validate_encoding(name: str, value: Any) -> str:
    try:
        "".encode(validate_name(name, value))  # Rejects codecs that are not text encodings.
    except LookupError, ValueError:
        raise ClusterError(f"{name} {quote_literal(value)[:60]} is not known. Use one such as 'cp1252'.") from None
    return codecs.lookup(value).name


def _validate_sheet(name: str, value: Any) -> str | int:
    return value if isinstance(value, str) else make_integer_validator(1)(name, value)


def validate_source(values: Mapping[str, Any]) -> SurveySource:
    """Validate the arguments of a call, of which None means unset."""
    return SurveySource(validate_name("path", values["path"]), **FUNCTION.validate_call(values).explicit_arguments)


FUNCTION = FunctionSpec(
    "read_survey",
    "The respondents of a survey file, as a typed table",
    "read_survey('survey.csv')",
    [
        Argument("encoding", _validate_encoding, "The text encoding, such as 'cp1252'", default_text="UTF-8"),
        Argument("sheet", _validate_sheet, "A worksheet's name, or its number from 1", default_text="the first"),
    ],
    [],
    validate_source,
    source_argument="path",
)

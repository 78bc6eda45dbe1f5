"""Rewrites the errors of SQL functions in terms of the report's flags."""

import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import duckdb

from duckclust.functions import catalog, read_survey
from duckclust.runtime.errors import ClusterError, format_single_line
lazy from duckclust.report.queries import is_interrupt

_STRING = r"'(?:[^']|'')*'"
_VALUE = rf"""{_STRING}|"[^"]*"|\[(?:{_STRING}|[^\]'])*\]|MAP \{{\}}|[-\w]+(?:\.\d+)?|\.\.\."""
# The words around a parameter whose name is also an ordinary word, such as `columns` or `levels`.
_WORDS_AFTER_SUBJECT = (
    r"names|must|belongs|matches|needs|would|has (?:no meaning|the range)|is (?:[-\d'\[]|for |neither|not a regular)"
)
_WORDS_BEFORE_OBJECT = r"with|in|to|from|their|Give|lower"


def format_flag(name: str) -> str:
    return "-k" if name == "k" else "--" + name.replace("_", "-")


@contextmanager
def rewrite_errors(argument_names: Collection[str]) -> Iterator[None]:
    try:
        yield
    except (ClusterError, duckdb.InvalidInputException) as error:
        if is_interrupt(error):
            raise
        raise ClusterError(rewrite_message(format_single_line(error), argument_names)) from None


def rewrite_message(message: str, argument_names: Collection[str]) -> str:
    """Remove the inner function's name, and write each of `argument_names` and each method as a flag.

    Quoted text is a user's value, and stays as it is.
    """
    names, functions = "|".join(argument_names), "|".join(catalog.FUNCTIONS)
    plain_names = "|".join(name for name in argument_names if name not in ("k", "p", "id", "by", "cluster"))
    methods = "|".join(method.name for method in catalog.METHODS)
    message = re.sub(rf"(^|: )(?:{functions}): ", r"\1", message)
    message = re.sub(rf"\b(?:{functions})\([^,()]+, (\w+ := (?:{_VALUE}))\)", r"\1", message)
    message = re.sub(rf"\b(?:{functions})'s (?=(?:{names})\b)", "its ", message)
    pattern = "|".join(
        [
            rf"(?<![\w-])(?P<assigned>{names}) := (?P<value>{_VALUE})",
            rf"(?<!\w)(?:{_STRING})(?!\w)",
            rf"(?:^|(?<=: )|(?<=, and ))(?P<subject>{names})(?= (?:{_WORDS_AFTER_SUBJECT}))",
            r"(?<![\w-])(?P<selected>metric|transform|method|linkage) (?P<choice>'\w+')",
            rf"\b(?P<verb>[Uu]se|or) (?P<method>{methods})\b",
        ]
    )

    def rewrite_match(match: re.Match[str]) -> str:
        if name := match["assigned"] or match["selected"]:
            return f"{format_flag(name)} {_format_value(match['value'] or match['choice'])}".rstrip()
        if match["subject"]:
            return format_flag(match["subject"])
        return f"{match['verb']} --method {match['method']}" if match["method"] else match[0]

    # Only the fix, which follows the first sentence, mentions parameters in passing.
    cause, separator, fix = re.sub(pattern, rewrite_match, message).partition(". ")
    mentions = (
        rf"(?:{_WORDS_BEFORE_OBJECT})(?P<names>(?: (?:{plain_names})(?: or)?)+)(?=[.,; ]|$)",
        rf"[Ll]eave(?P<names> (?:{names})) out",
        rf"its(?P<names> (?:{'|'.join(read_survey.FUNCTION.arguments_by_name)}))",
    )
    for mention in mentions:
        fix = re.sub(rf"\b{mention}", _rewrite_mention, fix)
    return cause + separator + fix


def _rewrite_mention(match: re.Match[str]) -> str:
    flags = re.sub(r"\b(?!or\b)\w+", lambda name: format_flag(name[0]), match["names"])
    return match[0].replace(match["names"], flags, 1)


def _format_value(sql: str) -> str:
    """Return an SQL value as a flag's value, or '' for a placeholder."""
    if sql in ("...", "[...]"):
        return ""
    if sql == "MAP {}":
        return "'{}'"
    if sql.startswith(("'", "[")):
        texts = [text[1:-1].replace("''", "'") for text in re.findall(_STRING, sql)]
        return shlex.quote(",".join(texts) if texts else sql.strip("[]").replace(" ", ""))
    return sql

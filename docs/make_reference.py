"""Writes reference.md from the functions' declarations: python docs/make_reference.py"""

from pathlib import Path

from duckclust.functions.catalog import FUNCTIONS
from duckclust.functions.duckclust_help import format_default
from duckclust.functions.framework.common_arguments import FEATURE_ARGUMENTS
from duckclust.functions.framework.specs import SETTINGS_OUTPUT

INTRODUCTION = """\
# Function reference

<!-- Written by make_reference.py. Change the declarations in duckclust/functions instead. -->

The source and the second argument are positional, and the rest are named: `name := value`.
`FROM duckclust_help('kmeans')` gives the same facts in SQL.

A source is a table, view, CTE or data frame (bare or quoted), a file path or glob, or the text of
a query. With `by`, a function that returns a table of its own starts it with the group columns.

## Shared arguments

[Preparing data](data.md) explains them.
"""


def render_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def render_arguments(argument_specs):
    rows = [(f"`{a.name}`", a.default_text or f"`{format_default(a)}`", a.description) for a in argument_specs]
    return render_table(("Argument", "Default", "Meaning"), rows)


def render_section(function):
    takes_shared_arguments = all(argument in function.arguments for argument in FEATURE_ARGUMENTS)
    specific_arguments = [
        a for a in function.arguments if not a.hidden and not (takes_shared_arguments and a in FEATURE_ARGUMENTS)
    ]
    text = f"\n## {function.name}\n\n{function.description}: `FROM {function.example}`.\n"
    text += render_arguments(specific_arguments) if specific_arguments else ""
    if not function.columns:
        return f"{text}\nReturns the file's columns: see [Survey files](files.md).\n"
    notes = ["Takes the shared arguments."] * takes_shared_arguments + [
        "Inherits `cluster_settings`."
    ] * function.inherits_settings
    notes.append("Returns the source's rows, and adds:" if function.adds_columns else "Returns:")
    columns = [*function.columns, *[SETTINGS_OUTPUT] * function.adds_settings]
    rows = [(f"`{column.name}`", column.type, column.description) for column in columns]
    return f"{text}\n{' '.join(notes)}\n{render_table(('Column', 'Type', 'Meaning'), rows)}"


def render_reference():
    return INTRODUCTION + render_arguments(FEATURE_ARGUMENTS) + "".join(map(render_section, FUNCTIONS.values()))


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(render_reference(), encoding="utf-8")

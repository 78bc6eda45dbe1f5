"""The SQL templates in the package's `sql` directory."""

from functools import cache
from pathlib import Path
from string import Template

_TEMPLATE_DIRECTORY = Path(__file__).parent.parent / "sql"


def render_template(name: str, /, **fragments: str) -> str:
    """Substitute SQL fragments, which the caller has already quoted, into a template."""
    return _load_template(name).substitute(fragments)


@cache
def _load_template(name: str) -> Template:
    return Template((_TEMPLATE_DIRECTORY / f"{name}.sql").read_text(encoding="utf-8"))

"""HTML builders that escape every string other than `Markup`."""

import base64
import html
import io
from collections.abc import Iterable, Sequence

from matplotlib.figure import Figure


class Markup(str):
    """A string that is already HTML."""


def join_markup(parts: Iterable[object]) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else html.escape(str(part)) for part in parts))


def render_tag(name: str, /, *children: object, **attributes: str) -> Markup:
    """Render an element. Pass the attribute `class` as `class_`."""
    attribute_text = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    content = "" if name in ("img", "meta") else f"{join_markup(children)}</{name}>"
    return Markup(f"<{name}{attribute_text}>{content}")


def render_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], numeric_columns: Sequence[int] = ()
) -> Markup:
    """Render a table. The columns at the indices `numeric_columns` are right-aligned."""

    def render_row(cell_tag: str, cells: Sequence[object]) -> Markup:
        return render_tag(
            "tr",
            *(
                render_tag(cell_tag, cell, class_="number") if j in numeric_columns else render_tag(cell_tag, cell)
                for j, cell in enumerate(cells)
            ),
        )

    body = render_tag("tbody", *(render_row("td", row) for row in rows))
    return render_tag("div", render_tag("table", render_tag("thead", render_row("th", header)), body), class_="wide")


def render_figure(figure: Figure, description: str) -> Markup:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150)
    source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
    image_tag = render_tag("img", src=source, alt=description, width=f"{figure.get_figwidth() * 100:.0f}")
    return render_tag("div", image_tag, class_="wide")


def render_segment_name(name: str, color: str) -> Markup:
    return render_tag("span", render_tag("span", class_="swatch", style=f"background:{color}"), name)

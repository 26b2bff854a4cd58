"""Tables and pictures for a terminal and a notebook. All text is escaped here, on its way in."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

# Okabe and Ito's colours, which stay apart under colour blindness. Text takes the page's own.
COLOURS = "#56b4e9", "#e69f00", "#009e73", "#f0e442", "#cc79a7", "#0072b2", "#d55e00", "#999999"
ALARM, QUIET = "#d55e00", "#8882"

_CELL = "text-align:left;padding:2px 14px 2px 0;vertical-align:top"
_WIDTH, _HEIGHT = 480, 260  # pixels, the most that a picture takes

Row = Sequence[object]


class Html(str):
    """Markup, which is not escaped again."""


def text_table(rows: Iterable[Row]) -> str:
    cells = [
        ["".join(x if x.isprintable() else repr(x)[1:-1] for x in str(cell)) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def table(rows: Iterable[Row], header: Row = ()) -> Html:
    def line(row: Row, tag: str) -> str:
        cells = "".join(f'<{tag} style="{_CELL}">{_markup(x)}</{tag}>' for x in row)
        return f"<tr>{cells}</tr>"

    head = line(header, "th") if header else ""
    return Html(f"<table>{head}{''.join(line(row, 'td') for row in rows)}</table>")


def card(title: str, *parts: str) -> Html:
    body = "".join(f'<div style="margin-top:6px">{_markup(part)}</div>' for part in parts if part)
    return Html(f"<div><strong>{escape(title)}</strong>{body}</div>")


def grid(
    shape: tuple[int, int],
    cells: Mapping[tuple[int, int], tuple[str, str, str]],
    flat: bool = False,
) -> Html:
    """Squares, each with a colour, a label if there is room, and a tip; if ``flat``, a strip."""
    rows, columns = shape
    width = min(_WIDTH / columns, 28 if flat else min(_HEIGHT / rows, 28))
    height, gap = (40, 0.5) if flat else (width, min(width / 12, 1))
    shapes = [f'<rect width="100%" height="100%" fill="{QUIET}"/>']
    for (i, j), (colour, label, tip) in cells.items():
        x, y = j * width, i * height
        box = f'x="{x:.1f}" y="{y:.1f}" width="{width - gap:.1f}" height="{height - gap:.1f}"'
        shapes.append(f'<g><title>{escape(tip)}</title><rect {box} fill="{escape(colour)}"/>')
        if label and width >= 14:
            place = f'x="{x + width / 2:.1f}" y="{y + height / 2 + 4:.1f}"'
            shapes.append(
                f'<text {place} font-size="11" text-anchor="middle">{escape(label)}</text>'
            )
        shapes.append("</g>")
    size = f'width="{columns * width:.0f}" height="{rows * height:.0f}"'
    return Html(f'<svg {size} role="img">{"".join(shapes)}</svg>')


def bar(share: float, colour: str) -> Html:
    inner = f'<div style="width:{share:.1%};height:12px;background:{escape(colour)}"></div>'
    return Html(f'<div style="max-width:{_WIDTH}px;background:{QUIET}">{inner}</div>')


def _markup(value: object) -> str:
    return value if isinstance(value, Html) else escape(str(value))

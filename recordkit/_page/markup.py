"""Pieces of HTML. Whatever takes text escapes it; whatever takes markup says so."""

import html
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from recordkit._base.wording import printable
from recordkit._inspect import tables

_WIDTH, _HEIGHT = 300, 90
_MARGIN = 2  # Keeps a line at either extreme from being cut in half.
_COLOURS = 8  # As many as page.css has.


def colour(index: int) -> str:
    """The CSS class of a split's or a channel's colour."""
    return f"c{index % _COLOURS}"


def position(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """From 0 at `low` to 1 at `high`. Halving first keeps the span from overflowing."""
    if low == high:
        return np.full(len(values), 0.5)
    return (values / 2 - low / 2) / (high / 2 - low / 2)


def _points(across: np.ndarray, up: np.ndarray) -> str:
    xs = across * _WIDTH
    ys = _HEIGHT - _MARGIN - up * (_HEIGHT - 2 * _MARGIN)
    return " ".join(f"{x:.0f},{y:.0f}" for x, y in zip(xs, ys, strict=True))


def _svg(title: str, shapes: Sequence[str], kind: str = "") -> str:
    frame = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none"'
    return f'<svg role="img" aria-label="{title}" class="{kind}" {frame}>{"".join(shapes)}</svg>'


def histograms(shares: Sequence[np.ndarray]) -> str:
    """One outline for each split, over the same bins."""
    tallest = max(own.max() for own in shares) or 1
    shapes = []
    for index, own in enumerate(shares):
        edges = np.repeat(np.linspace(0, 1, len(own) + 1), 2)
        heights = np.concatenate([[0], np.repeat(own / tallest, 2), [0]])
        points = _points(edges, heights)
        shapes.append(f'<polygon class="{colour(index)}" points="{points}"/>')
    return _svg("histogram", shapes)


def line(signal: np.ndarray, low: float, high: float, index: int) -> str:
    """One channel, thinned to a point for each pixel."""
    steps = np.unique(
        np.linspace(0, len(signal) - 1, min(len(signal), _WIDTH)).astype(int)
    )
    steps = steps[np.isfinite(signal[steps])]
    points = _points(
        steps / max(len(signal) - 1, 1), position(signal[steps], low, high)
    )
    shape = f'<polyline class="{colour(index)}" points="{points}"/>'
    return _svg("signal", [shape], "trace")


def bar(share: float) -> str:
    return f'<span class="bar"><span style="width:{100 * share:.1f}%"></span></span>'


# A longer table shows this many rows, and has the rest behind a click.
_ROWS_IN_SIGHT = 25
_CARDS_IN_SIGHT = 24


def escaped(value: object) -> str:
    return html.escape(printable(str(value)))


def paragraph(text: str) -> str:
    return f"<p>{escaped(text)}</p>"


def styled(css_class: str, markup: str) -> str:
    return f'<div class="{css_class}">{markup}</div>'


def folded(summary: str, markup: str) -> str:
    return f"<details><summary>{escaped(summary)}</summary>{markup}</details>"


def plain_table(markup: Sequence[Sequence[str]]) -> str:
    heading, *rows = markup
    head = "".join(f"<th>{cell}</th>" for cell in heading)
    body = "".join(
        "<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows
    )
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'


def markup_table(markup: Sequence[Sequence[str]]) -> str:
    heading, *rows = markup
    first, rest = rows[:_ROWS_IN_SIGHT], rows[_ROWS_IN_SIGHT:]
    if not rest:
        return plain_table(markup)
    more = folded(f"{len(rest):,} more", plain_table([heading, *rest]))
    return plain_table([heading, *first]) + more


def table(rows: tables.Rows) -> str:
    return markup_table([[escaped(cell) for cell in row] for row in rows])


def share_cell(count: int, total: int) -> str:
    return bar(count / max(total, 1)) + tables.share(count, total)


def shares_table(
    title: str, by_split: Mapping[str, Mapping[str, int]], most: int
) -> str:
    """The share of each of the first `most` values in each split."""
    totals = {split: sum(own.values()) for split, own in by_split.items()}
    values = tables.values_in(by_split)
    rows = [[escaped(cell) for cell in (tables.shortened(title), *by_split)]]
    for value in values[:most]:
        cells = (
            share_cell(own.get(value, 0), totals[split])
            for split, own in by_split.items()
        )
        rows.append([escaped(tables.shortened(value)), *cells])
    more = paragraph(f"and {len(values) - most:,} more") if len(values) > most else ""
    return markup_table(rows) + more


def legend(names: Iterable[str]) -> str:
    keys = (
        f'<span class="{colour(at)}"><span>{escaped(tables.shortened(name))}</span></span>'
        for at, name in enumerate(names)
    )
    return f'<p class="legend">{"".join(keys)}</p>'


def card(title: str, chart: str, left: str = "", right: str = "") -> str:
    """`left` and `right` stand under the ends of the chart, which is markup."""
    ends = f"<small><span>{escaped(left)}</span><span>{escaped(right)}</span></small>"
    return f"<figure><figcaption>{escaped(title)}</figcaption>{chart}{ends}</figure>"


def cards(markup: Sequence[str]) -> str:
    def grid(some: Sequence[str]) -> str:
        return f'<div class="cards">{"".join(some)}</div>'

    first, rest = markup[:_CARDS_IN_SIGHT], markup[_CARDS_IN_SIGHT:]
    return grid(first) + (folded(f"{len(rest):,} more", grid(rest)) if rest else "")

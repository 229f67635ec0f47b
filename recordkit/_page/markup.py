"""Pieces of HTML and SVG.

Each function gives `Html`, and escapes every other string that it is given. So users'
text stays text wherever it is put.
"""

import base64
import html
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from recordkit._base.wording import printable
from recordkit._inspect.tables import share_text, shortened

_WIDTH, _HEIGHT = 300, 90
_MARGIN = 2  # Keeps a line at either extreme from being cut in half.
_COLOURS = 8  # As many as page.css has.
_ROWS_IN_SIGHT = 25
_CARDS_IN_SIGHT = 24


class Html(str):
    """Markup, which is not escaped again."""


def joined(parts: Iterable[str]) -> Html:
    return Html(
        "".join(
            part if isinstance(part, Html) else html.escape(printable(part))
            for part in parts
        )
    )


def tag(name: str, *content: str, css: str = "", **attributes: str) -> Html:
    """An element. `css` is its class."""
    if css:
        attributes["class"] = css
    pairs = "".join(f' {key}="{html.escape(text)}"' for key, text in attributes.items())
    return Html(f"<{name}{pairs}>{joined(content)}</{name}>")


def code(lines: str) -> Html:
    return tag("pre", Html(html.escape(lines)))


def folded(
    items: Sequence[Html],
    in_sight: int,
    wrap: Callable[[Sequence[Html]], Html] = joined,
) -> Html:
    """Shows the first items, and has the rest behind a click."""
    first, rest = items[:in_sight], items[in_sight:]
    if not rest:
        return wrap(first)
    more = tag("details", tag("summary", f"{len(rest):,} more"), wrap(rest))
    return joined([wrap(first), more])


def table(rows: Sequence[Sequence[str]], css: str = "") -> Html:
    """The first row is the heading."""
    heading = tag("tr", *(tag("th", cell) for cell in rows[0]))
    body = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows[1:]]

    def wrap(some: Sequence[Html]) -> Html:
        return tag("div", tag("table", heading, *some), css=f"wide {css}")

    return folded(body, _ROWS_IN_SIGHT, wrap)


def share_bar(count: int, total: int) -> Html:
    filled = tag("span", style=f"width:{count / max(total, 1):.1%}")
    return joined([tag("span", filled, css="bar"), share_text(count, total)])


def card(title: str, chart: Html, left: str, right: str) -> Html:
    """`left` and `right` stand under the ends of the chart."""
    ends = tag("small", tag("span", left), tag("span", right))
    return tag("figure", tag("figcaption", title), chart, ends)


def cards(items: Sequence[Html]) -> Html:
    return folded(items, _CARDS_IN_SIGHT, lambda some: tag("div", *some, css="cards"))


def pictures(jpegs: Mapping[str, bytes]) -> Html:
    """Each under its title. They are part of the page, which asks for no file."""
    images = []
    for title, jpeg in jpegs.items():
        source = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
        element = tag("img", src=source, alt=title, title=title)
        images.append(Html(element.removesuffix("</img>")))  # It has no end tag.
    return tag("div", *images, css="pictures")


def _colour(index: int) -> str:
    """The CSS class of a split's or a channel's colour."""
    return f"c{index % _COLOURS}"


def legend(names: Iterable[str]) -> Html:
    keys = (
        tag("span", tag("span", shortened(name)), css=_colour(index))
        for index, name in enumerate(names)
    )
    return tag("p", *keys, css="legend")


def scaled(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """From 0 at `low` to 1 at `high`. Halving first keeps the span from overflowing."""
    if low == high:
        return np.full(len(values), 0.5)
    return (values / 2 - low / 2) / (high / 2 - low / 2)


def _shape(name: str, across: np.ndarray, up: np.ndarray, colour: int) -> Html:
    xs = across * _WIDTH
    ys = _HEIGHT - _MARGIN - up * (_HEIGHT - 2 * _MARGIN)
    points = " ".join(f"{x:.0f},{y:.0f}" for x, y in zip(xs, ys, strict=True))
    return tag(name, css=_colour(colour), points=points)


def _svg(kind: str, shapes: Sequence[Html]) -> Html:
    frame = {"viewBox": f"0 0 {_WIDTH} {_HEIGHT}", "preserveAspectRatio": "none"}
    return tag("svg", *shapes, css=kind, role="img", **frame, **{"aria-label": kind})


def histograms(by_split: Sequence[np.ndarray]) -> Html:
    """An outline for each split, from its shares of the same bins."""
    tallest = np.max(by_split) or 1
    shapes = []
    for colour, shares in enumerate(by_split):
        edges = np.repeat(np.linspace(0, 1, len(shares) + 1), 2)
        heights = np.concatenate([[0], np.repeat(shares / tallest, 2), [0]])
        shapes.append(_shape("polygon", edges, heights, colour))
    return _svg("histogram", shapes)


def band(start: float, stop: float, colour: int, title: str) -> Html:
    """Shades a signal between two shares of its length."""
    place = {"x": f"{start * _WIDTH:.1f}", "width": f"{(stop - start) * _WIDTH:.1f}"}
    return tag("rect", tag("title", title), css=_colour(colour), height="100%", **place)


def event_mark(across: float) -> Html:
    x = f"{across * _WIDTH:.1f}"
    return tag("line", tag("title", "event"), css="event", x1=x, x2=x, y2="100%")


def _steps_to_draw(signal: np.ndarray) -> np.ndarray:
    """The lowest and the highest step of each pixel, so that a wave keeps its outline."""
    steps = np.flatnonzero(np.isfinite(signal))
    if len(steps) <= _WIDTH:
        return steps
    extremes = [
        part[[signal[part].argmin(), signal[part].argmax()]]
        for part in np.array_split(steps, _WIDTH)
    ]
    return np.unique(extremes)


def line(
    signal: np.ndarray, low: float, high: float, colour: int, marks: Sequence[Html] = ()
) -> Html:
    """One channel, in front of the `marks`."""
    steps = _steps_to_draw(signal)
    across, up = steps / max(len(signal) - 1, 1), scaled(signal[steps], low, high)
    return _svg("signal", [*marks, _shape("polyline", across, up, colour)])

"""A dataset as one self-contained HTML page, with no scripts and no requests.

Each section is a function that gives its markup, which is empty if it has nothing to show.
"""

import contextlib
import importlib.resources
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes, flat
from recordkit._base.wording import counted
from recordkit._check.check import Observations, observe
from recordkit._check.subject import (
    Finding,
    RecordSample,
    Steps,
    Subject,
    doubles,
    finite,
)
from recordkit._dataset.info import Manifest
from recordkit._dataset.statistics import by_frequency
from recordkit._fs import storage
from recordkit._inspect import tables
from recordkit._inspect.restoring import Description, times_as_text
from recordkit._inspect.tables import MOST_CHANNELS, shortened
from recordkit._page import markup
from recordkit._page.markup import Html, joined, tag
from recordkit._schema.specs import StoredField
from recordkit._schema.types.image import thumbnail
from recordkit._tfrecord.decoder import restored

_FINDINGS_IN_SIGHT = 6
_MOST_CLASSES = 100
_MOST_WORDS = 8
_MOST_BINS, _FEWEST_BINS = 30, 8
_MOST_SIGNAL_FIELDS = 6
_MOST_EXAMPLES = 24  # One for each class.
_EXAMPLES_WITHOUT_CLASSES = 4
_THUMBNAILS, _THUMBNAIL_SIDE = 6, 128  # Of one class, and in pixels.
_FEWEST_STEPS = 4  # Fewer make no line worth drawing.
_MOST_REJECTS = 20
_REJECTS_BYTES = 1 << 20  # Enough of the file of rejects for its first lines.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def _findings(findings: Sequence[Finding]) -> Html:
    items = []
    for finding in findings:
        title = tag("b", f"{finding.severity}: {finding.kind}")
        css = f"finding {finding.severity}"
        items.append(tag("p", title, " ", finding.message, css=css))
    nothing = tag("p", "The check found nothing.")
    return markup.folded(items, _FINDINGS_IN_SIGHT) or nothing


def _splits(seen: Observations) -> Html:
    groups = {
        f"groups ({shortened(key.names[0])})": counts
        for key, counts in seen.distinct.items()
        if key.kind == "group"
    }
    return markup.table(tables.split_table(seen.subject.dataset, groups))


def _shares(name: str, by_split: Mapping[str, Mapping[str, int]], most: int) -> Html:
    return markup.table(tables.share_table(name, by_split, most, markup.share_bar))


def _commonest_words(subject: Subject) -> Iterator[Html]:
    """For the text fields whose words recur."""
    for name in subject.fields:
        by_split = {
            split: by_frequency(words)
            for split, statistics in subject.statistics.items()
            if name in statistics and (words := statistics[name].vocabulary)
        }
        if any(2 * len(words) <= sum(words.values()) for words in by_split.values()):
            yield _shares(name, by_split, _MOST_WORDS)


def _rows_by_class(
    subject: Subject, sample: RecordSample
) -> list[tuple[str, np.ndarray]]:
    """The sample's rows of each of the first classes. Without classes, in a few parts.

    Each comes with the end of its card's title.
    """
    for label in subject.labels:
        field = subject.fields[label]
        found = subject.statistics[subject.training].get(label)
        if found is None or field.shape or tables.class_counts(field, found) is None:
            continue
        stored, classes = doubles(sample.columns[label]), []
        for value in np.unique(finite(stored))[:_MOST_EXAMPLES].astype(int):
            name = field.type.class_names[value] if field.type.class_names else value
            classes.append(
                (f": {shortened(str(name))}", np.flatnonzero(stored == value))
            )
        if classes:
            return classes
    parts = np.array_split(np.arange(len(sample)), _EXAMPLES_WITHOUT_CLASSES)
    return [("", rows) for rows in parts if len(rows)]


def _picture_cards(subject: Subject, sample: RecordSample, name: str) -> Iterator[Html]:
    for of_class, rows in _rows_by_class(subject, sample):
        jpegs = {}
        for row in rows[:: max(len(rows) // _THUMBNAILS, 1)][:_THUMBNAILS]:
            if image := sample.columns[name][row].as_py():
                with contextlib.suppress(OSError):  # Others' records may hold anything.
                    jpegs[str(sample.indices[row])] = thumbnail(image, _THUMBNAIL_SIDE)
        yield markup.card(shortened(name) + of_class, markup.pictures(jpegs), "", "")


def _pictures(subject: Subject, sample: RecordSample) -> Iterator[Html]:
    for name, field in subject.fields.items():
        if field.type.image_shape and name in sample.columns:
            yield markup.cards(list(_picture_cards(subject, sample, name)))


def _labels_in_time(
    subject: Subject, sample: RecordSample, row: int
) -> Iterator[tuple[str, list[str]]]:
    """A record's values from intervals and events: one for each step, or one in all."""
    schema = subject.dataset.schema
    sources = {name for name, source in schema.sources.items() if source.during}
    sources |= {schema.series.at} if schema.series and schema.series.at else set()
    for name, field in schema.fields.items():
        is_drawn = field.over == "window" and field.shape[1:] in ((), (1,))
        if field.source in sources and is_drawn and name in sample.columns:
            values = restored(sample.columns[name][row : row + 1], subject.fields[name])
            while pa.types.is_nested(values.type):
                values = flat(values)
            steps = times_as_text(values).to_pylist()
            yield name, ["" if each is None else shortened(str(each)) for each in steps]


def _marks(
    subject: Subject, sample: RecordSample, signal: str, row: int, steps: int
) -> tuple[list[Html], list[Html]]:
    """What to draw behind a window's signal, and the legend for it.

    A label has a band wherever it has a value. That of the whole window has no band.
    """
    field = subject.dataset.schema.fields[signal]
    if field.over != "window" or field.take not in (None, "all"):
        return [], []
    marks, legend, series = [], [], subject.dataset.schema.series
    for name, values in _labels_in_time(subject, sample, row):
        if len(values) != steps or not subject.fields[name].shape:
            text = f"{shortened(name)}: {shortened(', '.join(values))}"
            legend.append(tag("div", text, css="channel"))
            continue
        colours = list(dict.fromkeys(filter(None, values)))
        starts = np.flatnonzero(changes(np.array(values))).tolist()
        for start, stop in itertools.pairwise([*starts, steps]):
            if value := values[start]:
                colour = colours.index(value)
                marks.append(markup.band(start / steps, stop / steps, colour, value))
        legend.append(markup.legend(f"{name}: {value}" for value in colours))
    if series and series.at and steps == series.window:
        marks.append(markup.event_mark(series.before / max(steps - 1, 1)))
    return marks, legend


def _signal_cards(subject: Subject, sample: RecordSample, name: str) -> Iterator[Html]:
    """A channel has one scale in all cards, so that classes can be compared."""
    # A class's first record often catches the change from the one before.
    classes = _rows_by_class(subject, sample)
    examples = {int(rows[len(rows) // 2]): of_class for of_class, rows in classes}
    has_channels = len(subject.fields[name].shape) > 1
    channels = tables.channel_names(subject.dataset, name) if has_channels else [""]
    steps = Steps(sample.columns[name].take(list(examples)), len(channels))
    known = map(finite, steps.values.T[:MOST_CHANNELS])
    scales = [(each.min(), each.max()) if len(each) else (0, 0) for each in known]
    for at, (row, of_class) in enumerate(examples.items()):
        signal, lines = steps.record(at), []
        marks, legend = _marks(subject, sample, name, row, len(signal))
        for channel, (low, high) in enumerate(scales):
            title = (
                f"{shortened(channels[channel], 20)} (scale {low:.3g} to {high:.3g})"
            )
            lines.append(tag("div", title, css="channel"))
            lines.append(markup.line(signal[:, channel], low, high, channel, marks))
        ends = str(sample.indices[row]), f"{len(signal):,} steps"
        yield markup.card(shortened(name) + of_class, joined(lines + legend), *ends)


def _signals(subject: Subject, sample: RecordSample) -> Iterator[Html]:
    names = [
        name
        for name, field in subject.fields.items()
        if name in sample.columns and tables.is_numeric(field) and field.shape
        if field.is_variable or (field.shape[0] or 0) >= _FEWEST_STEPS
    ]
    for name in names[:_MOST_SIGNAL_FIELDS]:
        yield markup.cards(list(_signal_cards(subject, sample, name)))


def _histogram(
    title: str, by_split: Sequence[np.ndarray], field: StoredField | None = None
) -> Iterator[Html]:
    """A card, unless there is no value."""
    known = [finite(values) for values in by_split]
    together = np.concatenate(known)
    if not len(together):
        return
    low, high = float(together.min()), float(together.max())
    fewest_values = min(filter(None, map(len, known)))
    bins = int(np.clip(np.sqrt(fewest_values), _FEWEST_BINS, _MOST_BINS))
    if high - low < _MOST_BINS and (together == np.floor(together)).all():
        bins = int(high - low) + 1
    shares = [
        np.histogram(markup.scaled(values, low, high), bins, (0, 1))[0]
        / max(len(values), 1)
        for values in known
    ]
    ends = (tables.number_text(end, field, digits=4) for end in (low, high))
    yield markup.card(title, markup.histograms(shares), *ends)


def _field_histograms(seen: Observations, name: str) -> Iterator[Html]:
    field = seen.subject.fields[name]
    channels = tables.channel_names(seen.subject.dataset, name)
    absent = pa.array([], pa.float64())  # A split may have no label.
    by_split = [
        Steps(sample.columns.get(name, absent), len(channels))
        for sample in seen.samples.values()
    ]
    for at, channel in enumerate(channels[:MOST_CHANNELS]):
        values = [steps.values[:, at] for steps in by_split]
        yield from _histogram(tables.title_of(name, channel), values, field)
    if field.is_variable:
        lengths = [steps.lengths.astype(float) for steps in by_split]
        yield from _histogram(f"Length of {shortened(name)}", lengths)


def _histograms(seen: Observations, findings: Sequence[Finding]) -> Html:
    """Fields with a finding come first, so that they are not folded away."""
    subject, flagged = seen.subject, {finding.field for finding in findings}
    cards = [
        card
        for name in sorted(subject.fields, key=lambda name: name not in flagged)
        if tables.is_numeric(subject.fields[name])
        for card in _field_histograms(seen, name)
    ]
    legend = markup.legend(
        f"{split} ({len(sample):,} of {subject.rows(split):,} records)"
        for split, sample in seen.samples.items()
    )
    return joined([legend, markup.cards(cards)] if cards else [])


def _missing(subject: Subject) -> Html:
    rows = [["field", *subject.statistics]]
    for name in subject.fields:
        found = [statistics.get(name) for statistics in subject.statistics.values()]
        if any(each and each.missing for each in found):
            bars = (
                markup.share_bar(each.missing, each.missing + each.count)
                if each
                else ""
                for each in found
            )
            rows.append([shortened(name), *bars])
    return markup.table(rows) if rows[1:] else tag("p", "None.")


def _reject_row(line: bytes) -> list[str]:
    reject = json.loads(line)
    return [
        storage.name_of(reject["file"]),
        str(reject.get("line") or reject.get("row")),
        *(shortened(reject[key] or "", 60) for key in ("column", "value")),
        reject["reason"],
    ]


def _rejects(dataset: Manifest) -> Html:
    if not dataset.rows_rejected:
        return tag("p", "None.")
    rows = [["file", "line or row", "column", "value", "reason"]]
    for run in dataset.conversions:
        if run.rejects:
            path = storage.join(dataset.path, run.rejects.file)
            *lines, _ = storage.read_bytes(path, _REJECTS_BYTES).split(b"\n")
            rows += map(_reject_row, lines[:_MOST_REJECTS])
    title = (
        f"{dataset.rows_rejected:,} of {counted(dataset.rows_read, 'row')}; the first:"
    )
    return joined([tag("p", title), markup.table(rows, "rejects")])


def notebook_view(dataset: Manifest) -> str:
    """From the manifest alone, and in the notebook's style."""
    parts = [
        tag("b", dataset.path),
        f": {tables.headline(dataset)}",
        markup.table(tables.split_table(dataset)),
        markup.table(tables.field_table(dataset)),
        markup.code(tables.load_lines(dataset)),
    ]
    return str(joined(parts))


def page(found: Description, *, quiet: bool = True) -> str:
    """Reads every record, for the findings of `check` and for even samples."""
    dataset, subject = found.dataset, Subject(found)
    seen = observe(subject, quiet=quiet)
    findings = seen.findings()
    sections = {
        "Findings": _findings(findings),
        "Splits": _splits(seen),
        "Fields": markup.table(tables.field_table(dataset), "fields"),
        "Class balance": joined(
            _shares(name, counts, _MOST_CLASSES)
            for name, counts in tables.balances(dataset)
        ),
        "Sample pictures": joined(_pictures(subject, seen.samples[subject.training])),
        "Sample signals": joined(_signals(subject, seen.samples[subject.training])),
        "Histograms": _histograms(seen, findings),
        "Commonest words": joined(_commonest_words(subject)),
        "Missing values": _missing(subject),
        "Rejected rows": _rejects(dataset) if dataset.format_version else "",
    }
    style = importlib.resources.files(__package__).joinpath("page.css").read_text()
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f"{tag('title', dataset.path)}<style>{style}</style>{tag('h1', dataset.path)}"
        f"{tag('p', tables.headline(dataset))}{markup.code(found.how_to_load)}"
        + "".join(tag("h2", name) + body for name, body in sections.items() if body)
        + "</html>\n"
    )

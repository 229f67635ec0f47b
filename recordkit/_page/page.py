"""A dataset as one self-contained HTML page, with no scripts and no requests."""

import html
import importlib.resources
import json
from collections.abc import Sequence

from recordkit._base.wording import counted
from recordkit._check.check import findings_of
from recordkit._check.evidence import Evidence, gather
from recordkit._check.subject import Finding, Subject
from recordkit._dataset.info import Manifest
from recordkit._fs import storage
from recordkit._inspect import tables
from recordkit._inspect.opening import Description
from recordkit._page import figures, markup
from recordkit._page.figures import example_signals
from recordkit._page.markup import escaped

_MOST_CLASSES = 100
_FINDINGS_IN_SIGHT = 6
_MOST_REJECTS = 20
_REJECTS_BYTES = 1 << 20  # Enough of the file of rejects for its first lines.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def _findings(findings: Sequence[Finding]) -> str:
    if not findings:
        return markup.paragraph("The check found nothing.")
    items = [
        f'<p class="finding {own.severity}"><b>{own.severity}: {own.kind}</b> '
        f"{escaped(own.message)}</p>"
        for own in findings
    ]
    first, rest = items[:_FINDINGS_IN_SIGHT], items[_FINDINGS_IN_SIGHT:]
    more = markup.folded(f"{len(rest):,} more", "".join(rest)) if rest else ""
    return "".join(first) + more


def _splits(subject: Subject, evidence: Evidence) -> str:
    counts = {}
    for key, repeats in evidence.repeats.items():
        if key.kind == "group":
            counts[f"groups ({tables.shortened(key.fields[0])})"] = repeats.distinct
    return markup.table(tables.split_rows(subject.dataset, counts))


def _missing(dataset: Manifest) -> str:
    by_split = tables.statistics_by_split(dataset)
    rows = [["field", *map(escaped, by_split)]]
    for name in dataset.schema.fields:
        found = [statistics.get(name) for statistics in by_split.values()]
        if any(own and own.missing for own in found):
            cells = (
                markup.share_cell(own.missing, own.missing + own.count) if own else ""
                for own in found
            )
            rows.append([escaped(tables.shortened(name)), *cells])
    return markup.markup_table(rows) if rows[1:] else markup.paragraph("None.")


def _reject_row(line: bytes) -> list[str]:
    reject = json.loads(line)
    return [
        storage.name_of(reject["file"]),
        str(reject.get("line") or reject.get("row")),
        *(tables.shortened(reject[key] or "", 60) for key in ("column", "value")),
        reject["reason"],
    ]


def _rejects(dataset: Manifest) -> str:
    if not dataset.rows_rejected:
        return markup.paragraph("None.")
    rows = [["file", "line or row", "column", "value", "reason"]]
    for run in dataset.conversions:
        if run.rejects:
            path = storage.join(dataset.path, run.rejects.file)
            *lines, _ = storage.read_bytes(path, _REJECTS_BYTES).split(b"\n")
            rows += map(_reject_row, lines[:_MOST_REJECTS])
    read = counted(dataset.rows_read, "row")
    title = markup.paragraph(f"{dataset.rows_rejected:,} of {read}; the first:")
    return title + markup.styled("rejects", markup.table(rows))


def _code(lines: str) -> str:
    return f"<pre>{html.escape(lines)}</pre>"


def notebook_view(dataset: Manifest) -> str:
    """From the manifest alone, and in the notebook's own style."""
    splits, fields = tables.split_rows(dataset), tables.field_rows(dataset)
    title = f"<b>{escaped(dataset.path)}</b>: {tables.headline(dataset)}"
    code = _code(tables.load_lines(dataset))
    return title + markup.table(splits) + markup.table(fields) + code


def page(found: Description, *, quiet: bool = True) -> str:
    """Reads every record, for the findings of `check` and for even samples."""
    dataset, subject = found.dataset, Subject(found)
    evidence = gather(subject, quiet=quiet)
    findings = findings_of(subject, evidence)
    balances = (
        markup.shares_table(name, counts, _MOST_CLASSES)
        for name, counts in tables.balances(dataset)
    )
    sections = {
        "Findings": _findings(findings),
        "Splits": _splits(subject, evidence),
        "Fields": markup.styled("fields", markup.table(tables.field_rows(dataset))),
        "Class balance": "".join(balances),
        "Sample signals": example_signals(subject, evidence.samples[subject.training]),
        "Histograms": figures.histograms(subject, evidence.samples, findings),
        "Commonest words": figures.commonest_words(subject),
        "Missing values": _missing(dataset),
        "Rejected rows": _rejects(dataset) if dataset.format_version else "",
    }
    style = importlib.resources.files(__package__).joinpath("page.css").read_text()
    title = escaped(dataset.path)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width">'
        f'<link rel="icon" href="data:,"><title>{title}</title><style>{style}</style>'
        f"<h1>{title}</h1><p>{tables.headline(dataset)}</p>{_code(found.how_to_load)}"
        + "".join(f"<h2>{name}</h2>{body}" for name, body in sections.items() if body)
        + "</html>\n"
    )

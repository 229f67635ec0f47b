"""`check`: gathers the evidence, and runs every test on it."""

from collections.abc import Iterator, Sequence

from recordkit._base.errors import UsageError
from recordkit._base.wording import listed, quoted
from recordkit._check.drift import Side, are_alike, find_drift, side_of
from recordkit._check.evidence import Evidence, gather
from recordkit._check.features import find_in_features
from recordkit._check.leaks import find_leaks, find_origin_leaks
from recordkit._check.subject import CheckReport, Finding, Subject
from recordkit._fs.listing import Paths, as_paths
from recordkit._inspect.opening import describe
from recordkit._schema.model import SchemaLike, read_schema


def findings_of(
    subject: Subject, evidence: Evidence, against: Sequence[Side] = ()
) -> tuple[Finding, ...]:
    sides = {whole: side_of(subject, evidence, whole) for whole in evidence.samples}
    training = sides.pop(subject.training)
    leaks = [*find_leaks(subject, evidence), *find_origin_leaks(subject)]
    return (
        *sorted(leaks, key=lambda finding: finding.severity != "error"),
        *find_drift(training, [*sides.values(), *against]),
        *find_in_features(subject, evidence),
    )


def _uncompared(subject: Subject, other: Subject) -> Iterator[Finding]:
    ours, theirs = subject.record.fields, other.record.fields
    names = [
        name
        for name in subject.features
        if name not in theirs or not are_alike(ours[name], theirs[name])
    ]
    if names and len(names) == len(subject.features):
        raise UsageError(
            f"{other.dataset.path} has none of the features {listed(names)} with the "
            "same kind of type and shape. Convert it with the same schema."
        )
    for name in names:
        message = (
            f"{other.dataset.path} has no field {quoted(name)} of the same kind of type "
            "and shape, so it was not compared. Convert both with one schema."
        )
        yield Finding("not_compared", "warning", name, (subject.training,), message)


def check(
    path: Paths,
    against: Paths | None = None,
    group_by: str | None = None,
    *,
    schema: SchemaLike | None = None,
    quiet: bool = False,
) -> CheckReport:
    """Looks for leaks between splits, drift, and features that would spoil a model.

    Args:
        path: A dataset's folder, or anyone's TFRecords.
        against: Another dataset or other TFRecords. Each of its splits is compared with
            the training split of `path`, for drift and unseen values.
        group_by: A field whose values must not be in two splits. What the conversion
            grouped by is always checked.
        schema: For TFRecords with no manifest. Default: inferred.
        quiet: Shows no progress.

    Returns:
        A report with `.ok`, which is false if there is an error, and `.findings`.

    Raises:
        UsageError: `group_by` is no field, or `against` has nothing to compare.
        DataError: A record is damaged, or does not fit the schema.

    Example:
        >>> report = recordkit.check("data/signals")
        >>> [finding.kind for finding in report.findings]
        []
    """
    given = None if schema is None else read_schema(schema)
    subject = Subject(describe(as_paths(path), given, quiet=quiet), group_by)
    sides: list[Side] = []
    notes: list[Finding] = []
    if against is not None:
        other = Subject(
            describe(as_paths(against), subject.dataset.schema, quiet=quiet)
        )
        notes += _uncompared(subject, other)
        found = gather(other, quiet=quiet)
        for whole in found.samples:
            sides.append(side_of(other, found, whole, f"{other.dataset.path}:{whole}"))
    findings = (*findings_of(subject, gather(subject, quiet=quiet), sides), *notes)
    ok = not any(finding.severity == "error" for finding in findings)
    return CheckReport(ok, subject.dataset.rows_written, findings)

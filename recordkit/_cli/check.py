"""Look for leaks between splits, drift, and features that would spoil a model."""

import argparse
from collections import Counter

from recordkit._base.wording import counted, printable
from recordkit._cli.arguments import add_records, add_schema_of_records
from recordkit._cli.output import print_json

_MOST_OF_A_KIND = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_records(parser)
    add_schema_of_records(parser)
    add = parser.add_argument
    add("--against", metavar="OTHER", help="also look for drift in this dataset")
    add(
        "--group-by",
        metavar="NAME",
        help="no value of this field may be in two splits (default: the conversion's)",
    )


def run(arguments: argparse.Namespace) -> int:
    from recordkit._check.check import check

    report = check(
        arguments.paths,
        arguments.against,
        arguments.group_by,
        schema=arguments.schema,
        quiet=arguments.quiet,
    )
    status = 0 if report.ok else 1
    if arguments.json:
        print_json(report)
        return status
    kinds: Counter[str] = Counter()
    for finding in report.findings:
        kinds[finding.kind] += 1
        if kinds[finding.kind] <= _MOST_OF_A_KIND:
            print(printable(str(finding)))
    for kind, count in kinds.items():
        if count > _MOST_OF_A_KIND:
            print(f"And {count - _MOST_OF_A_KIND:,} more ({kind}); --json lists all.")
    errors = sum(finding.severity == "error" for finding in report.findings)
    print(
        f"{'OK' if report.ok else 'Failed'}: {counted(errors, 'error')} and "
        f"{counted(len(report.findings) - errors, 'warning')} in "
        f"{counted(report.records, 'record')}."
    )
    return status

"""Read every byte of a dataset or of anyone's TFRecords, and name each bad shard."""

import argparse

from recordkit._base.wording import counted, printable
from recordkit._cli.arguments import add_records
from recordkit._cli.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_records(parser)


def run(arguments: argparse.Namespace) -> int:
    from recordkit._inspect.verify import verify

    report = verify(arguments.paths, quiet=arguments.quiet)
    status = 0 if report.ok else 1
    if arguments.json:
        print_json(report)
        return status
    for problem in report.problems:
        print(printable(str(problem)))
    verdict = "OK" if report.ok else counted(len(report.problems), "problem")
    records = counted(report.records, "sound record")
    summary = f"{verdict}: {records} in {counted(report.files, 'file')}."
    if not report.has_manifest:
        summary += " There is no manifest, so no counts or checksums were compared."
    print(summary)
    return status

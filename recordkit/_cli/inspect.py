"""Show the splits, fields, statistics and records of a dataset, or of anyone's TFRecords."""

import argparse

from recordkit._base.errors import UsageError
from recordkit._base.wording import printable
from recordkit._cli.arguments import add_records, add_schema_of_records
from recordkit._cli.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_records(parser)
    add_schema_of_records(parser)
    add = parser.add_argument
    add(
        "--head", type=int, default=0, metavar="N", help="also show the first N records"
    )
    add(
        "--split",
        metavar="SPLIT",
        help="the split or slice that --head shows (default train)",
    )
    add("--html", metavar="FILE", help="also write a self-contained page with charts")
    add(
        "--label",
        metavar="NAME",
        help="for TFRecords with no manifest: the feature to show classes of",
    )


def run(arguments: argparse.Namespace) -> int:
    from recordkit._dataset.info import as_json
    from recordkit._fs import storage
    from recordkit._inspect.opening import describe, head
    from recordkit._inspect.restoring import json_value
    from recordkit._inspect.text import overview, record_text
    from recordkit._page.page import page
    from recordkit._schema.model import read_schema

    if arguments.head < 0:
        raise UsageError("--head takes a number of records, 0 or more.")
    schema = read_schema(arguments.schema) if arguments.schema else None
    found = describe(arguments.paths, schema, arguments.label, quiet=arguments.quiet)
    fields, records = head(found, arguments.split, arguments.head)
    if arguments.html:
        with storage.creating(arguments.html) as file:
            file.write(page(found, quiet=arguments.quiet).encode())
    if arguments.json:
        result = as_json(found.dataset)
        if arguments.head:
            result["head"] = [
                {name: json_value(value) for name, value in record.items()}
                for record in records
            ]
        print_json(result)
        return 0
    print(overview(found.dataset, found.how_to_load))
    for number, record in enumerate(records, 1):
        print(f"\n{record_text(found.dataset, number, record, fields)}")
    if arguments.html:
        print(f"\nWrote {printable(arguments.html)}")
    return 0

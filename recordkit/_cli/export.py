"""Write records as Parquet, CSV or JSON Lines, with a schema beside them."""

import argparse

from recordkit._base.wording import counted, printable
from recordkit._cli.arguments import add_records, add_schema_of_records
from recordkit._cli.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_records(parser)
    add_schema_of_records(parser)
    add = parser.add_argument
    add(
        "--output",
        required=True,
        metavar="FILE",
        help="a .parquet, .csv or .jsonl file",
    )
    add(
        "--split",
        metavar="SPLIT",
        help="a name, a+b, all, or a slice such as train[:100] (default: the only "
        "split, else train)",
    )


def run(arguments: argparse.Namespace) -> int:
    from recordkit._inspect.export import export

    result = export(
        arguments.paths,
        arguments.output,
        arguments.split,
        arguments.schema,
        quiet=arguments.quiet,
    )
    if arguments.json:
        print_json(result)
    else:
        rows = f"{counted(result.rows, 'row')} to {result.output}"
        print(printable(f"Wrote {rows}, and its schema to {result.schema_file}"))
    return 0

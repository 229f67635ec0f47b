"""The command line. Each command parses its arguments, calls the library and prints."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import NamedTuple

from recordkit._dataset.info import as_json


class Command(NamedTuple):
    """One command of `recordkit`.

    Attributes:
        add_arguments: Adds its arguments to its parser.
        run: Runs it, and gives the exit status. Its docstring opens the --help.
        example: The arguments of the example that ends the --help.
    """

    add_arguments: Callable[[ArgumentParser], None]
    run: Callable[[Namespace], int]
    example: str


def print_json(result: object) -> None:
    print(json.dumps(as_json(result), allow_nan=False))

"""The command line's entry point: chooses a command, and turns errors into a status."""

import argparse
import contextlib
import gc
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from recordkit._base.errors import (
    DataError,
    RecordkitError,
    RecordkitWarning,
    UsageError,
)
from recordkit._base.wording import printable_lines
from recordkit._cli.commands import CHECK, EXPORT, INFER, INSPECT, VERIFY
from recordkit._cli.convert import CONVERT
from recordkit._engine.pool import tune_memory

_COMMANDS = {
    "infer": INFER,
    "convert": CONVERT,
    "inspect": INSPECT,
    "verify": VERIFY,
    "check": CHECK,
    "export": EXPORT,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from recordkit import __version__

        print(f"recordkit {__version__}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="recordkit",
        description="From a raw table or sensor log to model.fit: "
        "infer a schema, convert, then recordkit.load() in Python.",
        epilog="Exit status: 0 done, 1 the data or the run failed, 2 the call or the "
        "schema is wrong.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--version",
        action=_Version,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version and exit",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in _COMMANDS.items():
        subparser = commands.add_parser(
            name,
            help=command.run.__doc__,
            description=command.run.__doc__,
            epilog=f"example:\n  recordkit {name} {command.example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.add_arguments(subparser)
        subparser.add_argument(
            "--json", action="store_true", help="print the result as one JSON object"
        )
    return parser


def _tell(kind: str, message: object) -> None:
    print(f"{kind}: {printable_lines(str(message))}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    try:
        arguments, unknown = _parser().parse_known_args(argv)
        if arguments.command == "convert":
            arguments.beam_args = unknown
        elif unknown:
            raise UsageError(
                f"Unknown argument {unknown[0]!r}. See `recordkit "
                f"{arguments.command} --help`."
            )
        with warnings.catch_warnings(action="always", category=RecordkitWarning):
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            status = _COMMANDS[arguments.command].run(arguments)
            sys.stdout.flush()
            return status
    except BrokenPipeError:
        # Python would try again to flush what is left, at exit, and complain.
        with contextlib.suppress(BrokenPipeError):
            sys.stdout.close()
        return 1
    except (RecordkitError, OSError) as error:
        _tell("error", error)
        return 1 if isinstance(error, DataError | OSError) else 2
    except KeyboardInterrupt:
        _tell("error", "Interrupted.")
        return 130


def run() -> NoReturn:
    """Runs the command that this process was started for."""
    tune_memory()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    status = main()
    # As it ends, Python would search all of Beam's objects for cycles, for half a second.
    gc.freeze()
    sys.exit(status)

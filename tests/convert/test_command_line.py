"""Each flag is offered everywhere, and each command's help ends with an example that runs."""

import inspect
import json
import shlex
import shutil
from pathlib import Path

import pytest
from support import ROOT, SIGNALS_CSV

import recordkit
from recordkit._cli.main import _COMMANDS, _parser
from recordkit._job.options import Flags
from recordkit.beam import WriteRecords


def defaults(function):
    parameters = inspect.signature(function).parameters
    return {name: parameter.default for name, parameter in parameters.items()}


def test_every_flag_is_a_documented_keyword_of_convert():
    arguments = vars(_parser().parse_args(["convert", "in.csv", "--output", "out"]))
    keywords = defaults(recordkit.convert)
    assert keywords.keys() - {"beam_args"} == arguments.keys() - {"command", "json"}
    assert vars(Flags()).items() <= keywords.items()
    assert [
        name for name in keywords if f" {name}: " not in recordkit.convert.__doc__
    ] == []


def test_write_records_and_the_template_take_every_flag_but_dry_run():
    flags = vars(Flags())
    del flags["dry_run"]
    keywords = defaults(WriteRecords)
    del keywords["output"], keywords["schema"]
    assert keywords == flags
    template = json.loads((ROOT / "pipelines/flex_template/metadata.json").read_text())
    names = {parameter["name"] for parameter in template["parameters"]}
    assert names == flags.keys() | {"input", "schema", "output", "zip"}


def test_each_help_ends_with_an_example_and_they_run_one_after_another(cli, capsys):
    shutil.copy(SIGNALS_CSV, "signals.csv")
    for command in _COMMANDS:
        with pytest.raises(SystemExit):
            cli(command, "--help")
        *_, heading, example = capsys.readouterr().out.splitlines()
        call, _, file = example.partition(" > ")
        program, *arguments = shlex.split(call)
        assert (heading, program, arguments[0]) == ("example:", "recordkit", command)
        status, out, err = cli(*arguments)
        assert status == 0, out + err
        if file:
            Path(file).write_text(out)
    rows = recordkit.info("data/signals").splits["test"].rows
    assert len(Path("test.csv").read_text().splitlines()) == rows + 1

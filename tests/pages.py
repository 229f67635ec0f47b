"""Runs the examples of a page of the docs, as they are written there."""

import re
import shlex

from support import ROOT, write

import recordkit

BLOCK = re.compile(r"^```(console|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_page(cli, text, names=None):
    """Runs `console` and `python` blocks in order, and saves named `yaml` blocks.

    Returns the code's names, with all that the commands printed under `printed`.
    """
    names = {} if names is None else names
    names["printed"] = ""
    for kind, code in BLOCK.findall(text):
        if kind == "python":
            exec(code, names)
        elif kind == "yaml":
            recordkit.Schema.read(write(code.split()[1], code))
        for line in re.findall(r"^\$ recordkit (.*)", code, re.MULTILINE):
            command, _, target = line.partition(" > ")
            status, out, err = cli(*shlex.split(command))
            assert status == 0, err
            write(target or "stdout", out)
            names["printed"] += out
    return names


def section(page, title):
    """A page's opening, which has its imports, and the section with that title."""
    opening, *sections = (ROOT / "docs" / page).read_text().split("\n## ")
    (text,) = (text for text in sections if text.startswith(title))
    return opening + text


def shown_output(text):
    """The lines that the `console` blocks show as their commands' output."""
    consoles = [code for kind, code in BLOCK.findall(text) if kind == "console"]
    lines = {line for code in consoles for line in code.splitlines()}
    return {line for line in lines if not line.startswith("$")}

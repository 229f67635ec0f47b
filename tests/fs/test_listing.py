import os

import pytest
from support import NUMBERED, command_line, convert, numbered, python, stored

import recordkit
from recordkit._fs.listing import list_files


@pytest.mark.parametrize("named", ["in", "in/*.csv", "in/**", "in/b.csv"])
def test_a_link_that_leads_nowhere_is_an_error(named):
    numbered(1, "in/a.csv")
    os.symlink("unmounted/b.csv", "in/b.csv")
    with pytest.raises(recordkit.DataError, match=r"b\.csv' is a link to 'unmounted"):
        convert(named, NUMBERED)


@pytest.mark.parametrize("named", ["in", "in/**/*.csv"])
@pytest.mark.parametrize("target", [".", "..", "../..", "../other"])
def test_links_to_folders_give_each_file_once(named, target):
    files = [numbered(1, "in/other/a.csv"), numbered(1, "in/sub/b.csv")]
    numbered(1, "beside.csv")
    os.symlink(target, "in/sub/loop")
    assert [file.path for file in list_files([named])] == files


def test_a_link_to_a_folder_elsewhere_is_followed():
    numbered(1, "in/a.csv")
    numbered(1, "elsewhere/b.csv", start=1)
    os.symlink("../elsewhere", "in/more")
    convert("in", NUMBERED)
    assert stored()["n"] == [0, 1]


def test_a_named_pipe_is_refused_as_such():
    os.mkfifo("in.csv")
    with pytest.raises(recordkit.UsageError, match=r"'in\.csv' is a pipe"):
        convert("in.csv", NUMBERED)


def test_standard_input_is_refused_as_such():
    arguments = command_line(source="/dev/stdin")
    done = python("-m", "recordkit", *arguments, input="n,text\n1,a\n")
    assert done.returncode
    assert "'/dev/stdin' is a pipe or a device" in done.stderr

import csv
import errno
import os
import stat
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from classgraft.errors import SaveError
from classgraft.outputs import replacing, write_table
from classgraft.readers.tables import read_table
from classgraft.readers.tables.table import trim

SUFFIXES = [".csv", ".tsv", ".xlsx", ".json", ".jsonl"]
AWKWARD = ["=1+1", "'=1", "@a", "-x", "+1", "<img src=x>", "../x", 'a,"b";c', "é猫", "a\nb", "007"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(SaveError, match=r"out\.csv: No space"), replacing(path) as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(KeyboardInterrupt), replacing(path):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_permissions_and_links_survive(tmp_path):
    ordinary, new, private, link = (tmp_path / name for name in "abcd")
    ordinary.touch()
    private.touch(0o600)
    link.symlink_to(private)
    for path in (new, link):
        with replacing(path) as temporary:
            temporary.write_text("new")
    assert new.stat().st_mode == ordinary.stat().st_mode
    assert link.is_symlink() and private.read_text() == "new"
    assert stat.S_IMODE(private.stat().st_mode) == 0o600


def test_only_an_ordinary_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, kind in ((tmp_path, "a folder"), (tmp_path / "pipe", "not an ordinary file")):
        with pytest.raises(SaveError, match=kind), replacing(path):
            pass


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(SaveError, match=r"\.csv"):
        write_table(tmp_path / "out.doc", ["name"], [])


def test_a_formula_stays_text_in_a_spreadsheet(tmp_path):
    for suffix in (".csv", ".xlsx"):
        write_table(tmp_path / f"t{suffix}", ["name", "x"], iter([["=1+1", np.float32(-0.5)]]))
    lines = (tmp_path / "t.csv").read_text().splitlines()
    assert list(csv.reader(lines)) == [["name", "x"], ["'=1+1", "-0.5"]]
    name, number = openpyxl.load_workbook(tmp_path / "t.xlsx").active[2]
    assert (name.value, name.data_type, number.value) == ("=1+1", "s", -0.5)


def test_a_cell_too_long_for_a_workbook_is_not_cut(tmp_path):
    with pytest.raises(SaveError, match="Row 2 does not fit"):
        write_table(tmp_path / "t.xlsx", ["name"], [["x" * 40_000]])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("width", [1, 2])
def test_awkward_text_reads_back_as_typed(tmp_path, suffix, width):
    rows = [[text] * width for text in AWKWARD]
    write_table(tmp_path / f"t{suffix}", ["name", "description"][:width], rows)
    assert read_table(tmp_path / f"t{suffix}", ["name"]).rows == rows


cells = st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from("\n\"',;=|"))


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(texts=st.lists(cells.map(trim), min_size=1, max_size=4))
def test_any_text_reads_back(tmp_path_factory, suffix, texts):
    path = tmp_path_factory.getbasetemp() / f"round{suffix}"
    rows = [[f"c{at}", text] for at, text in enumerate(texts)]
    write_table(path, ["name", "description"], rows)
    assert read_table(path, ["name"]).rows == rows


def test_excel_takes_no_part_of_a_name_for_an_escape(tmp_path):
    write_table(tmp_path / "t.xlsx", ["name"], [["tile_x0012_y0034.png"]])
    with zipfile.ZipFile(tmp_path / "t.xlsx") as workbook:
        assert any(b"tile_x005F_x0012_y" in workbook.read(part) for part in workbook.namelist())
    assert read_table(tmp_path / "t.xlsx", ["name"]).rows == [["tile_x0012_y0034.png"]]

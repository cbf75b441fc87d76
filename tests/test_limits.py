"""Each oversized input here is small or sparse on disk, and is refused before it is unpacked."""

import io
import struct
import zipfile

import openpyxl
import pytest
from PIL import Image

from classgraft import limits
from classgraft.errors import InputError
from classgraft.readers.classes import read_knowledge, read_names
from classgraft.readers.images import open_image
from classgraft.readers.inputs import read_inputs


def claiming(kind, side):
    """A tiny image whose header claims `side` by `side` pixels."""
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8)).save(buffer, kind)
    if kind == "JPEG":
        return buffer.getvalue().replace(b"\x08\0\x08\0\x08", struct.pack(">BHH", 8, side, side))
    return buffer.getvalue().replace(struct.pack("<ii", 8, 8), struct.pack("<ii", side, side))


@pytest.mark.parametrize("kind", ["JPEG", "BMP"])
def test_too_many_pixels(kind):
    with pytest.raises(InputError, match=r"big .*pixels.*Scale"):
        open_image(claiming(kind, 60_000), name="big")


@pytest.mark.filterwarnings("error")
def test_a_phones_200_megapixels_are_within_the_limit():
    assert open_image(claiming("JPEG", 14_200), at_least=224).size == (1775, 1775)


def test_a_table_of_too_many_bytes(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(limits.TABLE_BYTES + 1)
    with pytest.raises(InputError, match=r"big\.csv has .* bytes, and the limit"):
        read_knowledge(tmp_path / "big.csv")


def test_a_workbook_that_unpacks_too_far(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_BYTES", 100_000)
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 1_000_000)
    with pytest.raises(InputError, match=r"Unpacked.*limit"):
        read_knowledge(tmp_path / "bomb.xlsx")


def test_a_stray_cell_in_the_far_corner_is_named(tmp_path):
    workbook = openpyxl.Workbook()
    for cell, text in {"A1": "name", "A2": "cat", "XFD100000": "stray"}.items():
        workbook.active[cell] = text
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="row 100000: 'stray'"):
        read_knowledge(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    "text", ["name,a\n" + "," * 2000, "name" + ",a" * 100 + "\nx" * 100, "[" + "1," * 2000 + "1]"]
)
def test_too_many_cells(tmp_path, monkeypatch, text):
    monkeypatch.setattr(limits, "TABLE_CELLS", 1000)
    path = tmp_path / ("t.json" if text[0] == "[" else "t.csv")
    path.write_text(text)
    with pytest.raises(InputError, match="cells, and the limit"):
        read_knowledge(path)


def test_too_many_rows(tmp_path):
    (tmp_path / "t.csv").write_text("a\n" * (limits.CLASS_TABLE_ROWS + 1))
    with pytest.raises(InputError, match="1,000,001 rows, and the limit"):
        read_knowledge(tmp_path / "t.csv")


def test_text_length(tmp_path):
    longest = "a" * limits.TEXT_CHARACTERS
    (tmp_path / "t.csv").write_text(f"text,class\n{longest},x\n")
    assert read_inputs(tmp_path / "t.csv", "text")[0].value == longest
    (tmp_path / "t.csv").write_text(f"text,class\n{longest}aa,x\n")
    for inputs in (longest + "a", tmp_path / "t.csv"):
        with pytest.raises(InputError, match="limit"):
            read_inputs(inputs, "text")
    for knowledge in ({"cat": longest + "a"}, "a" * (limits.NAME_CHARACTERS + 1)):
        with pytest.raises(InputError, match="characters, and the limit"):
            read_knowledge(knowledge)


def test_class_count(tmp_path):
    names = ["a"] * (limits.CLASSES + 1)
    (tmp_path / "names.txt").write_text("\n".join(names))
    for read, source in ((read_knowledge, names), (read_names, tmp_path / "names.txt")):
        with pytest.raises(InputError, match="limit is 200,000"):
            read(source)

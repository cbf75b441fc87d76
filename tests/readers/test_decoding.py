"""Letters beyond ASCII, on their way in and out."""

import os
import subprocess
import sys

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import classgraft as cg
from classgraft.cli import main
from classgraft.readers.classes import read_names
from tests.world import World

WORDS = [
    ("żółw", "cp1250"),
    ("kůň", "cp1250"),
    ("ёж", "cp1251"),
    ("crème", "mac-roman"),
    ("piñata", "cp1252"),
    ("動物", "cp932"),
]


@pytest.mark.parametrize(("word", "encoding"), WORDS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_code_page_is_named_and_never_guessed(tmp_path, word, encoding, end):
    (path := tmp_path / "t.csv").write_bytes(f"id,name{end}7,cat{end}9,{word}".encode(encoding))
    with pytest.raises(cg.InputError, match=r"line 3 .*--encoding"):
        read_names(path)
    with cg.file_encoding(encoding):
        assert read_names(path) == ["cat", word]
    with pytest.raises(cg.InputError):
        read_names(path)


@given(
    words=st.lists(st.sampled_from([word for word, _ in WORDS]), min_size=1),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
)
def test_unicode_stays_unicode_whichever_code_page_is_named(tmp_path_factory, words, encoding):
    path = tmp_path_factory.getbasetemp() / "unicode.csv"
    path.write_bytes("\n".join(["name", *words]).encode(encoding))
    with cg.file_encoding("cp1251"):
        assert read_names(path) == words


def test_a_file_that_no_code_page_can_mend_says_so(tmp_path):
    for data in (b"\x89PNG\0\0", "żółw".encode("utf-8-sig")[:-2], "cat".encode("utf-16")[:-1]):
        (tmp_path / "t.csv").write_bytes(data)
        with pytest.raises(cg.InputError, match="is damaged, or is not a table"):
            read_names(tmp_path / "t.csv")


@pytest.fixture
def adding(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world = World()
    world.head().save("m")
    table = world.table(tmp_path / "t.csv", world.new)
    table.write_bytes(table.read_text().replace("new 0", "łosoś").encode("cp1250"))
    return ["add", "m", "--classes", "t.csv", "-o", "m"]


def test_the_command_takes_an_encoding(adding):
    def run(*more):
        return CliRunner().invoke(main, [*adding, *more], catch_exceptions=False)

    assert "no encoding 'base64'" in run("--encoding", "base64").stderr
    assert "line 2 is not UTF-8" in run().stderr
    assert "line 2 is not ASCII" in run("--encoding", "ascii").stderr
    assert run("--encoding", "windows-1250").exit_code == 0
    assert cg.load("m").added[0] == "łosoś"
    takes = {n for n, c in main.commands.items() if any(p.name == "encoding" for p in c.params)}
    assert set(main.commands) - takes == {"cache", "protocol"}


def test_output_that_windows_redirects_holds_any_name(tmp_path):
    world = World()
    world.head().add({"łosoś": world.vectors["new 0"]}).save(tmp_path / "m")
    done = subprocess.run(
        [sys.executable, "-m", "classgraft", "classes", tmp_path / "m"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )
    assert "łosoś" in done.stdout.decode()

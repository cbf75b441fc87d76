import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from classgraft import cache
from classgraft.errors import ClassgraftWarning, InputError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLASSGRAFT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def tamper(folder, statement, *values):
    with closing(sqlite3.connect(next(folder.rglob("cache.db")))) as database, database:
        database.execute(statement, values)


def test_vectors_come_back_and_reading_makes_no_files(folder):
    assert cache.get_vectors(["a"]) == [None]
    assert not folder.exists()
    vectors = [np.arange(3.0), np.arange(20_000.0)]
    cache.put_vectors(["a", "b"], vectors)
    large, missing, small = cache.get_vectors(["b", "c", "a"])
    assert_array_equal(small, vectors[0])
    assert_array_equal(large, vectors[1])
    assert missing is None


def test_the_oldest_entries_make_way(monkeypatch):
    monkeypatch.setenv("CLASSGRAFT_CACHE_GB", "0.001")
    for start in range(0, 1000, 10):
        cache.put_vectors([str(key) for key in range(start, start + 10)], np.ones((10, 2048)))
    assert cache.summary().vectors_size < 1.2e6
    oldest, newest = cache.get_vectors(["0", "999"])
    assert oldest is None
    assert newest is not None


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("CLASSGRAFT_CACHE_GB", "lots")
    with pytest.raises(InputError, match="lots"):
        cache.summary()


def test_two_processes_write_at_once():
    script = """
import sys, warnings, numpy
from classgraft import cache
warnings.simplefilter("error")
for number in range(200):
    cache.put_vectors([f"{sys.argv[1]}{number}", "shared"], numpy.full((2, 64), number))
    assert cache.get_vectors([f"{sys.argv[1]}{number}"])[0][0] == number
"""
    writers = [subprocess.Popen([sys.executable, "-c", script, name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert cache.summary().vectors == 401


def test_clear_removes_only_our_own(folder):
    cache.put_vectors(["a"], [np.ones(2)])
    cache.put_graph("g", Path(__file__))
    cache.is_second_use("g", 1)
    (folder / "notes.txt").touch()
    cache.clear()
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    cache.put_vectors(["b"], [np.ones(2)])
    assert cache.summary().vectors == 1


def test_an_unusable_folder_is_a_notice(folder):
    folder.write_text("a file")
    with pytest.warns(ClassgraftWarning, match="without the cache"):
        cache.put_vectors(["a"], [np.ones(2)])
    assert cache.get_vectors(["a"]) == [None]


def test_a_damaged_store_starts_afresh(folder):
    store = folder / "classgraft-vectors-1"
    store.mkdir(parents=True)
    (store / "cache.db").write_bytes(b"rubbish" * 1000)
    with pytest.warns(ClassgraftWarning):
        assert cache.get_vectors(["a"]) == [None]
    cache.put_vectors(["a"], [np.ones(2)])
    assert_array_equal(cache.get_vectors(["a"]), [[1, 1]])


def test_a_damaged_entry_is_a_miss(folder):
    cache.put_vectors(["a"], [np.ones(2)])
    tamper(folder, "UPDATE Cache SET value = ?", b"1234damaged!")
    assert cache.get_vectors(["a"]) == [None]


@pytest.mark.parametrize("content", [b"", b"grape"])
def test_a_damaged_graph_makes_way(folder, content):
    cache.put_graph("g", Path(__file__))
    assert cache.get_graph("g") == Path(__file__).read_bytes()
    next(folder.rglob("*.val")).write_bytes(content)
    assert cache.get_graph("g") is None
    assert not cache.has_graph("g")


def test_only_a_graph_that_fits_is_earned(folder):
    assert [cache.is_second_use("small", 10**8) for _ in range(3)] == [False, True, False]
    assert not any(cache.is_second_use("huge", 10**10) for _ in range(3))


def test_a_pickle_in_the_store_is_never_loaded(folder):
    class Touch:
        def __reduce__(self):
            return Path.touch, (folder / "loaded",)

    cache.put_vectors(["a"], [np.ones(2)])
    tamper(folder, "UPDATE Cache SET mode = 4, value = ?", pickle.dumps(Touch()))
    assert cache.get_vectors(["a"]) == [None]
    assert not (folder / "loaded").exists()

import json
import os
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import classgraft as cg
from tests.world import World


@pytest.fixture
def old():
    return World().extended().remove(["new 3"])


@pytest.fixture
def new():
    return World().extended()


@pytest.fixture
def folder(tmp_path, old):
    old.save(tmp_path / "model")
    return tmp_path / "model"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "lock" not in path.name)
    return {path.relative_to(folder): path.read_bytes() for path in files}


def run(script, *arguments):
    start = "import os, sys, classgraft as cg\nfrom tests.world import World\n"
    return subprocess.Popen(
        [sys.executable, "-W", "ignore", "-c", start + script, *map(str, arguments)],
        stdout=subprocess.PIPE,
        text=True,
    )


def test_saving_over_a_model_keeps_the_users_files(folder, new):
    (folder / "notes").mkdir()
    (folder / "notes" / "todo.txt").write_text("mine")
    (folder / "README.md").write_text("my own card")
    for _ in range(2):
        new.save(folder)
    assert (folder / "notes" / "todo.txt").read_text() == "mine"
    assert (folder / "README.md").read_text() == "my own card"
    assert sorted(path.name for path in folder.glob("*.md")) == ["README-2.md", "README.md"]
    assert cg.load(folder).classes == new.classes


def test_a_folder_of_other_files_is_refused(tmp_path, new):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(cg.SaveError, match=r"thesis\.txt"):
        new.save(tmp_path)
    with pytest.raises(cg.SaveError, match="is a file"):
        new.save(tmp_path / "thesis.txt")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_an_empty_folder_the_current_one_and_a_link_are_fine(tmp_path, monkeypatch, old, new):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    monkeypatch.chdir(tmp_path / "real")
    old.save(".")
    new.save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert cg.load(".").classes == new.classes


def test_files_are_as_readable_as_any_other(folder):
    (folder / "plain").touch()
    assert len({stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}) == 1


KILLED_AT_EVERY_STEP = """
import itertools, shutil, signal, filelock
source, work = sys.argv[1:]
model = World().extended()
for step in itertools.count(1):
    target = f"{work}/{step}/model"
    if source != "none":
        shutil.copytree(source, target)
    if not os.fork():
        steps = itertools.count(1)
        def die(event, _):
            if event.startswith(("open", "os.", "shutil.", "fcntl.")) and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(die)
        model.save(target)
        os._exit(0)
    if os.wait()[1] == 0:
        break
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("over_a_model", [True, False])
def test_a_kill_at_any_step_leaves_a_whole_model(tmp_path, folder, old, new, over_a_model):
    (folder / "notes.txt").write_text("mine")
    work = tmp_path / "work"
    assert run(KILLED_AT_EVERY_STEP, folder if over_a_model else "none", work).wait() == 0
    outcomes = []
    for target in (attempt / "model" for attempt in work.iterdir()):
        if over_a_model or target.exists():
            found = cg.load(target)
            expected = new if len(found.added) == 4 else old
            assert_array_equal(found.weights, expected.weights)
            assert not over_a_model or (target / "notes.txt").read_text() == "mine"
            outcomes.append("new" if expected is new else "old")
        else:
            outcomes.append("none")
        new.save(target)
    print({outcome: outcomes.count(outcome) for outcome in set(outcomes)})
    assert set(outcomes) == {"new", "old" if over_a_model else "none"}


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a file size limit")
@pytest.mark.parametrize("room", [0, 100, 3000, 6000])
def test_a_full_disk_changes_nothing(tmp_path, folder, room):
    before = contents(tmp_path)
    script = """
import resource
model = World().extended()
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
for target in sys.argv[2:]:
    try:
        model.save(target)
    except cg.SaveError:
        print("refused")
"""
    assert run(script, room, folder, tmp_path / "fresh").communicate()[0].split() == ["refused"] * 2
    assert contents(tmp_path) == before
    assert not (tmp_path / "fresh").exists()


def test_two_writers_and_a_reader_never_meet_half_a_model(tmp_path, old, new):
    script = """
model = World().extended().remove(sys.argv[2:])
for _ in range(40):
    model.save(sys.argv[1])
"""
    target = tmp_path / "model"
    writers = [run(script, target), run(script, target, "new 3")]
    while any(writer.poll() is None for writer in writers):
        if target.exists():
            found = cg.load(target)
            assert_array_equal(found.weights, (new if len(found.added) == 4 else old).weights)
    assert [writer.returncode for writer in writers] == [0, 0]


def edit_manifest(folder, **changes):
    path = folder / "classgraft.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda f: (f / "classgraft.json").unlink(),
        lambda f: (f / "classgraft.json").write_text('{"format": 1, "fil'),
        lambda f: (f / "classgraft.json").write_text("[]"),
        lambda f: (f / "classgraft.safetensors").unlink(),
        lambda f: (f / "classgraft.safetensors").write_bytes(b""),
        lambda f: flip_a_bit(f / "classgraft.safetensors"),
        lambda f: edit_manifest(f, known_count=5),
        lambda f: edit_manifest(f, classes=["a"]),
        lambda f: edit_manifest(f, files={"../outside": 1}),
        lambda f: edit_manifest(f, files={"/outside": 1}),
    ],
)
def test_a_damaged_folder_says_so(folder, damage):
    damage(folder)
    with pytest.raises(cg.ModelError, match="damaged"):
        cg.load(folder)


def test_a_later_format_says_so_and_is_not_overwritten(folder, new):
    edit_manifest(folder, format=99)
    with pytest.raises(cg.ModelError, match=r"format 99.*Upgrade"):
        cg.load(folder)
    with pytest.raises(cg.SaveError, match="format 99"):
        new.save(folder)


def test_odd_names_are_kept_and_stay_text(tmp_path):
    names = ["<img src=x>", "=1+1", "../x", 'a, "b" | c', "Crème brûlée", "抹茶"]
    vectors = np.random.default_rng(0).random((len(names), 8))
    World().head().add(dict(zip(names, vectors, strict=True))).save(tmp_path / "model")
    assert cg.load(tmp_path / "model").added == names
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    card = (tmp_path / "model" / "README.md").read_text(encoding="utf-8")
    assert "<img" not in card
    assert "抹茶" in card

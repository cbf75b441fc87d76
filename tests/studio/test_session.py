"""Marks reach the same Classifier as the command line's, and none is lost."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import classgraft as cg
from classgraft.studio import session
from classgraft.studio.changes import Mark, Shift, applied, replayed
from tests.world import World, assert_same_model

pytestmark = pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")


def teach(client):
    client.act("add", name="zebra", description="a horse")
    keys = client.keys()
    for label, right in [("00.png", True), ("01.png", False), ("02.png", True)]:
        client.act("mark", name="zebra", key=keys[label], right=right)
    return client.act("shift", shift=0.5)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_saved_model_is_the_one_that_the_library_makes(serving, image_model, encoder, photos):
    with serving() as client:
        shown = teach(client)["current"]
        client.act("save")
    base = cg.load(image_model, encoder=encoder)
    # A mark carries an input's features, and so no crops.
    expected = (
        base.add({"zebra": "a horse"})
        .refine(base.embed([photos / "00.png", photos / "02.png"]), "zebra")
        .refine(negatives={"zebra": photos / "01.png"})
        .balance(0.5)
    )
    saved = cg.load("tiny-studio")
    assert_same_model(saved, expected, atol=1e-3)
    assert saved.forget(photos / "00.png").explain("zebra").examples == 1
    assert shown["formula"] == saved.explain("zebra").formula
    found = [Path(match.input).name for match in saved.search("zebra", photos)]
    assert [card["label"] for card in shown["listed"]] == found
    assert shown["taken"] == [guess.name for guess in saved.predict(photos)].count("zebra")
    assert sum(loser["lost"] for loser in shown["losers"]) == shown["taken"]


def test_unsaved_marks_come_back_though_files_move_or_go(serving, image_model, photos):
    before = contents(photos), contents(image_model)
    with serving() as client:
        teach(client)
        model = client.model
    assert (contents(photos), contents(image_model)) == before
    assert not Path("tiny-studio").exists()

    (photos / "00.png").rename(photos / "renamed.png")
    (photos / "02.png").unlink()
    with serving() as client:
        assert_same_model(client.model, model)
        listed = client.act("view", focus={"tab": "marked"})["current"]["listed"]
    assert {c["label"]: c["right"] for c in listed} == {"renamed.png": True, "01.png": False}


def test_undo_walks_back_through_every_change_after_a_restart_too(serving, monkeypatch):
    monkeypatch.setattr(session, "QUICK_UNDOS", 1)
    with serving() as client:
        client.act("add", name="zebra")
        key, models = client.keys()["00.png"], []
        for action, fields in [
            ("mark", {"key": key, "right": True}),
            ("describe", {"description": "a tiger horse"}),
            ("shift", {"shift": 2}),
            ("mark", {"key": key, "right": None}),
            ("remove", {}),
        ]:
            models.append(client.model)
            client.act(action, name="zebra", **fields)
        assert (models[2].weights != models[1].weights).any()
        for _ in range(2):
            client.act("undo")
            assert_same_model(client.model, models.pop())
    with serving() as client:
        while models:
            client.act("undo")
            assert_same_model(client.model, models.pop())
        assert client.act("undo")["current"] is None
        assert "Nothing has changed" in client.refusal("undo")


def test_a_drag_of_the_shift_is_one_step(serving):
    with serving() as client:
        teach(client)
        client.act("shift", shift=3, continues=True)
        shown = client.act("undo")["current"]
    assert (shown["balance"]["shift"], shown["examples"]) == (0, 2)


def test_another_day_starts_from_the_saved_model_with_its_later_edits(serving, photos):
    Path("tiny-studio").mkdir()
    with serving() as client:
        teach(client)
        assert Path(client.act("save")["destination"]).name == "tiny-studio-2"
        client.act("mark", name="zebra", key=client.keys()["03.png"], right=True)
    cg.load("tiny-studio-2").add(["pagoda"]).save("tiny-studio-2")
    with serving() as client:
        state = client.act("save", focus={"name": "zebra"})
    assert (state["classes"], state["current"]["examples"]) == (["zebra", "pagoda"], 3)
    with serving(Path("tiny-studio-2")) as client:
        state = client.act("view", focus={"name": "zebra", "tab": "marked"})
    assert (Path(state["destination"]).name, len(state["current"]["listed"])) == (
        "tiny-studio-2",
        4,
    )


def test_marks_made_after_a_save_are_found_from_the_saved_model_too(serving):
    with serving(output=Path("mine")) as client:
        teach(client)
        client.act("save")
        client.act("mark", name="zebra", key=client.keys()["03.png"], right=True)
    with serving(Path("mine")) as client:
        assert client.act("view")["current"]["examples"] == 3


def test_another_folder_s_session_cannot_replace_saved_marks(serving, photos):
    with serving(output=Path("mine")) as client:
        teach(client)
        client.act("save")
    elsewhere = shutil.copytree(photos, photos.with_name("more"))
    with (
        pytest.raises(cg.SaveError, match="Open the studio on that model"),
        serving(folder=elsewhere, output=Path("mine")),
    ):
        pass


def test_save_does_not_overwrite_what_changed_meanwhile(serving, image_model, encoder):
    cg.load(image_model, encoder=encoder).add(["dahlia"]).save("mine")
    with serving(Path("mine")) as client:
        teach(client)
        cg.load("mine").add(["pagoda"]).save("mine")
        assert "has changed" in client.refusal("save")
    with serving(Path("mine")) as client:
        client.act("save")
    assert cg.load("mine").added == ["dahlia", "pagoda", "zebra"]


def test_a_crash_just_after_saving_repeats_nothing(serving, image_model, encoder, tmp_path):
    cg.load(image_model, encoder=encoder).add(["dahlia"]).save("mine")
    with serving(Path("mine")) as client:
        teach(client)
        client.act("remove", name="dahlia")
        [draft] = (tmp_path / "drafts").glob("*.sqlite")
        unsettled = draft.read_bytes()
        client.act("save")
    draft.write_bytes(unsettled)
    with serving(Path("mine")) as client:
        assert_same_model(client.model, cg.load("mine"))


def test_a_mark_that_cannot_be_kept_is_not_shown_as_made(serving, tmp_path):
    with serving() as client:
        client.act("add", name="zebra")
        shutil.rmtree(tmp_path / "drafts")
        key = client.keys()["00.png"]
        assert "holds your marks" in client.refusal("mark", name="zebra", key=key, right=True)
        assert client.act("view")["current"]["examples"] == 0


def test_two_studios_do_not_share_a_draft(serving):
    with serving(), pytest.raises(cg.InputError, match="already open"), serving():
        pass


def test_a_destination_in_use_is_refused_before_any_work(serving, photos):
    with pytest.raises(cg.SaveError, match="not a model"), serving(output=photos):
        pass


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["new 0", "new 1"]), st.sampled_from([True, False, None])
        ).flatmap(lambda mark: st.tuples(st.just(mark), st.integers(0, 3)))
        | st.floats(-3, 3),
        max_size=10,
    )
)
def test_playing_changes_again_in_bulk_gives_the_same_model(steps):
    world = World()
    model = start = world.extended()
    features, _ = world.draw(world.new, 1)
    changes = []
    for step in steps:
        if isinstance(step, float):
            changes.append(Shift(step))
        else:
            (name, right), row = step
            changes.append(Mark(name, right, f"{row:032x}", "", features[row].tobytes()))
        model = applied(model, changes[-1])
    assert_same_model(replayed(start, changes), model)


def test_a_draft_of_the_first_release_is_taken_up(serving, image_model, photos, tmp_path):
    identity = json.dumps([str(image_model.resolve()), str(photos.resolve())])
    (tmp_path / "drafts").mkdir()
    path = tmp_path / "drafts" / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            """
            CREATE TABLE changes (number INTEGER PRIMARY KEY, kind, fields, features);
            CREATE TABLE saved (path BLOB);
            INSERT INTO changes VALUES (0, 'Add', '{"name": "zebra", "description": null}', NULL);
            INSERT INTO changes VALUES (1, 'Shift', '{"shift": 1.5}', NULL);
            """
        )
    with serving() as client:
        assert (client.model.added, client.model.shift) == (["zebra"], 1.5)

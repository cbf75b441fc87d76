"""The server answers its own page, about its own folder, and nothing else."""

import io
import mimetypes
import os
import sys

import pytest
from click.testing import CliRunner
from PIL import Image

import classgraft as cg
from classgraft.cli import main
from classgraft.studio import server
from tests import models

pytestmark = pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")


def test_it_listens_on_loopback_and_refuses_other_hosts_and_origins(serving):
    with serving() as client:
        host, port = client.listener.getsockname()
        assert host == "127.0.0.1"
        for headers in [
            {"Host": f"site.example:{port}"},
            {"Host": f"127.0.0.1.site.example:{port}"},
            {"Host": "127.0.0.1:1"},
            {"Origin": "http://site.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
        ]:
            assert client.get("/", headers=headers).status_code == 403
            assert client.post("api/add", json={"name": "a"}, headers=headers).status_code == 403
        as_form = {"Content-Type": "text/plain"}
        assert client.post("api/add", content='{"name": "a"}', headers=as_form).status_code == 415
        assert client.act("view")["classes"] == []
        page = client.get("/", headers={"Origin": f"http://{host}:{port}"})
        assert "classgraft studio" in page.text
        assert "default-src 'self'" in page.headers["Content-Security-Policy"]


def test_no_file_outside_the_folder_is_served(serving, photos, tmp_path):
    outside = tmp_path / "photos-private"
    outside.mkdir()
    models.images(1, seed=9)[0].save(outside / "secret.png")
    (photos / "link.png").symlink_to(outside / "secret.png")
    (photos / "linked").symlink_to(outside)
    with pytest.warns(cg.ClassgraftWarning, match="lead outside"), serving() as client:
        client.act("add", name="zebra")
        keys = client.keys()
        assert sorted(keys) == [f"{number:02}.png" for number in range(12)]
        for path in [
            "pictures/..%2Fphotos-private%2Fsecret.png",
            f"pictures/{outside}/secret.png",
            "..%2Fserver.py",
            "photos/00.png",
        ]:
            assert client.get(path).status_code == 404

        picture = Image.open(io.BytesIO(client.get(f"pictures/{keys['00.png']}").content))
        assert picture.size == Image.open(photos / "00.png").size
        (photos / "00.png").unlink()
        (photos / "00.png").symlink_to(outside / "secret.png")
        assert client.get(f"pictures/{keys['00.png']}").status_code == 404


def test_a_linked_text_is_not_shown(serving, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("close my account")
    (tmp_path / "secret.txt").write_text("my card is lost")
    (tmp_path / "notes" / "b.txt").symlink_to(tmp_path / "secret.txt")
    with serving(models.bert_folder(tmp_path / "bert"), tmp_path / "notes") as client:
        [card] = client.act("add", name="close account")["current"]["listed"]
    assert (card["label"], card["text"]) == ("a.txt", "close my account")


def test_texts_that_the_model_cannot_tell_apart_are_asked_about_once(serving, tmp_path):
    (tmp_path / "texts.csv").write_text("text\nclose my account\nCLOSE MY ACCOUNT\ntop up\n")
    with serving(models.bert_folder(tmp_path / "bert"), tmp_path / "texts.csv") as client:
        offered = client.act("add", name="close account")["current"]["offered"]
        key = next(card["key"] for card in offered if card["text"] == "close my account")
        shown = client.act("mark", name="close account", key=key, right=True)["current"]
    assert [card["text"] for card in shown["offered"]] == ["top up"]


def test_broken_files_are_listed_and_the_rest_is_ranked(serving, photos):
    (photos / "empty.jpg").touch()
    if sys.platform == "linux":
        (photos / "00.png").rename(photos / os.fsdecode(b"caf\xe9.png"))
    with serving() as client:
        state = client.act("add", name="zebra")
        [failure] = client.get("api/failures").json()
    assert state["current"]["listed_total"] == 12
    assert (state["progress"]["failed"], "empty.jpg" in failure) == (1, True)


def test_a_failure_in_the_background_is_told(serving):
    def failing(chunks):
        raise MemoryError
        yield

    with serving(pace=failing) as client:
        client.studio.collection.stop()
        state = client.act("add", name="zebra")
    assert (state["progress"]["error"], state["current"]["listed"]) == ("MemoryError", [])


def test_mistakes_get_a_message_and_change_nothing(serving):
    with serving() as client:
        client.act("add", name="zebra.csv")
        key = client.keys()["00.png"]
        for words, action, fields in [
            ("already a class", "add", {"name": "Horse"}),
            ("Type a name", "add", {"name": "  "}),
            ("limit", "add", {"name": "a" * 5000}),
            ("own classes", "mark", {"name": "horse", "key": key, "right": True}),
            ("has not been read", "mark", {"name": "zebra.csv", "key": "00", "right": True}),
            ("cannot be used", "mark", {"name": "zebra.csv", "key": key, "right": "yes"}),
            ("must lie within", "shift", {"shift": 1e300}),
            ("cannot be used", "view", {"focus": {"limit": "all"}}),
            ("no action", "fly", {}),
        ]:
            assert words in client.refusal(action, **fields)
        assert client.act("view")["unsaved"] == 1


def test_the_command_names_what_is_wrong(image_model, photos, tmp_path):
    def error(*arguments):
        result = CliRunner().invoke(main, ["studio", *map(str, arguments)])
        assert result.exit_code == 1
        return result.stderr

    (tmp_path / "bare").mkdir()
    assert "no folder" in error(image_model, "missing")
    assert "no images" in error(image_model, "bare", "--port", 0)
    with server.listen(0) as taken:
        assert "in use" in error(image_model, photos, "--port", taken.getsockname()[1])


def test_the_pages_files_keep_their_types_whatever_the_system_says(serving, monkeypatch):
    mimetypes.init()
    for suffix in (".js", ".css"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    with serving() as client:
        assert client.get("studio.js").headers["Content-Type"].startswith("text/javascript")
        assert client.get("studio.css").headers["Content-Type"].startswith("text/css")

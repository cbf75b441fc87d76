"""Hub ids, against a stand-in for the hub on loopback. Each script is a fresh process."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import transformers

from tests import models

OLD, NEW = "1" * 40, "2" * 40
ROUTE = re.compile(r"(?:/api/models)?/(\w+/\w+)/(resolve|revision|tree)/(\w+)/?(.*)")


class Pages(BaseHTTPRequestHandler):
    """Serves `root/OWNER/NAME/COMMIT`. The main branch is the last commit."""

    def do_GET(self):
        if not (route := ROUTE.fullmatch(unquote(urlsplit(self.path).path))):
            return self.reply(404)
        repository, kind, commit, name = route.groups()
        if repository == "owner/gated":
            return self.reply(403, error="GatedRepo")
        commits = sorted(path.name for path in (self.server.root / repository).iterdir())
        commit = commits[-1] if commit == "main" else commit
        if commit not in commits:
            return self.reply(404, error="RevisionNotFound")
        folder = self.server.root / repository / commit
        files = {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*.*")}
        if kind == "resolve":
            if name not in files:
                return self.reply(404, commit=commit, error="EntryNotFound")
            return self.reply(200, files[name], commit)
        listing = [
            {"type": "file", "path": path, "rfilename": path, "size": len(data), "oid": oid(data)}
            for path, data in files.items()
        ]
        about = {"id": repository, "sha": commit, "siblings": listing}
        return self.reply(200, json.dumps(listing if kind == "tree" else about).encode())

    do_HEAD = do_GET

    def reply(self, status, body=b"", commit="", error=""):
        self.send_response(status)
        headers = {"ETag": oid(body), "X-Repo-Commit": commit, "X-Error-Code": error}
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def oid(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def run(tmp_path):
    """Runs a script whose hub serves `tmp_path`, and returns all that it printed."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Pages)
    server.root = tmp_path
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {key: value for key, value in os.environ.items() if not key.startswith("HF_")} | {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "NO_PROXY": "127.0.0.1",
    }

    def run(script, offline=False):
        done = subprocess.run(
            [sys.executable, "-c", f"from classgraft.backends.hub import locate\n{script}"],
            env=settings | {"HF_HUB_OFFLINE": str(int(offline))},
            capture_output=True,
            text=True,
        )
        return done.stdout + done.stderr

    yield run
    server.shutdown()


def publish(folder, *names):
    for name in ("config.json", "model.safetensors", *names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps({"commit": folder.name, "name": name}))


def test_what_transformers_loads_offline_opens_offline(run, tmp_path):
    folder = models.bert_folder(tmp_path / "owner" / "intents" / OLD)
    for name in ("trainer_state.json", "eval_results.txt"):
        (folder / name).write_text("{}")
    # A download of some of the files leaves the list of all of them in the cache.
    run(
        "from huggingface_hub import snapshot_download\n"
        "snapshot_download('owner/intents', allow_patterns=['config.json', 'model*', 'tok*'])"
    )
    script = "import classgraft as cg; print(cg.load('owner/intents').scores(['top up']).shape)"
    assert run(script, offline=True).endswith("(1, 4)\n")


def test_an_encoder_cached_without_its_pooling_is_refused_offline(run, tmp_path):
    publish(tmp_path / "owner" / "encoder" / OLD, "modules.json", "1_Pooling/config.json")
    run(
        "from huggingface_hub import snapshot_download\n"
        "snapshot_download('owner/encoder', allow_patterns=['config.json', 'model.*'])"
    )
    assert "Cannot download" in run("locate('owner/encoder').folder", offline=True)


def test_every_tokenizers_vocabulary_is_fetched(run, tmp_path):
    names = {
        name
        for path in Path(transformers.__file__).parent.glob("models/*/tokenization_*.py")
        for table in re.findall(r"VOCAB_FILES_NAMES = \{.*?\}", path.read_text("utf-8"), re.S)
        for name in re.findall(r'"([\w.-]+\.\w+)"', table)
    }
    assert "bpe.codes" in names
    publish(tmp_path / "owner" / "tweets" / OLD, *names, "checkpoint-5/config.json", "tf_model.h5")
    found = run("print(*(path.name for path in locate('owner/tweets').folder.iterdir()))")
    assert set(found.split()) == {*names, "config.json", "model.safetensors"}


def test_a_gated_model_is_not_called_missing(run):
    assert "is a gated model. Accept its terms" in run("locate('owner/gated')")


def test_a_pinned_id_outlasts_an_update(run, tmp_path):
    script = "s = locate('owner/model{}'); print(s.pinned, (s.folder / 'config.json').read_text())"
    publish(tmp_path / "owner" / "model" / OLD)
    first = run(script.format(""))
    assert first.startswith(f"owner/model@{OLD} ")
    publish(tmp_path / "owner" / "model" / NEW)
    assert run(script.format("")) == first.replace(OLD, NEW)
    assert run(script.format(f"@{OLD}")) == run(script.format(f"@{OLD}"), offline=True) == first
    assert "has no revision 'v9'" in run(script.format("@v9"))

"""describe against a real language model on loopback, and against a small server that fails."""

import csv
import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import openpyxl
import pytest
from click.testing import CliRunner

from classgraft.cli import main
from classgraft.readers.classes import read_knowledge

KEY = "sk-made-up-for-this-test"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TABLE = "name,description,owner,legs\nRed_Panda,,zoo,4\nzebra,my own words,,4.0\nheron,,=A1,2\n"


def completion(text):
    return 200, {"choices": [{"message": {"role": "assistant", "content": text}}]}


class Scripted(BaseHTTPRequestHandler):
    """Gives the server's `replies` in turn, and the last one from then on."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(request["messages"][0]["content"])
        self.server.key = self.headers["Authorization"]
        reply = self.server.replies[min(len(self.server.asked), len(self.server.replies)) - 1]
        if reply == "hang":
            self.server.hanging.set()
            self.server.finished.wait()
            return
        status, body = reply
        self.send_response(status)
        self.send_header(
            "Content-Type", "text/html" if isinstance(body, str) else "application/json"
        )
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy', '')}")
    Path("t.csv").write_text(TABLE)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.asked, server.replies = [], [completion("first"), completion("second")]
        server.hanging, server.finished = threading.Event(), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.finished.set()
        server.shutdown()


def arguments(url, *more, source="t.csv", output="out.csv", model="tiny"):
    return ["describe", source, "--endpoint", url, "--model", model, "-o", output, *more]


def describe(*args, **settings):
    result = CliRunner().invoke(main, arguments(*args, **settings), catch_exceptions=False)
    assert KEY not in result.output
    assert not any(KEY.encode() in path.read_bytes() for path in Path().iterdir())
    return result


def descriptions(path="out.csv"):
    return [fact.description for fact in read_knowledge(path)]


def test_only_empty_descriptions_are_filled_and_they_are_marked(server):
    result = describe(server.url, "--json", "--prompt", "What is {name}?")
    assert json.loads(result.stdout)["written"] == {"Red_Panda": "first", "heron": "second"}
    assert (server.asked, server.key) == (["What is red panda?", "What is heron?"], f"Bearer {KEY}")
    assert list(csv.reader(Path("out.csv").read_text().splitlines())) == [
        ["name", "description", "owner", "legs", "description_source"],
        ["Red_Panda", "first", "zoo", "4", "model-written (tiny)"],
        ["zebra", "my own words", "", "4.0", ""],
        ["heron", "second", "'=A1", "2", "model-written (tiny)"],
    ]
    assert Path("t.csv").read_text() == TABLE


def test_a_plain_list_and_semicolons(server):
    Path("names.txt").write_text("okapi\n")
    Path("t.csv").write_text("name;mass\nokapi;1,250\nheron;0,5\n")
    assert describe(server.url, source="names.txt").exit_code == 0
    assert descriptions() == ["first"]
    assert describe(server.url, output="t.csv").exit_code == 0
    assert "okapi;1,250;second;" in Path("t.csv").read_text()


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (
            (429, {"error": {"message": "Slow down"}}),
            "rate-limited or out of quota (HTTP 429: Slow",
        ),
        ((401, {"error": {"message": f"Bad key {KEY}"}}), "refused the key"),
        ((500, {"error": {"message": f"Crashed on {KEY}"}}), "HTTP 500: Crashed on [key]"),
        ((404, {"detail": "Not Found"}), "no model 'tiny'"),
        ((200, "<html>"), "did not answer with a chat completion"),
        ((200, {"choices": []}), "returned nothing for 'heron'"),
        (completion(None), "returned nothing for 'heron'"),
        (completion("<think>Hm"), "returned nothing for 'heron'"),
        ("hang", "no answer in 1 seconds"),
    ],
)
def test_a_failure_is_named_and_the_rows_so_far_are_kept(server, reply, message):
    server.replies = [completion("<think>Hm</think> first\n"), reply]
    result = describe(server.url, *(["--timeout", "1"] if reply == "hang" else []))
    assert result.exit_code == 1
    assert message in result.stderr and "has 2 of 3 descriptions" in result.stderr
    assert descriptions() == ["first", "my own words", None]


def test_an_endpoint_that_is_down():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = describe(f"http://127.0.0.1:{deaf.getsockname()[1]}/v1")
    assert result.exit_code == 1 and "cannot be reached" in result.stderr
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.json", "t.csv"])
def test_a_second_run_asks_only_for_the_rest(server, output):
    server.replies = [completion("first"), (400, {}), completion("second")]
    assert [describe(server.url, output=output).exit_code for _ in range(3)] == [1, 0, 0]
    assert descriptions(output) == ["first", "my own words", "second"]
    assert len(server.asked) == 3


def test_a_killed_run_resumes(server):
    server.replies = [completion("first"), "hang", completion("second")]
    command = [sys.executable, "-c", "from classgraft.cli import main; main()"]
    with subprocess.Popen(command + arguments(server.url)) as process:
        server.hanging.wait(120)
        process.kill()
    assert describe(server.url).exit_code == 0
    assert descriptions() == ["first", "my own words", "second"]


def test_the_users_text_wins_wherever_they_wrote_it(server):
    describe(server.url)
    Path("out.csv").write_text(Path("out.csv").read_text().replace("first", "mended"))
    Path("t.csv").write_text(TABLE.replace("heron,", "heron,mine"))
    assert describe(server.url).exit_code == 0
    assert descriptions() == ["mended", "my own words", "mine"]
    assert Path("out.csv").read_text().count("model-written") == 1


@pytest.mark.parametrize(
    "existing",
    [
        "name\nokapi\n",
        "name,notes\nzebra,keep this\n",
        "name,description\nzebra,other words of mine\n",
        "My title\n\nname,description\nzebra,\n",
        "year,sales\n2020,5\n",
    ],
)
def test_an_output_that_holds_something_else_is_left_alone(server, existing):
    Path("out.csv").write_text(existing)
    assert "Give -o another name" in describe(server.url).stderr
    assert Path("out.csv").read_text() == existing and not server.asked


def test_a_workbook_with_more_than_values_is_not_written_over(server):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "okapi"
    workbook.create_sheet()
    workbook.save("t.xlsx")
    assert "would lose" in describe(server.url, source="t.xlsx", output="t.xlsx").stderr


def test_bad_settings_are_refused_before_any_request(server):
    for url, more, message in (
        (server.url.removeprefix("http://"), [], "must be a URL"),
        (f"{server.url}?key={KEY}", [], "no password or query"),
        (server.url, ["--prompt", "Describe it"], "{name}"),
        (server.url, ["--key-variable", KEY], "not set"),
        (server.url, ["-o", "out.doc"], "Cannot write"),
    ):
        assert message in describe(url, *more).stderr
    assert not server.asked


@pytest.fixture
def language_model(tmp_path_factory):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", MODEL, "--device", "cpu"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--dtype", "float32"]
    log = tmp_path_factory.mktemp("serve") / "log"
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            deadline = time.monotonic() + 600
            while "running on" not in log.read_text():
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def test_a_real_language_model(language_model):
    Path("t.csv").write_text("name,description\nzebra,\nheron,my own words\n")
    result = describe(language_model, "--timeout", "600", model=MODEL)
    assert result.exit_code == 0, result.output
    written, own = descriptions()
    assert len(written.split()) >= 3 and own == "my own words"
    assert f"model-written ({MODEL})" in Path("out.csv").read_text()

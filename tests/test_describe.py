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

import classgraft as cg
from classgraft.cli import main
from classgraft.readers.classes import read_knowledge
from classgraft.readers.examples import read_examples
from classgraft.readers.tables import read_table

KEY = "sk-made-up-for-this-test"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TABLE = "name,description,owner,legs\nRed_Panda,,zoo,4\nzebra,my own words,,4.0\nheron,,=A1,2\n"


def completion(text, finish="stop", **more):
    message = {"role": "assistant", "content": text, **more}
    return 200, {"choices": [{"message": message, "finish_reason": finish}]}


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


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (completion("A bird.\nIt has long, th", "length"), "was cut off at its length limit"),
        (completion("<think>Hm", "length"), "was cut off at its length limit"),
        (completion("A bird that", "content_filter"), "was filtered"),
        ((400, {"error": {"code": "content_filter", "message": "No."}}), "was filtered"),
        ((403, {"error": {"message": "Your input was flagged."}}), "was filtered"),
        (completion(None, refusal=f"Not for {KEY}."), "refused ('Not for [key].')"),
        (completion([{"type": "refusal", "refusal": "No."}]), "refused ('No.')"),
    ],
)
def test_classes_with_no_whole_answer_are_named_and_do_not_stop_the_rest(server, reply, cause):
    Path("t.csv").write_text("name\nheron\ncrane\nstork\nzebra\n")
    server.replies = [reply] * 3 + [completion("striped")]
    result = describe(server.url)
    assert result.exit_code == 1 and f"{cause} for 'heron', 'crane', 'stork'" in result.stderr
    assert descriptions() == [None, None, None, "striped"]


def test_content_given_as_parts(server):
    parts = [{"type": "text", "text": text} for text in ("A bi", "rd.\nTall.")]
    server.replies = [completion([{"type": "thinking", "thinking": "Hm"}, *parts])]
    assert describe(server.url).exit_code == 0
    assert descriptions() == ["A bird. Tall.", "my own words", "A bird. Tall."]


def examples(path="out.csv"):
    items, labels = read_examples(Path(path), None, "text")
    return [(item.value, label) for item, label in zip(items, labels, strict=True)]


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.json", "out.jsonl"])
def test_example_texts_are_whole_distinct_and_marked(server, output):
    Path("t.csv").write_text("name,description,owner\ncard_lost,it is {count},Jo\ntop up,,Al\n")
    server.replies = [
        completion('Sure, here:\n\n1. "I lost it"\n2) i lost it!\n3. Where is my c', "length"),
        completion("- **=gone, for good**\n- One too many\nHope this helps!"),
        completion("Messages:\nI lost it\nAdd 5.50\n2 more, please"),
    ]
    prompt = ["--prompt", "{count} on {name}: {description}"]
    result = describe(server.url, "--examples", "2", "--json", *prompt, output=output)
    written = {
        "card_lost": ["I lost it", "=gone, for good"],
        "top up": ["Add 5.50", "2 more, please"],
    }
    assert json.loads(result.stdout)["written"] == written
    assert examples(output) == [(text, name) for name in written for text in written[name]]
    assert read_table(Path(output), ["text"]).cells(2) == ["model-written (tiny)"] * 4
    assert server.asked == [f"{n} on card lost: it is {{count}}" for n in (2, 1)] + [
        "2 on top up: "
    ]


def test_examples_resume_and_keep_the_users_edits(server):
    server.replies = [completion("1. a\n2. b"), completion("1. a"), completion("1. c\n2. d")]
    result = describe(server.url, "--examples", "2")
    assert result.exit_code == 1 and "too few different texts for 'zebra'" in result.stderr
    with Path("out.csv").open("a") as file:
        file.write("mine,zebra\n")
    server.replies = [completion("e")]
    assert describe(server.url, "--examples", "2").exit_code == 0
    assert [text for text, _ in examples()] == ["a", "b", "c", "d", "mine", "e"]
    assert not any("mine" in prompt or "zoo" in prompt for prompt in server.asked)


@pytest.mark.parametrize("output", ["t.csv", "out.csv"])
def test_examples_are_not_written_over_another_table(server, output):
    Path("out.csv").write_text("text,class,notes\nhello,zebra,mine\n")
    assert "Give -o another name" in describe(server.url, "--examples", "1", output=output).stderr
    assert not server.asked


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


def test_edits_in_the_output_are_kept_and_none_in_the_table_is_ignored(server):
    describe(server.url)
    Path("out.csv").write_text(Path("out.csv").read_text().replace("first", "mended"))
    assert describe(server.url).exit_code == 0
    Path("t.csv").write_text(TABLE.replace("heron,", "heron,mine"))
    assert "giving it as the table" in describe(server.url).stderr
    assert descriptions() == ["mended", "my own words", "second"]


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


@pytest.fixture(scope="module")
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


def test_a_real_language_model_writes_examples_that_refine_takes(language_model):
    Path("t.csv").write_text("name\nexchange rate\n")
    result = describe(language_model, "--timeout", "600", "--examples", "2", model=MODEL)
    assert result.exit_code == 0, result.output
    texts = ["My card has not come", "Where is my card?", "How do I top up?", "Can I add money?"]
    labels = ["card arrival"] * 2 + ["top up"] * 2
    model = cg.fit(texts, labels, backbone="sentence-transformers/all-MiniLM-L6-v2")
    model = model.add("exchange rate")
    assert model.refine(Path("out.csv")).explain("exchange rate").examples == 2
    model.save("m")
    assert CliRunner().invoke(main, ["refine", "m", "out.csv", "-o", "m"]).exit_code == 0
    assert cg.load("m").predict(["What is the euro's exchange rate?"])[0].name == "exchange rate"

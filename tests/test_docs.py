"""Runs every example in the README and docs/, a page at a time, in a folder of its own.

What a page shows as printed is checked too: the lines under a `$` command in a `console` block,
and an `output` block straight after a `python` block. There, `...` stands for any text.
"""

import io
import os
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import classgraft as cg
from classgraft.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A decimal or a percentage. Other whole numbers are counts, and must match exactly.
MEASURE = r"-?\d+(?:\.\d+%?|%)"
COLOURS = {"pagoda": (200, 40, 40), "dahlia": (40, 200, 40), "stupa": (40, 40, 200)}

# Three texts each: two to learn from and one to test on. The last intent is the new one.
INTENTS = {
    "card arrival": [
        "My card has not come",
        "When is my card delivered?",
        "Is my card on its way?",
    ],
    "exchange rate": ["What is the euro rate?", "How are rates set?", "Which exchange rate is it?"],
    "top up": ["How do I top up?", "Can I add money?", "I want to top up my account"],
    "pin blocked": ["My PIN is blocked", "I got my PIN wrong too often", "Unblock my PIN"],
}


def examples(text):
    """Yield the kind, the code and the output shown of each Python block and shell command."""
    blocks = r"^```(python|console)\n(.*?)^```$(?:\s*^```output\n(.*?)^```$)?"
    for kind, block, output in re.findall(blocks, text, re.M | re.S):
        if kind == "python":
            yield kind, block, output
            continue
        for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
            # .ci/run does the installing, and this is the test suite.
            command = re.sub(r"^pip install [^&]*(&& |$)", "", command)
            if command and command != "pytest":
                yield kind, command, shown + output


def tokens(text):
    return re.findall(rf"{MEASURE}|\w+|\S", text)


def agree(shown, printed):
    """Processors round differently, so a measure may be off by two in its last digit shown."""
    if not (re.fullmatch(MEASURE, shown) and re.fullmatch(MEASURE, printed)):
        return shown == printed
    first, second = (Decimal(each.rstrip("%")) for each in (shown, printed))
    return abs(first - second) <= Decimal(2).scaleb(first.as_tuple().exponent)


def shows(shown, printed):
    """Whether `shown` is all of `printed`, but for spacing, rounding and what `...` leaves out."""
    printed, starts = tokens(printed), [0]
    for part in map(tokens, shown.split("...")):
        fitting = (at for at in starts if all(map(agree, part, printed[at:])))
        ends = [at + len(part) for at in fitting if at + len(part) <= len(printed)]
        starts = range(ends[0], len(printed) + 1) if ends else []
    return len(printed) in ends


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("docs"), np.random.default_rng(0)

    def picture(path, colour):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.normal(colour, 40, (6, 8, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).resize((320, 240), Image.BICUBIC).save(path)

    picture(folder / "photo.jpg", COLOURS["pagoda"])
    for name, colour in COLOURS.items():
        for number in (1, 2):
            picture(folder / "photos" / f"{name}-{number}.jpg", colour)
            picture(folder / "test" / name / f"{number}.jpg", colour)
            if name != "stupa":
                picture(folder / "examples" / name / f"{number}.jpg", colour)
    rows = [f"{text},{name}\n" for name, texts in INTENTS.items() for text in texts]
    learned = [row for number, row in enumerate(rows) if number % 3 < 2]
    for name, part in {"known": learned[:-2], "examples": learned[-2:], "test": rows[2::3]}.items():
        (folder / f"{name}.csv").write_text("text,class\n" + "".join(part))
    (folder / "validation.csv").write_text("text,class\n" + "".join(rows[:-3]))
    (folder / "new.txt").write_text("pin blocked\n")
    return folder


@pytest.fixture(scope="module")
def my_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "my-model"
    cg.load("timm/resnet50.a1_in1k").add(["pagoda", "dahlia"]).save(folder)
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_print_what_is_shown(page, workspace, tmp_path, monkeypatch, request):
    text = page.read_text(encoding="utf-8")
    steps = list(examples(text))
    assert text.count("```output") <= sum(bool(shown) for *_, shown in steps), "a stray output"
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "page"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    if any("my-model" in code for _, code, _ in steps):
        shutil.copytree(request.getfixturevalue("my_model"), "my-model")
    names, stale = {"__name__": "__main__"}, []
    for kind, code, shown in steps:
        printed = run_python(code, page, names) if kind == "python" else run_command(code)
        if shown.strip() and not shows(shown, printed):
            stale.append(f"{code}\n-- The page shows:\n{shown}\n-- It prints:\n{printed}")
    shutil.rmtree(tmp_path / "page")
    if stale:
        pytest.fail("\n".join(stale), pytrace=False)


def run_python(code, page, names):
    with redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, page.name, "exec"), names)
    return printed.getvalue()


def run_command(command):
    """Return both streams, in the order that a terminal would show them."""
    done = subprocess.run(
        command,
        shell=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
        check=False,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}"
    return done.stdout


@pytest.mark.parametrize(
    ("shown", "is_current"),
    [
        ("zebra = 0.62 horse - 0.29 trout. It carries 50%. Saved 12 classes.", True),
        ("zebra = 0.64 horse - 0.28 trout.\nIt carries 49%. Saved 12 classes.", True),
        ("zebra = 0.62 horse ... Saved 12 classes.", True),
        ("... 0.29 trout ...", True),
        ("zebra = 0.65 horse ...", False),
        ("zebra = 0.62 horse + 0.29 trout ...", False),
        ("zebra = 0.62 mule ...", False),
        ("... 55% ...", False),
        ("... Saved 13 classes.", False),
        ("... trout ... horse ...", False),
        ("zebra = 0.62 horse", False),
        ("Saved 12 classes.", False),
        ("... Saved 12 classes. Done.", False),
    ],
)
def test_stale_output_is_noticed(shown, is_current):
    printed = "zebra = 0.62 horse - 0.29 trout. It carries 50%.\nSaved 12 classes.\n"
    assert shows(shown, printed) == is_current


def test_output_belongs_to_the_code_before_it():
    page = "```console\n$ a \\\n  b\n1\n\n2\n$ c\n```\n\n```python\nd\n```\n\n```output\n3\n```\n"
    assert [(code, shown) for _, code, shown in examples(page)] == [
        ("a \\\n  b", "1\n\n2\n"),
        ("c", ""),
        ("d\n", "3\n"),
    ]


def anchors(page):
    """The anchors that GitHub makes of the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_references_are_complete():
    commands = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    for name, command in main.commands.items():
        assert f"classgraft {name}" in commands
        for option in command.params:
            flags = [flag for flag in option.opts if flag.startswith("-")]
            assert not flags or any(flag in commands for flag in flags), (name, flags)
    python = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    members = [name for name in dir(cg.Classifier) if not name.startswith("_")]
    assert [name for name in members + cg.__all__ if not re.search(rf"\b{name}\b", python)] == []

"""Runs every example in the README and docs/, a page at a time, in a folder of its own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import classgraft as cg
from classgraft.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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


def examples(page):
    """Yield Python blocks and shell commands in order."""
    text = page.read_text(encoding="utf-8")
    for kind, block in re.findall(r"^```(python|console)\n(.*?)^```", text, re.M | re.S):
        if kind == "python":
            yield kind, block
            continue
        for command in re.findall(r"^\$ ((?:.*\\\n)*.*)", block, re.M):
            # .ci/run does the installing, and this is the test suite.
            command = re.sub(r"^pip install [^&]*(&& |$)", "", command)
            if command and command != "pytest":
                yield kind, command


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
    (folder / "new.txt").write_text("pin blocked\n")
    cg.load("timm/resnet50.a1_in1k").add(["pagoda", "dahlia"]).save(folder / "my-model")
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_examples_run(page, workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "page"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"__name__": "__main__"}
    for kind, code in examples(page):
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            done = subprocess.run(code, shell=True, capture_output=True, text=True, check=False)
            assert done.returncode == 0, f"{code}\n{done.stderr}"
    shutil.rmtree(tmp_path / "page")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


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

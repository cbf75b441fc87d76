"""The page, in Chromium."""

import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

import numpy as np
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

import classgraft as cg
from tests import models
from tests.browser import fits_a_phone, open_page

pytestmark = pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")
expect.set_options(timeout=120_000)
MARKUP = "<img src=x onerror=alert(1)>"


def draw_patterns(folder):
    random = np.random.default_rng(0)
    folder.mkdir()
    for kind in ("stripes", "dots", "checks"):
        for number in range(6):
            dark, light = (tuple(random.integers(low, low + 90, 3)) for low in (0, 160))
            image, step = Image.new("RGB", (224, 224), light), int(random.integers(24, 44))
            pen, half = ImageDraw.Draw(image), step // 2
            for x in range(0, 224, step):
                for y in range(0, 224, step):
                    if kind == "dots":
                        pen.ellipse((x, y, x + half, y + half), dark)
                    elif kind == "stripes":
                        pen.rectangle((x, y, x + half, y + step), dark)
                    elif (x + y) // step % 2:
                        pen.rectangle((x, y, x + step, y + step), dark)
            image.save(folder / f"{kind}-{number}.png")
    return folder


@contextmanager
def command(folder, port=0):
    """Run the studio on a pretrained model, and end it as a crash would."""
    arguments = ["timm/resnet18.a1_in1k", folder, "--port", str(port), "-o", "taught", "--json"]
    program = [sys.executable, "-m", "classgraft", "studio", *arguments]
    with subprocess.Popen(program, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


def settle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def add(page, name):
    page.get_by_placeholder("Name", exact=True).fill(name)
    page.keyboard.press("Enter")
    expect(page.locator("#classes [aria-current=true]")).to_have_text(name)
    settle(page)


def ranking(page):
    return [image.get_attribute("alt") for image in page.locator("#grid img").all()]


def test_the_whole_loop_on_a_pretrained_model(tmp_path):
    folder = draw_patterns(tmp_path / "patterns")
    with open_page("http://127.0.0.1:") as page:
        tally, cards = page.locator("#tally"), page.locator("#grid li")
        with command(folder) as address:
            # 1. Name a class, and see how it is made and what it matches.
            page.goto(address)
            add(page, "polka dots")
            expect(cards).to_have_count(18)
            expect(page.locator("#formula div")).to_have_count(6)
            assert 0 < float(page.inner_text("#reliability")) <= 1
            by_words = page.locator(".chance").all_inner_texts()

            # 2. Mark by keyboard, and by mouse.
            asked = []
            for _ in range(6):
                asked.append(page.get_attribute("#subject img", "alt"))
                press(page, "y" if asked[-1].startswith("dots") else "n")
            assert len(set(asked)) == 6
            for kind, button in (("dots", "Right"), ("checks", "Wrong")):
                unmarked = page.locator(f"#grid li[class='']:has(img[alt^={kind}])")
                if unmarked.count():
                    asked.append(unmarked.first.locator("img").get_attribute("alt"))
                    unmarked.first.get_by_label(button).click()
                    settle(page)
            right = sum(name.startswith("dots") for name in asked)
            marks = f"{right} ✓ {len(asked) - right} ✕"
            expect(tally).to_have_text(marks)
            assert page.locator(".chance").all_inner_texts() != by_words
            assert sum(name.startswith("dots") for name in ranking(page)[:6]) >= 5
            assert page.locator("#subject img").evaluate("i => i.decode().then(() => i.width)")

            # 3. See what it took, and set the shift.
            taken = []
            for end in ("Home", "End"):
                page.locator("#balance").focus()
                press(page, end)
                taken.append(int(page.inner_text("#taken-count")))
            assert taken[0] < taken[1]
            loser = page.locator("#losers button").first
            lost = int(loser.locator(".muted").inner_text().split()[0])
            loser.click()
            expect(cards).to_have_count(lost)

            # 4. Undo, reload, crash, save, and come back.
            press(page, "u", "u")
            expect(page.locator("#shift")).to_have_text("+0.0")
            page.reload()
            expect(tally).to_have_text(marks)
            before = ranking(page)
        expect(page.get_by_role("alert")).to_contain_text("not running")
        assert not (tmp_path / "taught").exists()

        with command(folder, address.split(":")[-1].strip("/")):
            expect(page.get_by_role("alert")).to_be_hidden()
            expect(page.locator("#status-text")).to_have_text("18 images in patterns")
            page.reload()
            expect(tally).to_have_text(marks)
            assert ranking(page) == before
            page.get_by_role("button", name="Save").click()
            expect(page.get_by_role("status")).to_contain_text("Saved to")

    saved = cg.load(tmp_path / "taught").explain("polka dots")
    assert (saved.examples, saved.negatives) == (right, len(asked) - right)


def test_it_shows_progress_and_takes_marks_while_it_reads(serving):
    go_on = Event()

    def slowly(chunks):
        whole = cg.Embedded.join(chunks)
        first, rest = (
            replace(
                whole,
                **{f: getattr(whole, f)[rows] for f in ("features", "names", "keys", "positions")},
            )
            for rows in (slice(4), slice(4, 12))
        )
        yield first
        go_on.wait(120)
        yield rest

    with serving(pace=slowly) as client, open_page(str(client.base_url)) as page:
        page.goto(str(client.base_url))
        expect(page.locator("#status-text")).to_have_text("Read 4 of 12 images")
        expect(page.get_by_role("progressbar")).to_be_visible()
        add(page, "zebra")
        press(page, "y")
        expect(page.locator("#tally")).to_have_text("1 ✓ 0 ✕")
        question = page.get_attribute("#subject img", "alt")
        go_on.set()
        expect(page.locator("#grid li")).to_have_count(12)
        expect(page.get_by_role("progressbar")).to_be_hidden()
        assert page.get_attribute("#subject img", "alt") == question


def test_the_keyboard_reaches_the_ranking_and_markup_stays_text(serving, photos):
    (photos / "00.png").rename(photos / f"{MARKUP}.png")
    with serving() as client, open_page(str(client.base_url)) as page:
        page.goto(str(client.base_url))
        add(page, MARKUP)
        expect(page.locator("#prompt")).to_have_text(f"Is this {MARKUP}?")
        assert f"{MARKUP}.png" in ranking(page)

        skipped = page.get_attribute("#subject img", "alt")
        press(page, "s")
        assert page.get_attribute("#subject img", "alt") != skipped

        second = ranking(page)[1]
        press(page, "ArrowDown", "ArrowRight", "n")
        assert page.get_attribute("#grid .is-wrong img", "alt") == second
        expect(page.locator("#grid li:focus")).to_have_class("")
        page.locator("#grid .is-wrong").focus()
        press(page, "Space")
        expect(page.get_by_role("dialog")).to_contain_text(second)
        press(page, "Escape", "Backspace", "]")
        expect(page.locator("#tally")).to_have_text("0 ✓ 0 ✕")
        assert client.model.shift > 0

        press(page, "a", "n", "y", "u")
        expect(page.locator("#name")).to_have_value("nyu")
        page.get_by_role("button", name="Remove this class").click()
        expect(page.get_by_role("status")).to_contain_text(MARKUP)
        press(page, "Escape", "u")
        expect(page.locator("#prompt")).to_contain_text(MARKUP)
        assert page.locator("img[src=x]").count() == 0
        assert fits_a_phone(page)


def test_it_works_on_texts(serving, tmp_path):
    (tmp_path / "texts.csv").write_text("\n".join(["text", *models.TEXTS, MARKUP]))
    model = models.bert_folder(tmp_path / "bert")
    with serving(model, tmp_path / "texts.csv") as client, open_page(str(client.base_url)) as page:
        page.goto(str(client.base_url))
        add(page, "close account")
        assert set(page.locator("#grid q").all_inner_texts()) == {*models.TEXTS, MARKUP}
        press(page, "y", "n", "n", "n", "n", "n")
        expect(page.locator("#prompt")).to_have_text("Nothing left to ask")
        page.locator("#words").fill("close my account")
        press(page, "Enter", "Control+s")
        assert fits_a_phone(page)
    saved = cg.load("bert-studio").explain("close account")
    assert (saved.examples, saved.negatives, saved.description) == (1, 5, "close my account")

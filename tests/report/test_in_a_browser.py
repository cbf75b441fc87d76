"""What a reader sees of a report: on a screen, on a phone, in the dark and on paper."""

import csv
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import classgraft as cg
from classgraft.cli import main
from classgraft.report.writing import write_evaluation
from tests import models
from tests.browser import fits_a_phone, open_page
from tests.world import World

SLASHED = ["~20 minutes ago I lost my phone on the 24/7 bus", "/help see docs/readme.txt"]
WORLD = World()
TEST = WORLD.draw(WORLD.known + WORLD.new, 20)


@pytest.fixture(scope="module")
def browser_page():
    with open_page("file:") as page:
        yield page


@pytest.fixture
def page(browser_page):
    browser_page.set_viewport_size({"width": 1280, "height": 720})
    browser_page.emulate_media(media="screen", color_scheme="light")
    return browser_page


@pytest.fixture
def run(page, tmp_path):
    """Run a command, and open the report that it writes."""

    def run(*arguments, status=0):
        path = tmp_path / "report.html"
        result = CliRunner().invoke(main, [*map(str, arguments), "--html", str(path)])
        assert result.exit_code == status, result.output
        page.goto(path.as_uri())
        return result

    return run


@pytest.fixture
def show(page, tmp_path):
    """Open the report of a model that reads features."""

    def show(model, evaluation, **limits):
        path, checks = tmp_path / "report.html", evaluation.comparison.check(**limits)
        older = "older" if evaluation.against else None
        write_evaluation(path, model, evaluation, ["test"], "newer", older, checks)
        page.goto(path.as_uri())

    return show


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A text model, `bert`, and the same with an added class that takes every input, `june`."""
    home = tmp_path_factory.mktemp("private-home")
    base = cg.load(models.bert_folder(home / "bert"), encoder=models.encoder_folder(home / "words"))
    model = base.add(["close account"])
    model.balance(99).save(home / "june")
    rows = [(answer.input, answer.name) for answer in base.predict([*models.TEXTS, *SLASHED])]
    with (home / "tickets.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "class"), *rows, ("shut it", "close account")])
    return home


@pytest.fixture
def failing(home, run):
    limits = ("--max-drop", 1, "--max-class-drop", 5)
    run(
        "evaluate",
        home / "june",
        home / "tickets.csv",
        "--against",
        home / "bert",
        *limits,
        status=1,
    )


def row(page, heading):
    return page.locator(".cg-summary tr", has_text=heading).locator("td").all_inner_texts()


def tile(page, heading):
    return page.locator(".cg-figures div", has_text=heading).locator("dd").first.inner_text()


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (360, 740)])
def test_the_first_screen_decides(page, failing, width, height):
    page.set_viewport_size({"width": width, "height": height})
    header = page.locator(".cg-title").inner_text()
    assert all(name in header for name in ("june", "bert", "tickets.csv"))
    assert "private-home" not in page.content()
    assert page.locator(".cg-verdict h2").inner_text() == "Failed"
    assert "--max-class-drop 5" in page.locator(".cg-verdict").inner_text()
    assert row(page, "Existing classes") == ["100.0", "0.0", "−100.0"]
    assert tile(page, "lost most") in models.INTENTS
    assert (tile(page, "fixed"), tile(page, "broken")) == ("1", str(len(models.TEXTS) + 2))
    summary = page.locator(".cg-summary").bounding_box()
    assert summary["y"] + summary["height"] <= height


def test_the_verdict_follows_the_limits(page, run, home):
    command = ("evaluate", home / "june", home / "tickets.csv", "--against", home / "bert")
    run(*command, "--max-drop", 100)
    assert page.title() == "Passed: june on tickets.csv"
    run(*command, "--max-drop", 100, "--max-class-drop", 99, status=1)
    assert page.title().startswith("Failed")
    assert page.locator(".cg-verdict [role=img]").all_inner_texts() == ["✓", "✕"]
    run(*command)
    assert "No limit was set" in page.locator(".cg-verdict").inner_text()


def test_before_is_the_older_model_throughout(page, show):
    older = WORLD.extended().balance(*TEST)
    model = older.balance(older.shift + 4)
    was, evaluation = older.evaluate(*TEST), model.evaluate(*TEST, against=older)
    # Against the model without its added classes, this fall would read as a gain.
    assert evaluation.all_before < evaluation.all < was.all
    show(model, evaluation)
    assert row(page, "All classes")[:2] == [f"{was.all:.1f}", f"{evaluation.all:.1f}"]
    rows = page.locator(".cg-card", has_text="greatest loss").locator("tr:has(td)").all()
    cells = [line.locator("td").all_text_contents() for line in rows]
    expected = {name: f"{result.accuracy:.1f}" for name, result in was.per_class.items()}
    assert {line[0]: line[-3] for line in cells} == expected


def test_it_claims_only_what_was_measured(page, show):
    model = WORLD.extended()
    show(model, model.evaluate(*WORLD.draw(WORLD.new[:2], 5), against=WORLD.head()), max_drop=1)
    assert page.locator(".cg-verdict h2").inner_text() == "Failed"
    assert row(page, "Existing classes") == ["Not measured"] == [tile(page, "lost most")]
    assert "0.00 points" not in page.inner_text("main")
    assert "2 of 4 tested" in page.locator(".cg-summary tr", has_text="New classes").inner_text()
    assert "26 classes are untested" in page.inner_text("main")


def test_edits_to_the_class_list_are_listed(page, show):
    model = WORLD.head()
    evaluation = model.evaluate(*WORLD.draw(WORLD.known, 2))
    older = ["first", *WORLD.known[1:], "dropped"]
    against = evaluation.compare(older, evaluation.answers, {"first": (WORLD.known[0],)})
    show(model, replace(evaluation, against=against))
    cells = page.locator(".cg-card", has_text="class list").locator("td").all_inner_texts()
    assert cells == ["first", WORLD.known[0], "dropped", "Retired"]
    assert (tile(page, "lost most"), tile(page, "broken")) == ("None", "0")


def test_no_picture_stands_for_a_class_that_it_is_unlikely_to_show(page, run, home, tmp_path):
    base = cg.load(models.timm_folder(tmp_path / "base"), encoder=home / "words")
    (tmp_path / "photos").mkdir()
    for number, image in enumerate(models.images(8)):
        image.save(tmp_path / "photos" / f"{number}.png")
    for shift, count in [(-99, 0), (99, 4)]:
        model = base.add(["zebra"]).balance(shift)
        model.save(tmp_path / str(shift))
        run("explain", tmp_path / str(shift), "--images", tmp_path / "photos")
        assert page.locator(".cg-own img").count() == count
        for term in page.locator(".cg-tiles li:has(img)").all():
            [answer] = model.predict(tmp_path / "photos" / term.locator("img").get_attribute("alt"))
            assert answer.name == term.locator(".cg-name").inner_text()
            assert answer.probability > 0.5


@pytest.mark.parametrize("subfolder", ["", "close account"])
def test_a_sentence_is_shown_once(page, run, home, tmp_path, subfolder):
    folder = tmp_path / "texts" / subfolder
    folder.mkdir(parents=True)
    for number, text in enumerate(["shut it"] * 4 + ["close it"]):
        (folder / f"{number}.txt").write_text(text)
    run("explain", home / "june", "--images", tmp_path / "texts")
    assert sorted(page.locator("q").all_inner_texts()) == ["close it", "shut it"]


def test_a_text_is_no_path_and_a_file_shows_no_folder(page, run, home, tmp_path):
    (tmp_path / "secret" / "close account").mkdir(parents=True)
    (tmp_path / "secret" / "close account" / "note.txt").write_text("shut it down")
    sources = [home / "tickets.csv", tmp_path / "secret"]
    stored = tmp_path / "features.parquet"
    CliRunner().invoke(main, ["embed", str(home / "june"), str(sources[0]), "-o", str(stored)])
    for examples, names in [(sources, [*SLASHED, "note.txt"]), ([stored], SLASHED)]:
        run("evaluate", home / "june", *examples)
        assert set(names) <= set(page.locator(".cg-input").all_text_contents())
    page.set_content(cg.load(home / "june").evaluate(sources)._repr_html_())
    assert {*SLASHED, "note.txt"} <= set(page.locator(".cg-input").all_text_contents())


@pytest.mark.parametrize("has_bias", [True, False])
def test_every_shift_can_be_pasted_and_gives_the_figures_beside_it(page, show, has_bias):
    # Small logits put the points where answers tip over much closer than 0.01.
    knowledge, bias = WORLD.knowledge(WORLD.known), WORLD.bias / 50 if has_bias else None
    model = cg.from_head(WORLD.weights / 50, bias, WORLD.known, knowledge=knowledge)
    model = model.add(WORLD.knowledge(WORLD.new)).balance(-0.012345)
    show(model, model.evaluate(*TEST))
    lines = page.locator(".cg-curve tr:has(td)").all()
    assert len(lines) > 3
    for line in lines:
        _, shift, *figures = line.locator("td").all_inner_texts()
        measured = model.balance(float(shift)).evaluate(*TEST)
        assert figures == [f"{measured.new:.1f}", f"{measured.known:.1f}"]


def test_on_a_phone_no_word_of_a_changed_answer_or_a_class_breaks(page, failing):
    assert fits_a_phone(page)
    broken_words = page.evaluate(
        """() => {
          const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
          const range = document.createRange(), words = [];
          while (walker.nextNode()) {
            for (const word of walker.currentNode.data.matchAll(/[A-Za-z]+/g)) {
              range.setStart(walker.currentNode, word.index);
              range.setEnd(walker.currentNode, word.index + word[0].length);
              if (range.getClientRects().length > 1) words.push(word[0]);
            }
          }
          return words;
        }"""
    )
    assert broken_words == []
    assert page.locator(".cg-answers li").first.bounding_box()["width"] > 280


def test_on_paper_the_comparisons_are_unfolded_and_the_bars_keep_their_colour(page, show):
    model = WORLD.extended().balance(6)
    evaluation = model.evaluate(*TEST, against=WORLD.head())
    show(model, evaluation)
    count = "(nodes) => nodes.filter((node) => node.checkVisibility()).length"
    answers = page.locator(".cg-answers li")
    assert answers.evaluate_all(count) < len(evaluation.against.changes)
    page.emulate_media(media="print", color_scheme="dark")
    assert answers.evaluate_all(count) == len(evaluation.against.changes)
    bar = page.locator(".cg-meter span").first
    assert bar.evaluate("(bar) => getComputedStyle(bar).printColorAdjust") == "exact"
    assert brightness(page) > 200


def brightness(page):
    return np.mean(Image.open(io.BytesIO(page.screenshot())).convert("L"))


def luminance(colour):
    channels = np.array(re.findall(r"\d+", colour)[:3], float) / 255
    return channels**2.2 @ [0.2126, 0.7152, 0.0722] + 0.05


@pytest.mark.parametrize(("scheme", "shades"), [("light", (200, 255)), ("dark", (0, 60))])
def test_both_themes_are_legible(page, failing, scheme, shades):
    page.emulate_media(color_scheme=scheme)
    assert shades[0] < brightness(page) < shades[1]
    pairs = page.locator("main :is(h1, h2, h3, p, b, td, th, dt, dd, q, code, span)").evaluate_all(
        """(nodes) => nodes.map((node) => {
          const ground = (node) => {
            const colour = getComputedStyle(node).backgroundColor;
            return colour.startsWith("rgba") ? ground(node.parentElement) : colour;
          };
          return node.textContent.trim() && [getComputedStyle(node).color, ground(node)];
        }).filter(Boolean)"""
    )
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair))
        assert lighter / darker >= 4.5, pair

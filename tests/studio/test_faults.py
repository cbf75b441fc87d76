"""In Chromium: the page marks only what was seen, loses nothing, and shows all that there is."""

import base64
import shutil
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import pytest
from playwright.sync_api import expect

import classgraft as cg
from classgraft.backends import hub
from tests import models
from tests.browser import fits_a_phone, open_page
from tests.studio.test_page import add, press, ranking, settle

pytestmark = pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")


@pytest.fixture(scope="module")
def browser_page():
    with open_page("http://127.0.0.1:") as page:
        yield page


@pytest.fixture
def studio(serving, browser_page):
    """Open the page on a studio, and add a class unless its name is None."""

    @contextmanager
    def opened(name="zebra", **options):
        with serving(**options) as client:
            browser_page.set_viewport_size({"width": 1400, "height": 900})
            browser_page.mouse.move(0, 0)
            browser_page.goto(str(client.base_url))
            settle(browser_page)
            if name:
                add(browser_page, name)
            yield browser_page, client
            browser_page.goto("about:blank")

    return opened


@pytest.fixture
def tickets(tmp_path):
    """Options for a studio on these texts."""

    def options(texts):
        lines = (f"{number},{text}" for number, text in enumerate(texts))
        (tmp_path / "texts.csv").write_text("\n".join(["id,text", *lines]), encoding="utf-8")
        return {"model": models.bert_folder(tmp_path / "bert"), "folder": tmp_path / "texts.csv"}

    return options


def click(page, name):
    page.get_by_role("button", name=name).first.click()
    settle(page)


def has_marks(page, right, wrong):
    settle(page)
    expect(page.locator("#tally")).to_have_text(f"{right} ✓ {wrong} ✕")


def test_a_run_of_wrong_answers_leads_to_a_description_a_search_or_a_photo(studio, tmp_path):
    models.images(1, seed=5)[0].save(tmp_path / "mine.png")
    with studio() as (page, client):
        press(page, "n", "n", "n")
        expect(page.locator("#stuck")).to_be_hidden()
        press(page, "n")
        expect(page.locator("#stuck")).to_contain_text("4 wrong in a row")
        click(page, "Describe it")
        expect(page.locator("#words")).to_be_focused()
        click(page, "Find one")
        page.keyboard.type("07.PNG")
        settle(page)
        assert ranking(page) == ["07.png"]

        with page.expect_file_chooser() as choosing:
            click(page, "Add a photo")
        choosing.value.set_files(tmp_path / "mine.png")
        has_marks(page, 1, 4)
        expect(page.locator("#stuck")).to_be_hidden()
        assert client.model.forget(tmp_path / "mine.png").explain("zebra").examples == 0


def test_a_photo_can_be_dropped_and_another_file_is_refused(studio, photos):
    drop = """([name, data]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(data), c => c.charCodeAt())], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    with studio() as (page, _):
        for name, content in [("a.png", (photos / "03.png").read_bytes()), ("a.doc", b"words")]:
            page.evaluate(drop, [name, base64.b64encode(content).decode()])
            has_marks(page, 1, 0)
        expect(page.get_by_role("status")).to_contain_text("a.doc is not an image")
        assert page.get_attribute("#grid .is-right img", "alt") == "03.png"


def test_a_text_can_be_found_or_typed_in(studio, tickets):
    with studio("closing", **tickets(["close my account", "top up"])) as (page, client):
        press(page, "/", "T", "o", "p")
        assert page.locator("#grid q").all_inner_texts() == ["top up"]
        page.locator("#find").fill("close my card")
        click(page, "Use as an example")
        has_marks(page, 1, 0)
        assert client.model.forget(["close my card"]).explain("closing").examples == 0


def test_space_after_a_click_and_a_double_click_mark_nothing_more(studio):
    with studio() as (page, _):
        page.locator("#yes").click()
        has_marks(page, 1, 0)
        press(page, "Space", "Escape")
        for button in (page.locator("#no"), page.locator("#grid li[class=''] .wrong").first):
            button.hover()
            for count in (1, 2):  # The answer arrives between the two clicks.
                page.mouse.down(click_count=count)
                page.mouse.up(click_count=count)
                settle(page)
        has_marks(page, 1, 2)


def test_what_is_off_screen_is_shown_and_not_marked(studio):
    with studio() as (page, _):
        page.set_viewport_size({"width": 900, "height": 400})
        press(page, "ArrowDown", "ArrowDown", "ArrowDown")
        expect(page.locator("#subject")).not_to_be_in_viewport()
        press(page, "Escape")
        expect(page.locator("#subject")).to_be_in_viewport(ratio=0.9)
        page.evaluate("scrollTo(0, 9000)")
        press(page, "y")
        expect(page.locator("#subject")).to_be_in_viewport(ratio=0.9)
        has_marks(page, 0, 0)
        press(page, "y")
        has_marks(page, 1, 0)


def test_the_ranking_keeps_its_order_until_the_pointer_leaves(studio):
    with studio() as (page, client):
        before = ranking(page)
        for card, button in [(0, "Wrong"), (11, "Right")]:
            page.locator("#grid li").nth(card).get_by_label(button).click()
            settle(page)
        assert ranking(page) == before != list(client.keys())
        expect(page.locator("#grid li").last).to_have_class("is-right")
        page.mouse.move(0, 0)
        page.wait_for_function(
            "names => `${[...document.querySelectorAll('#grid img')].map(i => i.alt)}` == names",
            arg=",".join(client.keys()),
        )


def test_a_second_tab_follows_and_asks_before_it_undoes_the_other_s_mark(studio):
    with studio() as (page, client):
        asked = page.get_attribute("#subject img", "alt")
        client.act("mark", name="zebra", key=client.keys()[asked], right=True, tab="other")
        has_marks(page, 1, 0)
        assert page.get_attribute("#subject img", "alt") != asked
        settle(page)
        press(page, "n", "u")
        for choice, left in [("Cancel", 1), ("Yes", 0)]:
            page.keyboard.press("u")
            expect(page.get_by_role("dialog")).to_contain_text("another tab")
            click(page, choice)
            has_marks(page, left, 0)


def test_save_takes_a_typed_description_along(studio):
    with studio() as (page, _):
        for words, save in [("a horse", "Control+s"), ("a tiger horse", None)]:
            page.locator("#words").fill(words)
            press(page, save) if save else click(page, "Save")
            expect(page.locator("#save")).to_be_disabled()
            settle(page)
            assert cg.load("tiny-studio").explain("zebra").description == words


def test_undo_takes_back_reset_and_the_shift_goes_with_the_last_class(studio):
    with studio() as (page, client):
        box = page.locator("#balance").bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 9)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 0.9, box["y"] + 9, steps=5)
        page.mouse.up()
        settle(page)
        dragged = client.model.shift
        click(page, "Reset")
        shifts = [client.model.shift]
        for key in "uu]":
            press(page, key)
            shifts.append(client.model.shift)
        assert shifts[:3] == [0, dragged, 0]
        assert min(dragged, shifts[3]) > 0
        click(page, "Remove this class")
        add(page, "pagoda")
        expect(page.locator("#shift")).to_have_text("+0.0")


def test_taking_another_class_s_example_asks_first(studio):
    with studio() as (page, client):
        press(page, "y")
        add(page, "pagoda")
        for choice, left in [("Cancel", 1), ("Yes", 0)]:
            page.locator("#grid li", has_text="zebra").get_by_label("Right").click()
            expect(page.get_by_role("dialog")).to_contain_text("an example of zebra")
            click(page, choice)
            assert client.model.explain("zebra").examples == left


@pytest.mark.parametrize("what", ["folder", "model", "output"])
def test_unsaved_marks_are_offered_after_a_rename_or_another_output(
    studio, serving, image_model, photos, what
):
    options = {"model": Path(shutil.copytree(image_model, "base")), "folder": photos}
    with serving(**options) as client:
        client.act("add", name="zebra")
        if what == "output":
            client.act("save")
        client.act("mark", name="zebra", key=client.keys()["03.png"], right=True)
    options[what] = options[what].rename("renamed") if what in options else Path("other")
    with studio(None, **options) as (page, _):
        expect(page.locator("#waiting")).to_contain_text("unsaved change")
        click(page, "Bring them in")
        has_marks(page, 1, 0)
    with serving(**options) as client:
        state = client.act("view")
    assert (state["waiting"], state["current"]["examples"]) == (None, 1)


def test_long_repeated_arabic_and_empty_texts(studio, tickets):
    long, arabic = "my card is lost " * 60 + "THE END", "أين بطاقتي؟"
    with studio("lost, or stolen", **tickets([long, "", arabic, *["top up"] * 3])) as (
        page,
        client,
    ):
        expect(page.locator("#status-text")).to_have_text("5 texts in texts.csv, 2 of them repeats")
        expect(page.locator("#grid li", has_text="top up")).to_contain_text("×3")
        expect(page.locator("#grid q", has_text=arabic)).to_have_css("direction", "rtl")
        click(page, "1 skipped")
        expect(page.get_by_role("dialog")).to_contain_text("line 3 is empty")
        press(page, "Escape")
        page.locator("#grid q", has_text="my card").click()
        expect(page.get_by_role("dialog")).to_contain_text("THE END")
        press(page, "Escape")
        questions = []
        for _ in range(3):
            questions.append(page.inner_text("#subject"))
            press(page, "s")
        assert long in questions
        client.act("shift", shift=1000)
        expect(page.locator("#taken-count")).to_have_text("5")
        assert fits_a_phone(page)


def test_known_names_are_whole(studio, image_model, encoder):
    names = [f"{name}, or its like" for name in cg.load(image_model, encoder=encoder).classes]
    cg.load(image_model, encoder=encoder, classes=names).add(["zebra"]).balance(99).save("named")
    with studio(None, model=Path("named")) as (page, _):
        for part in ("#formula", "#losers", "#subject-facts"):
            expect(page.locator(part)).to_contain_text(", or its like")


def test_long_lists_go_on_to_their_end(studio, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    for number in range(670):
        (folder / f"{number}.txt").write_text(f"top up {number}" if number < 610 else "")
    with studio("closing", model=models.bert_folder(tmp_path / "bert"), folder=folder) as (page, _):
        for _ in range(3):
            click(page, "Show more")
        expect(page.locator("#extent")).to_have_text("1 to 600 of 610")
        click(page, "Next 600")
        expect(page.locator("#grid li")).to_have_count(10)
        click(page, "60 skipped")
        expect(page.get_by_role("dialog")).to_be_visible()
        assert page.get_by_role("dialog").inner_text().count("is empty") == 60


def test_a_download_is_named(studio, encoder, monkeypatch):
    arrived, located = Event(), hub.locate(encoder)

    def slowly(*_, **__):
        arrived.wait(120)
        return encoder

    monkeypatch.setattr("huggingface_hub.snapshot_download", slowly)
    on_hub = hub.ModelFiles(located.config, hub_id="some/encoder", commit="0" * 40)
    monkeypatch.setattr(hub, "_locate_on_hub", lambda name: on_hub)
    with studio(None, encoder="some/encoder") as (page, _):
        page.get_by_placeholder("Name", exact=True).fill("zebra")
        page.keyboard.press("Enter")
        expect(page.locator("#task")).to_contain_text("Downloading some/encoder")
        arrived.set()
        expect(page.locator("#prompt")).to_contain_text("zebra")
        expect(page.locator("#task")).to_be_hidden()

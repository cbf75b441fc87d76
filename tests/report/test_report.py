"""Reports are whole in one file, true to the results, and safe to mail."""

import base64
import io
import re
from html import escape

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import classgraft as cg
from classgraft.cli import main
from classgraft.report.writing import MOST_ILLUSTRATED, public_names
from classgraft.results.curve import MOST_POINTS
from tests import models
from tests.browser import fits_a_phone, open_page
from tests.world import World

pytestmark = pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")
MARKUP = '"><img src=x onerror=alert(1)>'


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A base model, the same with two classes added, and three pictures of each class."""
    home = tmp_path_factory.mktemp("private-home")
    base = cg.load(models.timm_folder(home / "base"), encoder=models.encoder_folder(home / "words"))
    model = base.add({"zebra": MARKUP, MARKUP: None}).balance(3)
    model.save(home / "model")
    for seed, name in enumerate(model.classes):
        (home / "test" / name).mkdir(parents=True)
        for number, image in enumerate(models.images(3, seed)):
            image.save(home / "test" / name / f"{name}-{number}.jpg", comment=b"private-note")
    return home


def report(path, *arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--html", str(path / "report.html")])
    assert result.exit_code == 0, result.output
    return (path / "report.html").read_text()


def test_explain_shows_each_term_with_its_sign_and_its_own_picture(home, tmp_path):
    html = report(tmp_path, "explain", home / "model", "zebra", "--images", home / "test")
    terms = cg.load(home / "model").explain("zebra").leading
    tiles = re.findall(r"<li>.*?</li>", html, re.DOTALL)
    for tile, (name, weight) in zip(tiles, terms, strict=True):
        assert f'alt="{name}-0.jpg"' in tile
        assert f"{weight:+.2f}".replace("-", "−") in tile
    assert 'alt="zebra-2.jpg"' in html
    assert "best matches" not in html


def test_an_unlabelled_folder_is_searched_and_the_report_says_so(home, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "broken.jpg").touch()
    for number, image in enumerate(models.images(8)):
        image.save(tmp_path / "photos" / f"p{number}.png")
    bold = cg.load(home / "model").remove(MARKUP).balance(5)
    bold.save(tmp_path / "bold")
    html = report(tmp_path, "explain", tmp_path / "bold", "--images", tmp_path / "photos")
    matches = bold.search("zebra", tmp_path / "photos", top=4)
    assert re.findall(r'alt="(.*?)"', html)[:4] == [match.input[-6:] for match in matches]
    assert "the model's own best matches" in html


def test_evaluate_writes_one_file_that_leaks_nothing_and_runs_nothing(home, tmp_path):
    html = report(tmp_path, "evaluate", home / "model", home / "test", "--against", home / "base")
    assert "private-home" not in html
    for data in re.findall(r"base64,([^\"]+)", html):
        assert b"private-note" not in base64.b64decode(data)
        assert max(Image.open(io.BytesIO(base64.b64decode(data))).size) <= 192

    evaluation = cg.load(home / "model").evaluate(home / "test")
    address = (tmp_path / "report.html").as_uri()
    with open_page(address) as page:
        page.goto(address)
        assert page.locator("img[src=x], script").count() == 0
        assert page.get_by_role("heading", name=MARKUP).count() == 1
        assert page.evaluate("() => [...document.images].every((image) => image.naturalWidth)")
        worst = evaluation.confusions[0]
        shown = page.locator(".cg-confusion").first.locator("img").all()
        assert [image.get_attribute("alt") for image in shown] == [
            evaluation.inputs[row].split("/")[-1] for row in worst.rows
        ]
        assert page.locator("polyline").count() == 1
        assert fits_a_phone(page)


def test_only_so_many_classes_get_pictures(home, tmp_path):
    names = ["zebra"] * (MOST_ILLUSTRATED + 5)
    html = report(tmp_path, "explain", home / "model", *names, "--images", home / "test")
    assert (html.count("<h3>"), html.count("<img")) == (len(names), MOST_ILLUSTRATED * (3 + 6))


def test_texts_stand_where_pictures_would(home, tmp_path):
    model = cg.load(models.bert_folder(tmp_path / "bert"), encoder=home / "words")
    model.add(["close account"]).save(tmp_path / "model")
    rows = zip(models.TEXTS, [*models.INTENTS, "close account"], strict=True)
    lines = ["text,class", *map(",".join, rows), "<b>shut</b> it,close account"]
    (tmp_path / "test.csv").write_text("\n".join(lines))
    html = report(tmp_path, "evaluate", tmp_path / "model", tmp_path / "test.csv")
    assert f"<q>{escape('<b>shut</b> it')}</q>" in html


@pytest.mark.parametrize("kinds", [("known",), ("new",), ("known", "new")])
def test_notebook_fragments_show_what_can_be_measured_and_style_only_themselves(kinds):
    world = World()
    model = world.extended()
    evaluation = model.evaluate(*world.draw([n for k in kinds for n in getattr(world, k)], 5))
    html, explanation = evaluation._repr_html_(), model.explain("new 0")
    assert ("<polyline" in html) == (len(kinds) == 2)
    assert f"<b>{evaluation.all:.1f}</b>" in html
    assert explanation.terms[0].name in explanation._repr_html_()
    style = re.sub(r"/\*.*?\*/|@media.*|:is\(.*?\)", "", html.split("<style>")[1].split("</")[0])
    selectors = [part for rule in re.findall(r"([^{}]+)\{", style) for part in rule.split(",")]
    assert all(selector.strip().startswith(".classgraft") for selector in selectors)


def test_the_curve_is_short_and_keeps_its_ends():
    world = World()
    model, test = world.extended(), world.draw(world.known + world.new, 60)
    evaluation = model.evaluate(*test)
    trade_off, curve = evaluation.trade_off, evaluation.curve
    assert len(curve.points) <= MOST_POINTS < len(trade_off.shifts)
    ends = np.column_stack([trade_off.new, trade_off.known])[[0, -1]]
    np.testing.assert_allclose([curve.points[0], curve.points[-1]], ends, atol=1e-6)


def test_two_models_of_one_name_are_told_apart_by_as_little_as_will_do(tmp_path):
    old, new = tmp_path / "v1" / "model", tmp_path / "v2" / "model"
    for folder in (old, new):
        folder.mkdir(parents=True)
    assert public_names([str(new), f"{old}/"]) == ["v2/model", "v1/model"]
    assert public_names([str(new), str(new), "timm/net"]) == ["model", "model", "timm/net"]


def test_the_shifts_rest_on_large_photos_decoded_in_full(home, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (4, 600, 800, 3), np.uint8)
    paths = [tmp_path / f"{number}.jpg" for number in range(len(noise))]
    for path, pixels in zip(paths, noise, strict=True):
        Image.fromarray(pixels).save(path)
    default, exact = (cg.load(home / "model", precision=how) for how in ("auto", "exact"))
    assert not np.allclose(default.embed(paths).features, exact.embed(paths).features, atol=1e-4)
    measured, expected = (m.evaluate(paths, "zebra").contest.tipping for m in (default, exact))
    np.testing.assert_allclose(measured, expected, atol=1e-4)

"""Features as Parquet, from Python and from the embed command, and the cache command."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import classgraft as cg
from classgraft.bulk.resuming import Parts
from classgraft.cli import main
from classgraft.features.extractor import Extractor
from tests import models


def run(*arguments, status=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments])
    assert result.exit_code == status, (result.output, result.exception)
    return result


def test_parquet_stands_in_for_the_inputs(image_model, photos, tmp_path):
    output = tmp_path / "photos.parquet"
    run("embed", image_model, photos, "-o", output)
    model = cg.load(image_model)
    assert_allclose(model.scores(output), model.scores(photos), atol=1e-5)
    assert model.search("rose", output) == model.search("rose", photos)
    assert not list(tmp_path.glob(".*"))


def test_failures_keep_their_place(image_model, photos, tmp_path):
    (photos / "003.png").write_bytes(b"")
    result = run("embed", image_model, photos, "-o", tmp_path / "a.parquet", status=1)
    assert "003.png is an empty file" in result.stderr
    model = cg.load(image_model)
    stored, direct = model.embed(tmp_path / "a.parquet"), model.embed(photos)
    assert stored.failures == direct.failures
    assert stored.positions.tolist() == direct.positions.tolist()


def test_classes_of_folders_and_tables_are_kept(image_model, photos, tmp_path):
    for number, name in enumerate(["rose", "rose", "tiger"]):
        (tmp_path / "examples" / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photos / f"00{number}.png", tmp_path / "examples" / name)
    run("embed", image_model, tmp_path / "examples", "-o", tmp_path / "a.parquet")
    evaluate = ["evaluate", image_model, "--json"]
    assert run(*evaluate, tmp_path / "a.parquet").stdout == (
        run(*evaluate, tmp_path / "examples").stdout
    )
    (tmp_path / "texts.csv").write_text("text,class\nmy card is lost,card lost\ntop up,top up\n")
    intents = models.bert_folder(tmp_path / "intents")
    run("embed", intents, tmp_path / "texts.csv", "-o", tmp_path / "b.parquet")
    assert cg.load(intents).embed(tmp_path / "b.parquet").labels == ["card lost", "top up"]


def test_features_of_another_backbone_or_none_are_refused(image_model, photos, tmp_path):
    path = tmp_path / "a.parquet"
    run("embed", models.timm_folder(tmp_path / "other", seed=1), photos / "000.png", "-o", path)
    model = cg.load(image_model)
    with pytest.raises(cg.ClassgraftError, match="another backbone"):
        model.scores(path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(cg.ClassgraftError, match="Cannot read features"):
        model.scores(path)
    pq.write_table(pa.table({"features": [[1.0]]}), path)
    with pytest.raises(cg.ClassgraftError, match="which backbone"):
        model.scores(path)


@pytest.mark.parametrize("changed", [False, True])
def test_an_interrupted_run_resumes(image_model, photos, tmp_path, monkeypatch, changed):
    output = tmp_path / "a.parquet"
    output.write_text("earlier")
    command = ["embed", image_model, photos, "-o", output, "--no-cache", "--json"]
    stream = Extractor.chunks

    def interrupted(*arguments, **settings):
        chunks = stream(*arguments, **settings)
        yield next(chunks)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Extractor, "chunks", interrupted)
        run(*command, status=1)
    assert output.read_text() == "earlier"
    if changed:
        shutil.copy(photos / "100.png", photos / "001.png")
    report = json.loads(run(*command).stdout)
    assert (report["inputs"], report["resumed"] > 0) == (150, not changed)
    model = cg.load(image_model, cache=False)
    assert_allclose(model.scores(output), model.scores(photos), atol=1e-4)
    assert not list(tmp_path.glob(".*"))


def test_python_resumes_with_images_in_memory_by_their_pixels(image_model, tmp_path, monkeypatch):
    model, images = cg.load(image_model, cache=False), models.images(12)
    output = tmp_path / "a.parquet"
    with monkeypatch.context() as patch:
        patch.setattr(Parts, "remove", lambda self: None)
        assert cg.write_features(model, images, output) == cg.Written(str(output), 12, 0, [])
        assert cg.write_features(model, images, output).resumed == 12
    images[0].paste("red", (0, 0, *images[0].size))
    assert cg.write_features(model, images, output).resumed == 0
    assert_allclose(model.scores(output), model.scores(images), atol=1e-4)
    with pytest.raises(cg.SaveError):
        cg.write_features(model, output, output)


def test_texts_in_a_list_are_never_files_or_addresses(tmp_path):
    (tmp_path / "a.csv").write_text("text,class\nmy card is lost,card lost\n")
    model = cg.load(models.bert_folder(tmp_path / "intents"))
    texts = [str(tmp_path / "a.csv"), f"file://{tmp_path}/a.csv"]
    cg.write_features(model, texts, tmp_path / "a.parquet")
    stored = model.embed(tmp_path / "a.parquet")
    assert (stored.names, stored.labels) == (texts, None)
    with pytest.warns(cg.ClassgraftWarning, match="taken as a text"):
        cg.write_features(model, "tickets.csv", tmp_path / "a.parquet")


def test_mistakes_are_refused_before_any_work(image_model, photos, tmp_path):
    assert (
        ".parquet" in run("embed", image_model, photos, "-o", tmp_path / "a.csv", status=1).stderr
    )
    address = f"file://{photos}"
    assert (
        "--ray" in run("embed", image_model, address, "-o", tmp_path / "a.parquet", status=1).stderr
    )


def test_cache_command_counts_and_clears(image_model, photos):
    run("predict", image_model, photos / "000.png", photos / "001.png")
    assert json.loads(run("cache", "--json").stdout)["vectors"] == 2
    assert "features" in run("cache").stdout
    assert json.loads(run("cache", "clear", "--json").stdout)["vectors"] == 0

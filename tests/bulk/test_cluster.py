"""A real Ray and a stand-in for S3, both on loopback."""

import json
import os
import shutil
import signal
import tempfile

import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import classgraft as cg
from classgraft.bulk.cluster import connected
from classgraft.bulk.remote import shown
from classgraft.cli import main
from tests import models


@pytest.fixture(scope="module")
def ray():
    # Ray's sockets need a shorter path than pytest's folders have.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("HOME", home)
        patch.setenv("RAY_worker_niceness", "0")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            with connected("local") as module:
                yield module
        except cg.errors.MissingExtraError:
            pytest.skip("Ray is not installed")


@pytest.fixture(scope="module")
def model_file(image_model, tmp_path_factory):
    """As ONNX, so that no worker spends its time importing PyTorch."""
    path = tmp_path_factory.mktemp("cluster") / "model.onnx"
    cg.load(image_model).export(path)
    return path


def test_local_ray_listens_on_loopback_and_starts_no_api_server(ray):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert "dashboard" not in ray._private.worker._global_node.all_processes


def test_a_killed_worker_loses_nothing(ray, model_file, photos, tmp_path):
    model, killed = cg.load(model_file, cache=False, precision="exact"), tmp_path / "killed"

    class Doomed(cg.Cluster):
        def load(self, **running):
            assert running == {"cache": False, "precision": "exact"}
            model = super().load(**running)
            backbone = model.embedder.backbone
            run, calls = backbone.run, []

            def run_until_killed(batch):
                calls.append(None)
                if len(calls) == 5 and not killed.exists():
                    killed.touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                return run(batch)

            backbone.run = run_until_killed
            return model

    (photos / "070.png").write_bytes(b"")
    output = tmp_path / "a.parquet"
    cg.write_features(model, photos, output, cluster=Doomed("local", model_file))
    found, expected = model.embed(output), model.embed(photos)
    assert killed.exists()
    assert (found.keys, found.failures) == (expected.keys, expected.failures)
    assert found.positions.tolist() == expected.positions.tolist()
    assert_allclose(found.features, expected.features, atol=1e-4)


def test_commands_read_and_write_an_object_store(ray, model_file, tmp_path, monkeypatch):
    from pyarrow import fs

    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    monkeypatch.chdir(tmp_path)
    server.start()
    try:
        port = server.get_host_and_port()[1]
        query = f"?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
        bucket = "s3://key:secret@bucket"
        store, _ = fs.FileSystem.from_uri(f"{bucket}{query}&allow_bucket_creation=true")
        store.create_dir("bucket")
        images = models.images(3)
        for name, image in zip(["a.png", "b/c.png", "._d.png"], images, strict=True):
            with store.open_output_stream(f"bucket/photos/{name}") as file:
                image.save(file, "PNG")
        inputs = [str(model_file), f"{bucket}/photos{query}", "--ray", "local", "--json"]
        # S3 copies at most 5 GiB in one request, and plain Azure accounts cannot move a file.
        monkeypatch.setattr("moto.s3.models.S3Backend.copy_object", None)
        embedded = CliRunner().invoke(main, ["embed", *inputs, "-o", f"{bucket}/a.parquet{query}"])
        assert embedded.exit_code == 0, (embedded.output, embedded.exception)
        predicted = CliRunner().invoke(main, ["predict", *inputs])
        with store.open_input_stream("bucket/a.parquet") as file, open("a.parquet", "wb") as copy:  # noqa: PTH123
            shutil.copyfileobj(file, copy)
    finally:
        server.stop()
    model = cg.load(model_file)
    assert_allclose(model.scores("a.parquet"), model.scores(images[:2]), atol=1e-4)
    answers = [json.loads(line) for line in predicted.stdout.splitlines()]
    assert [(answer["input"], answer["predictions"][0]["class"]) for answer in answers] == [
        (f"s3://bucket/photos/{name}", prediction.name)
        for name, prediction in zip(["a.png", "b/c.png"], model.predict(images[:2]), strict=True)
    ]
    assert "secret" not in embedded.output + predicted.output


def test_keys_are_left_out_of_a_shown_address():
    assert shown("s3://key:se/cr@et@bucket/a?token=1") == "s3://bucket/a"
    assert shown("abfs://container@account/a") == "abfs://container@account/a"

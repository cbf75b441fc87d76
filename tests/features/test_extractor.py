import copy
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from classgraft import cache
from classgraft.backends.registry import open_backbone
from classgraft.classifier.close_calls import Referee
from classgraft.errors import InputError
from classgraft.features import Embedded
from classgraft.features.content import Content
from classgraft.features.extractor import Extractor
from classgraft.features.openvino import graphs
from classgraft.readers.inputs import Item, read_inputs
from tests import models


def joined(chunks):
    return Embedded.join(chunk.embedded for chunk in chunks)


def embed(backbone, inputs, **settings):
    items = read_inputs(inputs, backbone.modality)
    return joined(Extractor(backbone, **settings).chunks(items))


def rows_run(batches):
    return sum(len(next(iter(batch.values()))) for batch in batches)


def test_features_are_the_models_own_in_input_order(image_backbone, photos):
    counts = []
    items = read_inputs(photos, "image")
    found = joined(Extractor(image_backbone).chunks(items, advance=counts.append))
    expected = image_backbone.run(image_backbone.prepare(models.images(150)))
    assert_allclose(found.features, expected, atol=1e-4)
    assert found.names == [item.name for item in items]
    assert_array_equal(found.positions, np.arange(150))
    assert sum(counts) == 150


def test_unreadable_inputs_are_listed_by_name_and_the_rest_finish(image_backbone, photos):
    for name in ("000.png", "140.png"):
        (photos / name).write_bytes(b"")
    (photos / "005.png").write_bytes((photos / "005.png").read_bytes()[:200])
    items = read_inputs(photos, "image")
    (photos / "007.png").unlink()
    found = embed(image_backbone, items)
    assert [Path(name).stem for name, _ in found.failures] == ["000", "005", "007", "140"]
    assert all(name in message for name, message in found.failures)
    assert sorted({*range(150)} - {*found.positions}) == [0, 5, 7, 140]


def test_cache_goes_by_content(image_backbone, photos, batches):
    first = embed(image_backbone, photos)
    batches.clear()
    assert_array_equal(
        embed(image_backbone, shutil.copytree(photos, photos.with_name("copy"))).features,
        first.features,
    )
    assert not batches


def test_a_replaced_image_is_embedded_again_whatever_its_size_and_time(image_backbone, tmp_path):
    path = tmp_path / "a.bmp"
    Image.new("RGB", (40, 40), "red").save(path)
    before, status = embed(image_backbone, path), path.stat()
    Image.new("RGB", (40, 40), "blue").save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not np.allclose(embed(image_backbone, path).features, before.features)


def test_an_image_replaced_after_its_digest_was_taken_is_not_used(photos):
    content = Content.of(Item("a", photos / "000.png"))
    shutil.copy(photos / "001.png", photos / "000.png")
    with pytest.raises(InputError, match="changed while"):
        content.open(None)


def test_cache_is_not_shared_between_backbones_or_precisions(image_backbone, tmp_path, batches):
    other = open_backbone(models.timm_folder(tmp_path / "other", seed=1))
    batches.clear()
    for backbone, precision in [
        (image_backbone, "auto"),
        (image_backbone, "exact"),
        (other, "auto"),
    ]:
        embed(backbone, models.images(2), precision=precision)
    assert rows_run(batches) == 6


def test_without_the_cache_nothing_is_written(image_backbone):
    embed(image_backbone, models.images(), cache=False)
    assert not cache.folder().exists()


def test_large_jpegs_are_decoded_small_unless_exact(image_backbone, tmp_path):
    path = tmp_path / "large.jpg"
    models.images(1)[0].resize((1600, 1200)).save(path)
    expected = image_backbone.run(image_backbone.prepare([Image.open(path).convert("RGB")]))
    assert_allclose(embed(image_backbone, path, precision="exact").features, expected, atol=1e-6)
    assert 0 < graphs.error(embed(image_backbone, path).features, expected) < 0.03


def test_close_calls_are_decoded_whole_once(image_backbone, tmp_path, batches):
    paths = [tmp_path / f"{number}.jpg" for number in range(8)]
    for image, path in zip(models.images(8), paths, strict=True):
        image.resize((801, 603)).save(path)
    exact = embed(image_backbone, paths, precision="exact").features
    rough = embed(image_backbone, paths).features

    def logits(features):
        nearest = np.linalg.norm(features[:, None] - rough, axis=2).argmin(axis=1)
        return np.column_stack([np.ones(len(features)), nearest < 5])

    batches.clear()
    for _ in range(2):
        chunks = Extractor(image_backbone).chunks(read_inputs(paths, "image"), rough=True)
        [found] = [Referee().settled(chunk, logits) for chunk in chunks]
        assert_allclose(found.features, [*exact[:5], *rough[5:]], atol=1e-5)
    assert rows_run(batches) == 5
    assert not np.allclose(rough[0], exact[0], atol=1e-5)


@pytest.mark.parametrize("cached", [True, False])
def test_texts_are_batched_by_length_and_run_once(text_backbone, batches, cached):
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(models.WORDS, random.integers(3, 30))) for _ in range(900)]
    expected = text_backbone.run(text_backbone.prepare(texts))
    batches.clear()
    found = embed(text_backbone, texts * 2, cache=cached)
    assert_allclose(found.features, np.tile(expected, (2, 1)), atol=1e-5)
    assert rows_run(batches) == 900
    assert np.concatenate([batch["attention_mask"].ravel() for batch in batches]).mean() > 0.9


def test_an_endless_stream_is_read_little_ahead_and_leaves_no_threads(image_backbone):
    numbers = count()
    items = (Item(str(n), Image.new("RGB", (8, 8), n)) for n in numbers)
    stream = Extractor(image_backbone).chunks(items)
    taken = sum(len(next(stream).embedded) for _ in range(3))
    stream.close()
    assert next(numbers) <= 2 * taken
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("classgraft")]


def test_the_next_chunk_is_computed_while_one_is_with_the_caller(image_backbone, photos, batches):
    extractor, items = Extractor(image_backbone, precision="exact"), read_inputs(photos, "image")
    with closing(extractor.chunks(items)) as chunks:
        taken = len(next(chunks).embedded) + len(next(chunks).embedded)
        deadline = time.monotonic() + 60
        while rows_run(batches) < len(items) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert taken < rows_run(batches) == len(items)


def test_threads_and_copies_can_share_an_extractor(image_backbone, photos):
    extractor, items = Extractor(image_backbone), read_inputs(photos, "image")
    with ThreadPoolExecutor(3) as pool:
        users = [extractor, extractor, copy.deepcopy(extractor)]
        first, *others = pool.map(lambda user: joined(user.chunks(items)), users)
    for other in others:
        assert_allclose(other.features, first.features, atol=1e-4)


def test_unknown_precision_is_refused(image_backbone):
    with pytest.raises(InputError, match="'half'"):
        Extractor(image_backbone, precision="half")


def test_features_of_different_backbones_are_not_joined(image_backbone):
    whole = embed(image_backbone, models.images(4))
    with pytest.raises(InputError, match="different backbones"):
        Embedded.join([whole, Embedded(whole.features, [], [], [], whole.positions, "other")])

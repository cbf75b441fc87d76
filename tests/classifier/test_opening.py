import string

import numpy as np
import pytest

import classgraft as cg
from tests import models
from tests.backends.test_hub import NEW, OLD, run  # noqa: F401


@pytest.mark.parametrize(
    "names",
    [list(string.ascii_letters), ["letter a", "letter A"], ["2", "²", "a", "A_"]],
    ids=["letters", "words", "symbols"],
)
def test_fit_keeps_labels_apart_that_differ_in_their_letters(names):
    features, labels = models.features(names, each=4, width=30)
    model = cg.fit(features, labels)
    assert model.classes == sorted(names)
    assert model.evaluate(features, labels).all == 100


def test_an_update_on_the_hub_does_not_reach_a_saved_models_encoder(run, tmp_path):  # noqa: F811
    (work := tmp_path / "work").mkdir()
    start = (
        "import classgraft as cg, numpy as np, os\nfrom tests.models import CLASSES\n"
        f"os.chdir({str(work)!r})\n"
    )
    models.encoder_folder(tmp_path / "owner/words" / OLD)
    first = """
model = cg.from_head(np.eye(6), None, CLASSES, encoder="owner/words", cache=False).add(["zebra"])
model.save("m")
np.save("before", model.add(["pagoda"]).catalog.entries[-1].words)
"""
    assert "Traceback" not in run(start + first)
    models.encoder_folder(tmp_path / "owner/words" / NEW, seed=1)
    second = """
for name, encoder in [("same", None), ("named", "owner/words"), ("moved", "owner/words@main")]:
    np.save(name, cg.load("m", encoder=encoder).add(["pagoda"]).catalog.entries[-1].words)
"""
    assert "Traceback" not in run(start + second)
    before, *after = (np.load(work / f"{n}.npy") for n in ("before", "same", "named", "moved"))
    assert [np.allclose(words, before, atol=1e-5) for words in after] == [True, True, False]

from benchmarks import studio
from tests import models


def test_a_class_is_taught_saved_and_scored_on_other_inputs(tmp_path, encoder, monkeypatch):
    load = studio.cg.load
    monkeypatch.setattr(studio.cg, "load", lambda source: load(source, encoder=encoder))
    kinds = {"Closing": "close my account", "Top up": "top up", "Lost": "my card is lost"}
    texts = [(f"{text} {'my ' * n}", name) for n in range(30) for name, text in kinds.items()]
    model = str(models.bert_folder(tmp_path / "bert"))
    job = studio.Job(model, ["Closing"], texts[:72], texts[:9])
    (tmp_path / "scratch").mkdir()
    [(finds, takes, estimate)] = studio.results(job, 15, tmp_path / "scratch")
    assert finds > takes + 50
    assert 0 < estimate <= 100

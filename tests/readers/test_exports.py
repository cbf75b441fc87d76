"""Examples as Roboflow and Label Studio export them."""

import csv
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classgraft.errors import ClassgraftWarning, InputError
from classgraft.readers.examples import read_examples

CLASSES = st.lists(st.sampled_from(["cat", "label", "image", "0", "a, b", "猫"]), unique=True)
ROWS = st.lists(CLASSES, min_size=1, max_size=5).filter(any)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LABEL_STUDIO_BASE_DATA_DIR", str(tmp_path / "store"))


def make(*paths, content=""):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")


def examples(source, modality="image"):
    items, labels = read_examples(source, None, modality)
    return sorted((str(item.value), label) for item, label in zip(items, labels, strict=True))


@settings(max_examples=40, derandomize=True)
@given(rows=ROWS, source=st.sampled_from(["train", "train/_classes.csv"]))
def test_roboflow_gives_an_example_for_each_mark(rows, source):
    names = sorted({name for row in rows for name in row})
    lines = [["filename", "Unlabeled", *(f'"{name}"' for name in names)]]
    for at, row in enumerate(rows):
        lines.append([f"{at}.jpg", int(not row), *(int(name in row) for name in names)])
    make("train/_classes.csv", content="\n".join(", ".join(map(str, line)) for line in lines))
    expected = [(f"train/{at}.jpg", name) for at, row in enumerate(rows) for name in row]
    assert examples(source) == sorted(expected)


def test_a_column_per_class_under_any_file_name():
    make("t.csv", content="id,text,spam,ham\n0,Buy,1,0\n1,Hi,0,1\n2,Hm,0,0\n")
    with pytest.warns(ClassgraftWarning, match="skipped 'Hm', with no class"):
        assert examples("t.csv", "text") == [("Buy", "spam"), ("Hi", "ham")]
    make("t.csv", content="text,label,checked\nBuy,1,0\n")
    assert examples("t.csv", "text") == [("Buy", "1")]


def test_roboflow_exports_that_cannot_be_used_say_why():
    make("e/train/a.jpg", "e/valid/b.jpg")
    make("e/train/_classes.csv", content="filename, cat, dog\na.jpg, 1, 2\n")
    with pytest.raises(InputError, match="the splits 'train', 'valid'"):
        examples("e")
    with pytest.raises(InputError, match="line 2 has '2' under 'dog'"):
        examples("e/train")


def export(form, key, answers, tag="choice", **data):
    """Write `answers`, which maps each input to what each of its annotators chose."""
    tasks, records = [], []
    for number, (value, choices) in enumerate(answers.items()):
        results = [{"from_name": tag, "type": "choices", "value": {"choices": c}} for c in choices]
        annotations = [{"result": [result], "was_cancelled": False} for result in results]
        annotations.append({"result": [], "was_cancelled": True})
        tasks.append({"id": number, "data": {key: value, **data}, "annotations": annotations})
        record = {key: value, **data, "id": number, "annotator": 1, "annotation_id": 1}
        records += [record | {tag: c[0] if len(c) == 1 else {"choices": c}} for c in choices]
        records += [] if choices else [record]
    if form != "min.csv":
        make(form, content=json.dumps(tasks if form == "full.json" else records))
        return form
    with Path(form).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, sorted({*records[0], tag}), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for record in records:
            several = isinstance(record.get(tag), dict)
            writer.writerow(record | ({tag: json.dumps(record[tag])} if several else {}))
    return form


FORMS = ["min.csv", "min.json", "full.json"]


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=25, derandomize=True)
@given(rows=ROWS, tag=st.sampled_from(["sentiment", "label", "my_tag"]), copies=st.integers(1, 2))
def test_label_studio_gives_an_example_for_each_choice(form, rows, tag, copies):
    answers = {f'Say "{at}",\nplease': [row] * copies * bool(row) for at, row in enumerate(rows)}
    expected = [(text, name) for text, row in zip(answers, rows, strict=True) for name in row]
    assert examples(export(form, "text", answers, tag), "text") == sorted(expected)


@pytest.mark.parametrize("form", FORMS)
def test_inputs_on_which_annotators_disagree_are_skipped(form):
    with pytest.warns(ClassgraftWarning, match="skipped 'b', on which the annotators disagree"):
        source = export(form, "text", {"a": [["x"]], "b": [["x"], ["y"]]})
        assert examples(source, "text") == [("a", "x")]


def test_an_imported_label_never_passes_for_the_annotation():
    answers = {"a": [["new"]]}
    assert examples(export("full.json", "text", answers, label="old"), "text") == [("a", "new")]
    with pytest.raises(InputError, match="'choice', 'label' that may hold the classes"):
        examples(export("min.csv", "text", answers, label="old"), "text")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("served", "file"),
    [
        ("/data/upload/3/0a1b2c3d-a_1.jpg", "upload/3/0a1b2c3d-a_1.jpg"),
        ("/data/upload/3/0a1b2c3d-a_1.jpg", "store/media/upload/3/0a1b2c3d-a_1.jpg"),
        ("/data/upload/3/0a1b2c3d-a_1.jpg", "images/0a1b2c3d-a_1.jpg"),
        ("http://localhost:8080/data/upload/3/0a1b2c3d-a_1.jpg", "photos/a (1).jpg"),
        ("/data/local-files/?d=pets/my%20cat.jpg", "pets/my cat.jpg"),
        ("/data/local-files/?d=home/pets/cat.jpg", "pets/cat.jpg"),
    ],
)
def test_uploads_are_found(form, served, file):
    make(file)
    [(path, _)] = examples(export(form, "image", {served: [["cat"]]}))
    assert Path(path).samefile(file)


@pytest.mark.parametrize(
    ("files", "message"),
    [([], "Found no such"), (["a.jpg"], "may be several"), (["x/a.jpg", "y/a.jpg"], "several")],
)
def test_an_upload_is_never_guessed(files, message):
    make(*files)
    answers = {f"/data/upload/1/0000000{n}-a.jpg": [["cat"]] for n in (1, 2)}
    with pytest.raises(InputError, match=message):
        examples(export("min.csv", "image", answers))


def test_a_taxonomy_gives_its_leaf_and_regions_are_refused():
    def task(kind, value):
        result = {"from_name": "tag", "type": kind, "value": value}
        return json.dumps([{"data": {"line": "Hi"}, "annotations": [{"result": [result]}]}])

    make("t.json", content=task("taxonomy", {"taxonomy": [["talk", "greeting"]]}))
    assert examples("t.json", "text") == [("Hi", "greeting")]
    make("t.json", content=task("labels", {"start": 0, "end": 2, "labels": ["PER"]}))
    with pytest.raises(InputError, match="no class of the whole input"):
        examples("t.json", "text")

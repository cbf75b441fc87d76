import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse

from classgraft.errors import InputError
from classgraft.readers.examples import read_examples, read_labels
from classgraft.readers.inputs import Item, from_arguments, read_features, read_inputs

JUNK = [
    *(".DS_Store", "._a.jpg", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg", "Thumbs.db"),
    *("@eaDir/a.jpg", "IMG_1.MOV", "IMG_1.AAE", "notes.txt"),
]
TEXTS = ["Where is my card?", "Hello, question", '"Declined" again, why']


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*paths, content=b""):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def names(items):
    return [item.name for item in items]


def texts(inputs):
    return [item.value for item in read_inputs(inputs, "text")]


def examples(inputs, labels=None, modality="image"):
    items, labels = read_examples(inputs, labels, modality)
    return list(zip(names(items), labels, strict=True))


def test_a_folder_gives_its_images_in_order_and_no_junk():
    expected = ["f/IMG_1.HEIC", "f/a.JPG", "f/b/deep/c.webp", "f/download", "f/empty.png"]
    make(*expected, *(f"f/{name}" for name in JUNK))
    make("f/download", content=b"\xff\xd8\xff\xe0")
    os.mkfifo("f/pipe.jpg")
    items = read_inputs("f", "image")
    assert names(items) == expected
    assert items[0].value == Path("f/IMG_1.HEIC")


def test_links_are_followed_but_not_round_in_circles():
    make("f/sub/a.jpg", "elsewhere/b.jpg")
    links = {"f/sub/up": "..", "f/top": "..", "f/self": "self", "f/x": "../elsewhere"}
    for link, target in (links | {"elsewhere/back": "../f", "f/z.jpg": "gone"}).items():
        Path(link).symlink_to(target)
    assert names(read_inputs("f", "image")) == ["f/sub/a.jpg", "f/x/b.jpg", "f/z.jpg"]


def test_images_in_any_mix():
    make("a.jpg", "f/b.jpg")
    make("f/list.txt", content="b.jpg\n")
    image = Image.new("RGB", (1, 1))
    items = read_inputs((value for value in ["./a.jpg", Path("f"), image, "f/list.txt"]), "image")
    assert names(items) == ["./a.jpg", "f/b.jpg", "image 3", "b.jpg"]
    assert [item.value for item in items[2:]] == [image, Path("f/b.jpg")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.txt", "\r\n\r\n".join(TEXTS)),
        ("t.csv", pd.DataFrame({"Text": TEXTS, "class": "x"}).to_csv(sep=";")),
        ("t.csv", pd.DataFrame({"text": TEXTS}).to_csv(index=False)),
        ("t.csv", "\n".join(["text", *TEXTS])),
        ("t.tsv", "".join(f"{text}\tx\n" for text in ["sentence", *TEXTS])),
        ("t.jsonl", pd.DataFrame({"id": 1, "text": TEXTS}).to_json(orient="records", lines=True)),
        ("t.json", pd.Series(TEXTS).to_json(orient="values")),
    ],
)
def test_texts_from_a_file_or_standard_input(monkeypatch, name, content):
    make(name, content=content)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert texts(Path(name)) == texts(from_arguments(["-"], "text")) == TEXTS


def test_an_argument_that_is_a_text_is_not_taken_for_a_file():
    make("help/a.txt", "t.csv", "sub/secret", content="inside")
    given = ["help", "-", ".", "/", "sub/secret", "missing.csv", "~x y", "a" * 9000, "a\0b"]
    for arguments in (given, ["see the attached report.csv"]):
        assert texts(from_arguments(arguments, "text")) == arguments
    assert texts(pd.Series(["t.csv"], index=[5])) == texts(Item("t.csv", "t.csv")) == ["t.csv"]
    assert texts(from_arguments(["help"], "text")) == ["inside"]
    assert from_arguments(["missing.csv"], "text") == [Path("missing.csv")]
    with pytest.raises(InputError, match="reads texts from"):
        from_arguments(["sub/secret"], "text")


@pytest.mark.parametrize(
    ("inputs", "modality", "message"),
    [
        (["fine", " "], "text", "Text 2 is empty"),
        ("", "text", "Text 1 is empty"),
        (pd.Series(["fine", None]), "text", "Input 2 is (nan|None)"),
        (Path("missing.csv"), "text", "no file or folder 'missing.csv'"),
        (Path("gap.csv"), "text", "line 3 has no text"),
        (pd.DataFrame({"text": ["a"]}), "text", "one column"),
        ("missing.jpg", "image", "no file or folder 'missing.jpg'"),
        ("", "image", "no file or folder ''"),
        ("f", "image", "no images in f"),
        (np.zeros((2, 8, 8, 3)), "image", "fromarray"),
    ],
)
def test_inputs_that_cannot_be_used_say_why(inputs, modality, message):
    make("gap.csv", "f/a.doc", content="text,class\na,x\n,y\n")
    with pytest.raises(InputError, match=message):
        read_inputs(inputs, modality)


def test_features_from_arrays_and_files():
    import torch

    rows = [[1, 0], [0, 2]]
    np.save("f.npy", np.array(rows, np.float16))
    tensor = torch.tensor(rows, dtype=torch.bfloat16, requires_grad=True)
    for source in (rows, "f.npy", pd.DataFrame(rows), sparse.csr_array(rows), tensor):
        features = read_features(source)
        assert features.tolist() == rows and features.dtype in (np.float32, np.float64)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([1.0, 2.0], r"shape \(2,\)"),
        ([[1], [1, 2]], "one length"),
        ([[1], [np.inf]], "row 1"),
        (["a.jpg"], "not images or texts"),
        ("pickled.npy", r"not a \.npy file of numbers"),
        ("missing.npy", "No such file"),
    ],
)
def test_features_that_cannot_be_used_say_why(source, message):
    np.save("pickled.npy", np.array([[{}]]))
    with pytest.raises(InputError, match=message):
        read_features(source)


def test_class_folders():
    make("e/Red_Panda/trip/a.jpg", "e/cafe\u0301/b.png", "e/empty/.DS_Store", "more/train/c.jpg")
    make(*(f"{folder}/{name}" for name in JUNK for folder in ("e", "e/Red_Panda")))
    assert [label for _, label in examples(["e", "more"])] == ["Red_Panda", "café", "train"]


def test_class_folders_of_texts():
    make("e/pos/a.txt", "e/README.md", content="Two\nlines\n")
    assert read_examples("e", None, "text") == ([Item("e/pos/a.txt", "Two\nlines")], ["pos"])


def test_paths_in_a_table_start_at_the_table():
    make("d/img/a.jpg", "img/a.jpg", "d/cafe\u0301.jpg")
    make("d/t.csv", content="Label;Image path\ncat;img\\a.jpg\n007;café.jpg\n")
    items, labels = read_examples("d/t.csv", None, "image")
    assert items[0].value == Path("d/img/a.jpg") and items[1].value.exists()
    assert labels == ["cat", "007"]


@pytest.mark.parametrize(
    "content",
    [
        "text,label\nHi,question\n",
        "name,message,class\nAda,Hi,question\n",
        "text,name,split\nHi,question,train\n",
        '{"text": "Hi", "label": 3, "label_text": "question"}',
    ],
)
def test_the_class_column_of_a_table(content):
    make("t.csv", content=content)
    assert examples("t.csv", modality="text") == [("Hi", "question")]


def test_inputs_with_labels():
    make("f/a.jpg", "f/b.jpg", "t.csv")
    assert examples("f", "cat") == [("f/a.jpg", "cat"), ("f/b.jpg", "cat")]
    assert examples("f", np.array([3, 4])) == [("f/a.jpg", "3"), ("f/b.jpg", "4")]
    assert [label for _, label in examples(["f", "f/a.jpg"], ["x", "y"])] == ["x", "x", "y"]
    assert examples(pd.Series(["t.csv"]), ["a"], "text") == [("t.csv", "a")]
    labels = pd.Series(["a", "b"], index=[1, 0])
    assert examples(["t.csv", "f/"], labels, "text") == [("t.csv", "a"), ("f/", "b")]
    for bad, message in (
        (["a"], "1 labels for 2"),
        (["a", np.nan], "Label 2"),
        ([[1], [0]], "Label 1"),
    ):
        with pytest.raises(InputError, match=message):
            read_labels(bad, 2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("loose", "outside any class folder: 'a.jpg'"),
        ("set", "the splits 'test', 'train'"),
        ("bare", "holds no images"),
        ("gap.csv", "line 2 has no class"),
        ("two.csv", "one headed 'class'"),
        ("missing", "no file or folder"),
        ([Image.new("L", (1, 1))], "no labels"),
    ],
)
def test_examples_that_cannot_be_used_say_why(source, message):
    make("loose/a.jpg", "loose/cat/b.jpg", "set/train/cat/a.jpg", "set/test/cat/a.jpg", "bare/x/.y")
    make("gap.csv", content="path,class\na.jpg,\n")
    make("two.csv", content="path,category,species\na.jpg,bird,heron\n")
    with pytest.raises(InputError, match=message):
        read_examples(source, None, "image")

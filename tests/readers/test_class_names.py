"""Names for the rows of a head, as libraries and people write them."""

import json
import pprint
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from classgraft.errors import ClassgraftWarning, InputError
from classgraft.readers.class_names import ordered_names
from classgraft.readers.classes import read_knowledge, read_names


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")

    def read(text, name="names.txt", reader=read_names):
        (folder / name).write_text(text, encoding="utf-8")
        return reader(folder / name)

    return read


def by_row(names):
    return dict(enumerate(names))


def by_name(names):
    return {name: row for row, name in enumerate(names)}


def label_map(names):
    item = 'item {{\n  name: "/m/{0}"\n  id: {0}\n  display_name: "{1}"\n}}\n'
    return "".join(item.format(row, name) for row, name in [*enumerate(names, 1)][::-1])


FORMS = {
    "list.json": json.dumps,
    "idx_to_class.json": lambda names: json.dumps(by_row(names)),
    "class_to_idx.json": lambda names: json.dumps(by_name(names)),
    "sorted_class_indices.json": lambda names: json.dumps(by_name(names), sort_keys=True),
    "quoted_label2id.json": lambda names: json.dumps({n: str(r) for r, n in enumerate(names)}),
    "config.json": lambda names: json.dumps(
        {"architectures": ["Net"], "id2label": by_row(names), "label2id": {}, "lr": 0.1}
    ),
    "settings.json": lambda names: json.dumps({"data": {"classes": names}, "size": [8, 8]}),
    "coco.json": lambda names: json.dumps(
        {
            "images": [{"id": 1}],
            "categories": [{"id": row, "name": name} for row, name in enumerate(names)][::-1],
        }
    ),
    "list.yaml": yaml.safe_dump,
    "class_to_idx.yml": lambda names: yaml.safe_dump(by_name(names), sort_keys=False),
    "map.yaml": lambda names: yaml.safe_dump({"path": "..", "names": by_row(names)}),
    "data.yaml": lambda names: f"# Ours\ntrain: a/b\nnc: {len(names)}\nnames: {names}\n",
    "yaml.txt": lambda names: yaml.safe_dump({"nc": len(names), "names": names}),
    "list.txt": repr,
    "tuple.txt": lambda names: repr(tuple(names)),
    "dict.txt": lambda names: pprint.pformat(by_row(names), width=20),
    "class_indices.txt": lambda names: repr(by_name(names)),
    "printed.json": lambda names: repr(by_row(names)),
    "array.txt": lambda names: str(np.array(names)),
    "array_repr.txt": lambda names: repr(np.array(names)),
    "printed.txt": lambda names: f"Classes: {names}",
    "records.json": lambda names: json.dumps(
        {r: {"name": n} for r, n in [*enumerate(names)][::-1]}
    ),
    "ids.json": lambda names: json.dumps({n: {"id": r} for r, n in [*enumerate(names)][::-1]}),
    "scalars.txt": lambda names: repr(list(np.array(names))),
    "labels.py": lambda names: f"# Ours\nCLASSES = {json.dumps(names, indent=4)}\n",
    "labels.txt": lambda names: "".join(f"{row} {name}\n" for row, name in enumerate(names)),
    "colons.txt": lambda names: "".join(f"{name}: {row}\n" for row, name in enumerate(names)),
    "label_map.pbtxt": label_map,
}
NAMES = st.lists(
    st.sampled_from(["no", "on", "null", "007", "Class 1", "lady's slipper", "a, b", "猫", "names"])
    | st.from_regex(r"[a-zé]{3,6}( [A-Z][a-z]{2})?", fullmatch=True),
    min_size=2,
    max_size=12,
    unique_by=lambda name: name[:2],
)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=15, derandomize=True)
@given(names=NAMES)
def test_every_form_gives_the_names_in_row_order(read, form, names):
    assert read(FORMS[form](names), form) == names


def test_a_record_may_be_of_a_class_that_is_called_names(read):
    assert read(FORMS["ids.json"](["cat", "names"]), "ids.json") == ["cat", "names"]


@pytest.mark.parametrize("form", [form for form in FORMS if form != "colons.txt"])
@pytest.mark.parametrize(("first", "count"), [(0, 3), (1, 3), (0, 12), (1, 12), (1, 102)])
def test_numbered_folders_keep_the_order_that_training_gave_them(read, form, first, count):
    names = sorted(str(first + number) for number in range(count))
    assert read(FORMS[form](names), form) == names


@settings(derandomize=True)
@given(st.permutations([str(number) for number in range(5)]))
def test_maps_in_memory_either_way_round(names):
    assume(names != sorted(names))
    for value in (names, np.array(names), by_row(names), by_name(names)):
        assert ordered_names(value) == read_names(value) == names
        checkpoint = {"state_dict": {"w": np.ones(2)}, "hyper_parameters": {"CLASSES": value}}
        assert ordered_names(checkpoint) == names


@pytest.mark.parametrize(
    "value",
    [
        *(3, "cat", [], [None], {"a": 0, "b": 2}, {"config": {"fold": 0}}),
        {"a": {"names": ["x"]}, "b": {"names": ["y"]}},
    ],
)
def test_a_value_with_no_sure_names_gives_none(value):
    assert ordered_names(value) is None


def test_keras_imagenet_index(read):
    index = {"1": ["n01443537", "goldfish"], "0": ["n01440764", "tench"]}
    assert read(json.dumps(index), "i.json") == ["n01440764 tench", "n01443537 goldfish"]


def test_numbers_that_may_be_folder_names_get_a_notice(read):
    with pytest.warns(ClassgraftWarning, match="may be 1, 10, 11, 2"):
        assert read(json.dumps(dict(enumerate("abcdefghij", 1))), "n.json") == list("abcdefghij")


@pytest.mark.parametrize(
    ("text", "name", "names"),
    [
        ("0 Class 1\n1 Class 2\n", "mine.txt", ["Class 1", "Class 2"]),
        ("0 thumbs up\n1 thumbs down\n", "labels.txt", ["thumbs up", "thumbs down"]),
        ("0 cats\n1 dog\n", "mine.txt", ["cats", "dog"]),
        ("cat 0\ndog 1\n", "mine.txt", ["cat", "dog"]),
        ("name,index\ndog,1.0\ncat,0.0\n", "t.csv", ["cat", "dog"]),
        ("name,target\ndog,1\ncat,0\n", "t.csv", ["cat", "dog"]),
        ("name,encoded\ndog,1.0\ncat,0.0\n", "t.csv", ["cat", "dog"]),
        ("1: 'dog',\n0: 'cat'\n", "mine.txt", ["cat", "dog"]),
        ('"cat"\n"dog"\n', "mine.txt", ["cat", "dog"]),
        ("cat, dog\n", "mine.txt", ["cat", "dog"]),
        *(
            (f"{line.format(1)}dog\n{line.format(0)}cat", "mine.txt", ["cat", "dog"])
            for line in ("Class {}: ", "[{}] ", "{}|", "{} = ", "{} -> ")
        ),
    ],
)
def test_numbered_lines(read, text, name, names):
    assert read(text, name) == names


@pytest.mark.parametrize(
    "names",
    [
        ["0 people", "1 person"],
        ["0 people", "1 person", "2 or more"],
        ["0 children", "1 child", "2 children"],
        ["0 cavities found", "1 cavity found"],
        ["Level 0", "Level 1", "Level 2"],
        ["1:1", "1:2", "2:3"],
        ["08:00", "09:01"],
        ["Room: 0", "Room: 1"],
        ["Apollo 11", "Boeing 747"],
        ["[background]", "Billing: refund", "<img src=x>", "=1+1"],
    ],
)
def test_lines_that_are_names_stay_as_typed(read, names):
    assert read("\n".join(names), "labels.txt") == names


@pytest.mark.parametrize("reader", [read_names, read_knowledge])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "train: a\nval: b\nnc: 3\n"),
        ("data.txt", "train: a\nval: b\nnc: 3\n"),
        ("data.yaml", "names:\n  0: cat\n  2: dog\n"),
        ("data.yaml", "names: [cat, dog\n"),
        ("obj.data", "classes = 2\ntrain = a.txt\nnames = obj.names\n"),
        ("c.toml", '[data]\nclasses = ["cat", "dog"]\nsize = 8\n'),
        ("c.xml", "<labels>\n<label>cat</label>\n<label>dog</label>\n</labels>\n"),
        ("c.js", "export const C = {\n  0: 'cat',\n  1: 'dog',\n}\n"),
        ("config.json", '{"model_type": "vit", "num_labels": 2}'),
        ("config.json", '{"model_type": "vit", "id2label": {"0": "cat", "1": null}}'),
        ("gaps.json", '{"cat": 0, "dog": 2}'),
        ("folders.json", '{"1": 0, "2": 1, "3": "n/a"}'),
        ("folders.json", '{"0": 0, "1": 1, "2": NaN}'),
        ("folders.yaml", "1: 0\n2: 1\n3: 3\n"),
        ("set.txt", "{'cat', 'dog'}"),
        ("cut.txt", "{0: 'cat',\n 1: 'do"),
        ("gaps.txt", "0: cat\n2: dog\n"),
        ("gaps.txt", "0 cat\n2 dog\n"),
        ("gaps.pbtxt", "item { id: 1 name: 'cat' }\nitem { id: 3 name: 'dog' }\n"),
        ("index.csv", "index\n0\n1\n"),
    ],
)
def test_anything_else_is_refused(read, reader, name, text):
    with pytest.raises(InputError, match=name):
        read(text, name, reader)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("n.py", "names = ['a', open('ran', 'w').name]"),
        ("n.yaml", "names: !!python/object/apply:builtins.open [[ran], w]"),
    ],
)
def test_no_code_in_a_file_of_names_runs(read, tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        read(text, name)
    assert not list(Path().iterdir())


PIECES = [*"\n\n []{}():,'\"-#=&*01a", "names", "item", "id: 1", "name: 'a'", "\n  "]


@settings(max_examples=300, derandomize=True)
@given(
    st.lists(st.sampled_from(PIECES), max_size=20).map("".join),
    st.sampled_from([".txt", ".yaml", ".py", ".pbtxt", ".json"]),
)
def test_any_text_gives_names_or_our_error(read, text, suffix):
    try:
        assert all(isinstance(name, str) and name for name in read(text, f"any{suffix}"))
    except InputError as error:
        assert f"any{suffix}" in str(error)

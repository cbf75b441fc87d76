import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classgraft.errors import ClassgraftWarning, InputError
from classgraft.outputs import write_table
from classgraft.readers.classes import is_table, read_knowledge, read_names
from classgraft.readers.examples import read_examples
from classgraft.readers.inputs import read_inputs
from classgraft.readers.tables import read_table

CLEAN = 'name,description\nCrème brûlée,"sweet, with ""burnt"" sugar"\nzebra,\nlabel,a tag\n'
DESCRIBED = {"Crème brûlée": 'sweet, with "burnt" sugar', "zebra": None, "label": "a tag"}
SEMICOLONS = 'name;description\nCrème brûlée;"sweet, with ""burnt"" sugar"\nzebra;\nlabel;a tag\n'
RECORDS = [{"name": name, "description": text} for name, text in DESCRIBED.items()]
ROWS = [["name", "description"], *map(list, DESCRIBED.items())]


@pytest.fixture
def file(tmp_path):
    def write(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def workbook(tmp_path):
    def write(*sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for rows in sheets:
            sheet = book.create_sheet()
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return write


def descriptions(knowledge):
    facts = read_knowledge(knowledge)
    assert all(fact.vector is None for fact in facts)
    return {fact.name: fact.description for fact in facts}


def vectors(knowledge):
    return {fact.name: fact.vector.tolist() for fact in read_knowledge(knowledge)}


FORMS = {
    "clean.csv": CLEAN,
    "semicolons.csv": SEMICOLONS,
    "tabs.tsv": SEMICOLONS.replace(";", "\t"),
    "unquoted-tabs.txt": "".join(f"{name}\t{text or ''}\n" for name, text in ROWS),
    "byte-order-mark.csv": CLEAN.encode("utf-8-sig"),
    "utf-16-without-a-mark.csv": CLEAN.encode("utf-16-le"),
    "excel-unicode.txt": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "crlf.CSV": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "title.csv": "Our classes, spring\n\n" + CLEAN,
    "title-like-a-heading.csv": "Classes,\n" + CLEAN,
    "details.csv": "Name:,Zoo export\nDate:,today\n\n" + CLEAN,
    "sep.csv": "sep=;\n" + SEMICOLONS,
    "empty-rows.csv": CLEAN.replace("zebra", "\n,\n  \nzebra") + ",\n,\n",
    "headings.csv": CLEAN.replace("name,description", "Class Name , DESCRIPTION"),
    "empty-columns.csv": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "short-row.csv": CLEAN.replace("zebra,", "zebra"),
    "joined.csv": CLEAN.replace("zebra", "\nname,description\nzebra"),
    "no-break-space.csv": CLEAN.replace("Crème ", "Cre\u0300me\xa0"),
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "markdown.txt": "| name | description |\n|---|---|\n"
    + "".join(f"| {name} | {text or ''} |\n" for name, text in DESCRIBED.items()),
    "index.csv": pd.DataFrame(RECORDS).assign(role="new", class_id=[7, 8, 9]).to_csv(),
    "records.json": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"version": 1, "classes": RECORDS}),
    "mapping.json": json.dumps(DESCRIBED, indent=2),
    "columns.json": json.dumps(pd.DataFrame(RECORDS).fillna("").to_dict("list")),
    "pandas.json": pd.DataFrame(RECORDS).to_json(),
    "wrapped-mapping.json": json.dumps({"classes": DESCRIBED}),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_table_reads_like_the_clean_one(file, name):
    assert descriptions(str(file(FORMS[name], name))) == DESCRIBED


@pytest.mark.parametrize(
    "sheets",
    [
        [ROWS],
        [[["Our classes"], [], *([None, *row] for row in ROWS)]],
        [[["Read me first"]], ROWS, []],
    ],
)
def test_workbooks(workbook, sheets):
    assert descriptions(workbook(*sheets)) == DESCRIBED


def test_two_sheets_with_a_table_are_ambiguous(workbook):
    with pytest.raises(InputError, match="several sheets: 'Sheet', 'Sheet1'"):
        read_knowledge(workbook(ROWS, ROWS))


def as_excel_saves(path, text):
    """Excel puts text in a table of shared strings, which openpyxl does not write."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    space = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    parts["xl/sharedStrings.xml"] = f'<sst xmlns="{space}"><si><t>{text}</t></si></sst>'
    for name, old, new in (
        ("xl/worksheets/sheet1.xml", '"inlineStr"><is><t>?</t></is>', '"s"><v>0</v>'),
        ("[Content_Types].xml", "</Types>", '<Override PartName="/xl/sharedStrings.xml"/></Types>'),
    ):
        parts[name] = parts[name].replace(old, new.replace("/>", f' ContentType="{kind}"/>'))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("stored", "text"),
    [
        ("tile_x005F_x0012_y0034.png", "tile_x0012_y0034.png"),
        ("tile_x005F_x0034_y0012.png", "tile_x0034_y0012.png"),
        ("tile_x005F_x000D_y00FF.png", "tile_x000D_y00FF.png"),
        ("two_x000D_\nlines_x000D_", "two\r\nlines"),
    ],
)
def test_a_workbooks_text_is_unescaped_once_whoever_wrote_it(workbook, tmp_path, stored, text):
    def read(path):
        return read_table(path, ["path"]).rows

    assert read(as_excel_saves(workbook([["path"], ["?"]]), stored)) == [[text]]
    assert read(workbook([["path"], [stored]])) == [[text]]
    write_table(tmp_path / "ours.xlsx", ["path"], [[text.replace("\r", "")]])
    assert read(tmp_path / "ours.xlsx") == [[text.replace("\r", "")]]


NAMES = ["tench, Tinca tinca", "AC/DC", '12" vinyl', "label", "猫"]
LISTS = {
    "plain.txt": "\n".join(NAMES),
    "spaced.txt": " \n\n".join(NAMES),
    "headed.txt": "\n".join(["Name", *NAMES]),
    "class.txt": "\n".join(["class", *NAMES]),
    "label.txt": "\n".join(["Our classes", "", "Label", *NAMES]),
    "label-and-notes.txt": "label\tnotes\n" + "\n".join(NAMES).replace("\n", "\tnew\n", 1),
    "plain.csv": "\n".join(NAMES),
    "unquoted.csv": "\n".join(["name", *NAMES]),
    "titled.csv": "\n".join(["Classes", "", "name", *NAMES]),
    "quoted.csv": pd.DataFrame({"class": NAMES}).to_csv(index=False),
    "numbered.txt": "".join(f"{row} {name}\n" for row, name in enumerate(NAMES)),
    "list.json": json.dumps(NAMES),
    "config.json": json.dumps({"id2label": dict(reversed(list(enumerate(NAMES)))), "size": [1]}),
    "label2id.json": json.dumps({name: NAMES.index(name) for name in sorted(NAMES)}),
}


@pytest.mark.parametrize("name", LISTS)
def test_every_form_of_a_list_of_names(file, name):
    path = file(LISTS[name], name)
    assert read_names(path) == list(descriptions(path)) == NAMES


def test_names_follow_their_row_numbers_and_may_repeat(file):
    expected = ["crane", "cat", "crane"]
    assert read_names(file("index,name\n1,cat\n0,crane\n2,crane\n")) == expected
    assert read_names({1: "cat", 0: "crane", 2: "crane"}) == expected
    assert read_names(np.array(expected)) == expected
    assert read_names(file("1 star\n2 stars\n", "t.txt")) == ["1 star", "2 stars"]
    with pytest.raises(InputError, match="row order"):
        read_names({"cat", "dog"})


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("name\n2 door\n1 door cabrio", ["2 door", "1 door cabrio"]),
        ("2 door\n4 door cabrio", ["2 door", "4 door cabrio"]),
        ("1,5 l bottle\n2,25 l jug", ["1,5 l bottle", "2,25 l jug"]),
        ("2:1 mix\n1:3 scale", ["2:1 mix", "1:3 scale"]),
        ("2. door\n1. door cabrio", ["door cabrio", "door"]),
        ("1\tcat\n2\tdog", ["cat", "dog"]),
        ("".join(f"{n} {c}\n" for n, c in enumerate("abcdefghij", 1)), list("abcdefghij")),
        ("class\n2\n1\n3", ["2", "1", "3"]),
        ("label,intent\n1,refund\n0,top up", ["top up", "refund"]),
        ('["2 door", "1 door cabrio"]', ["2 door", "1 door cabrio"]),
        ('{"1": "1 door cabrio", "0": "2 door"}', ["2 door", "1 door cabrio"]),
        ('{"1": 0, "3": 1, "2": 2}', ["1", "3", "2"]),
    ],
)
def test_a_number_is_dropped_only_where_it_numbers_the_rows(file, text, names):
    assert read_names(file(text, "t.txt")) == names


@pytest.mark.parametrize(
    "text",
    ["2 door\n1 door cabrio", "1 bedroom\n2 bath", "0 door quad\n1 door van", "product\nrefund"],
)
def test_a_list_that_can_be_read_two_ways_is_refused(file, text):
    with pytest.raises(InputError, match=r"line 1: .* may be .*'name'"):
        read_names(file(text, "t.txt"))


@settings(max_examples=200)
@given(
    st.permutations([1, 2, 3]),
    st.lists(st.sampled_from(["door", "door van", "star", "l jug", "Up"]), min_size=3, max_size=3),
    st.sampled_from(["", "name\n", "class\n", "Label\n"]),
    st.sampled_from([".txt", ".csv"]),
)
def test_names_that_count_things_are_never_changed(tmp_path_factory, counts, things, top, suffix):
    names = [f"{count} {thing}" for count, thing in zip(counts, things, strict=True)]
    path = tmp_path_factory.getbasetemp() / f"counts{suffix}"
    path.write_text(top + "\n".join(names))
    try:
        assert read_names(path) == names
    except InputError as error:
        assert not top and "may be part of the name" in str(error)


ATTRIBUTES = {"zebra": [0.5, 1350.0, 0.0], "heron": [-0.125, 1.5, 1.0]}


@pytest.mark.parametrize(
    "text",
    [
        "name,a,b,c\nzebra,0.5,1350,0\nheron,-0.125,1.5,1",
        "name;a;b;c\nzebra;0,5;1.350;nein\nheron;-0,125;1,5;ja",
        "name;a;b;c\nzebra;0,5;1\u202f350,0;FALSE\nheron;−0,125;1,500;TRUE",
        'name,a,b,c\nzebra,50%,"1,350",No\nheron,-12.5 %,1.5e0,Yes',
        "ID,name,role,a,b,c\n1,zebra,known,.5,1350,n\n2,heron,new,-0.125,1.5,y",
        "name,a,b,c\n,-,-,-\nzebra,0.5,1350,0\nheron,-0.125,1.5,1\nTotal,0.375,1351.5,",
    ],
)
def test_numbers_however_they_are_spelled(file, text):
    assert vectors(file(text)) == ATTRIBUTES
    assert read_knowledge(file(text))[0].columns == ("a", "b", "c")


def test_vectors_from_workbooks_json_and_python(file, workbook):
    rows = [["name", "a", "b", "c"], ["zebra", 0.5, 1350, False], ["heron", -0.125, "1.5", True]]
    named = {name: dict(zip("abc", row, strict=True)) for name, row in ATTRIBUTES.items()}
    bare = file(json.dumps(ATTRIBUTES), "bare.json")
    for knowledge in (workbook(rows), bare, file(json.dumps(named), "t.json"), ATTRIBUTES, named):
        assert vectors(knowledge) == ATTRIBUTES
    assert read_knowledge(bare)[0].columns is None
    assert vectors(file('{"0": [1, 2], "1": [3, 4]}', "t.json")) == {"0": [1, 2], "1": [3, 4]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "name,a,b\nx,1,2\ny,,3", r"line 3 \('y'\), column 'a' is empty"),
        ("t.csv", "name,a,b\nx,1,2\ny,tall,3", r"line 3 \('y'\), column 'a': 'tall' is not"),
        ("t.csv", "name,a\nx,1\ny,NaN", "column 'a': 'NaN' is not"),
        ("t.csv", "name,a,b\nx,1,2\ny\nz,,", r"line 3 \('y'\), column 'a' is empty"),
        ("t.csv", "name;a\nx;1,234\ny;2", "'1,234' may be 1.234 or 1234"),
        ("t.csv", "name;a\nx;1.234\ny;2", "'1.234' may be 1.234 or 1234"),
        ("t.csv", "name,a\nx,0,5", "line 2: '5' lies beyond the last column"),
        ("t.csv", "name,a,a\nx,1,2", "two columns named 'a'"),
        ("t.csv", "name,description\nzebra,striped, wild", "Quote any cell"),
        ("t.csv", 'name,description\na,"open\nb,c\n', "line 2 has a quote"),
        ("t.csv", "name,description\n,striped", "line 2 has no name"),
        ("t.csv", "zebra,striped\nokapi,shy", "none is headed 'name'"),
        ("t.txt", "zebra\tstriped\nokapi\tshy", "columns but no header"),
        ("t.csv", "address\nname\ndate", "line 2: 'name' may be a heading or an entry"),
        ("t.csv", "cat\n\nlabel\n\ndog", "line 3: 'label' may be a heading or an entry"),
        ("t.csv", "description\nstriped", "line 1: 'description' may be a heading"),
        ("t.csv", "name,description\n", "lists no class"),
        ("t.json", '{"x": [1, 2], "y": [1]}', r"\('y'\), column 'vector\[1\]' is empty"),
        ("t.json", '{"x": "a", "x": "b"}', "'x' twice"),
        ("t.json", '{"0": "cat", "2": "dog"}', "with no gaps"),
        ("t.json", json.dumps(ROWS), "list of lists"),
        ("t.json", '["a",\n// b\n]', "line 2"),
        ("t.json", "[" * 100_000, "nested too deeply"),
        ("t.xlsx", "PK\x03\x04cut", "damaged"),
    ],
    ids=lambda value: value[:30],
)
def test_a_table_that_cannot_be_used_says_why(file, name, text, message):
    with pytest.raises(InputError, match=message):
        read_knowledge(file(text, name))


@pytest.mark.parametrize("text", ["name,about\nzebra,striped", "name,description,mass\na,b,3 kg"])
def test_a_column_that_looks_meant_for_use_gets_a_notice(file, text):
    with pytest.warns(ClassgraftWarning, match=r"'(about|mass)' is not used"):
        read_knowledge(file(text))


def test_knowledge_from_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pagoda").mkdir()
    for name in ("pagoda", "St. Bernard", "../x", "~tilde", "x" * 500):
        assert not is_table(name)
        assert descriptions(name) == {name: None}
    assert descriptions(DESCRIBED) == descriptions(DESCRIBED.items()) == DESCRIBED
    assert descriptions(pd.Series({"a": "one"})) == {"a": "one"}
    assert descriptions(pd.Series(["a", "b"])) == {"a": None, "b": None}
    assert descriptions({"zebra": ["stripes", "a mane"]}) == {"zebra": "stripes, a mane"}


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ("missing.csv", r"missing\.csv: No such file"),
        (["a", " "], "not a class name"),
        ([None], "not a class name"),
        ({"a": [1, 2], "b": [1]}, "1 for 'b' and 2 for 'a'"),
        ({"a": [1, np.nan]}, "'a' has nan"),
        ({"a": np.ones((2, 2))}, "one row of numbers"),
    ],
)
def test_knowledge_that_cannot_be_used_says_why(knowledge, message):
    with pytest.raises(InputError, match=message):
        read_knowledge(knowledge)


PIECES = [
    *"\n\n\n,,,;\t|\"' 01-%é\0",
    "name",
    "text",
    "class",
    "description",
    "1,234",
    "Total",
    "y",
]
KEYS = st.sampled_from(["name", "text", "class", "classes", "id2label", "0", "1", "a", ""])
json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(0, 2) | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)
contents = (
    st.binary()
    | st.lists(st.sampled_from(PIECES), max_size=40).map("".join).map(str.encode)
    | json_values.map(json.dumps).map(str.encode)
)
READERS = [
    read_knowledge,
    read_names,
    lambda path: read_inputs(path, "text"),
    lambda path: read_examples(path, None, "text")[0],
    lambda path: read_examples(path, None, "image")[0],
]


@pytest.mark.filterwarnings("ignore::classgraft.errors.ClassgraftWarning")
@settings(max_examples=500)
@given(content=contents, suffix=st.sampled_from([".csv", ".txt", ".json"]))
def test_any_table_loads_or_raises_our_error(tmp_path_factory, content, suffix):
    path = tmp_path_factory.getbasetemp() / f"any{suffix}"
    path.write_bytes(content)
    for read in READERS:
        try:
            assert read(path)
        except InputError as error:
            assert str(error).endswith(".")

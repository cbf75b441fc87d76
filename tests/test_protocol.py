"""The benchmark reader, the protocol and its command, on small files in the benchmark's format."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from benchmarks.tasks import Rows, few_shot
from classgraft import InputError, protocol
from classgraft.cli import main

BIRDS = "Tern Wren Crow Auk Jay Gull Lark Kite Rook Owl Swift Finch Heron Dove Coot Loon"
NAMES = [f"{number:03}.{name}" for number, name in enumerate(BIRDS.split(), 1)][::-1]
NEW = [1, 6, 7, 12]
PER_CLASS = 16


def fields():
    """The fields of both files, in which the features follow from the attributes."""
    random = np.random.default_rng(0)
    attributes = random.random((len(NAMES), 8))
    labels = random.permutation(np.repeat(range(len(NAMES)), PER_CLASS))
    features = attributes[labels] @ random.normal(size=(8, 24))
    features += random.normal(scale=0.5, size=features.shape)
    is_new, held = np.isin(labels, NEW), np.arange(len(labels)) % 4 == 0

    def located(chosen):
        return (1 + np.flatnonzero(chosen)).astype(np.uint16)[:, None]

    return {
        "features": features.T,
        "labels": (labels + 1).astype(np.uint8)[:, None],
        "att": attributes.T,
        "allclasses_names": np.array(NAMES, object)[:, None],
        "trainval_loc": located(~is_new & ~held),
        "test_seen_loc": located(~is_new & held),
        "test_unseen_loc": located(is_new),
    }


FIELDS = fields()


def write(folder, **changes):
    present = {name: value for name, value in (FIELDS | changes).items() if value is not None}
    images = {name: present.pop(name) for name in ("features", "labels") if name in present}
    savemat(folder / "res101.mat", images)
    savemat(folder / "att_splits.mat", present)
    return folder


@pytest.fixture
def benchmark(tmp_path):
    return protocol.read_benchmark(write(tmp_path))


def nearest_example(trial):
    distances = np.linalg.norm(trial.test[:, None] - trial.examples.features, axis=2)
    new = range(trial.n_known, len(trial.classes))
    return -np.column_stack([distances[:, trial.examples.labels == c].min(axis=1) for c in new])


def test_every_image_keeps_its_class_and_every_class_its_attributes(benchmark):
    assert benchmark.classes[benchmark.n_known :] == tuple(NAMES[number] for number in NEW)
    numbers = np.array([NAMES.index(name) for name in benchmark.classes])
    assert_allclose(benchmark.knowledge, FIELDS["att"].T[numbers], rtol=1e-6)
    for examples, field in [
        (benchmark.train, "trainval_loc"),
        (benchmark.test_known, "test_seen_loc"),
        (benchmark.test_new, "test_unseen_loc"),
    ]:
        images = FIELDS[field].ravel() - 1
        assert_allclose(examples.features, FIELDS["features"].T[images], rtol=1e-6)
        assert_array_equal(numbers[examples.labels] + 1, FIELDS["labels"].ravel()[images])


def test_files_as_scipy_writes_them_from_lists_read_the_same(benchmark, tmp_path):
    flat = {name: FIELDS[name].ravel().astype(float) for name in ("labels", "trainval_loc")}
    write(tmp_path, allclasses_names=NAMES, **flat)
    (tmp_path / "res101.mat").rename(tmp_path / "vit.mat")
    again = protocol.read_benchmark(tmp_path, tmp_path / "vit.mat")
    assert again.classes == benchmark.classes
    assert_array_equal(again.train.labels, benchmark.train.labels)


@pytest.mark.parametrize("field", FIELDS)
def test_a_missing_field_is_named(tmp_path, field):
    with pytest.raises(InputError, match=rf"\.mat lacks {field}\."):
        protocol.read_benchmark(write(tmp_path, **{field: None}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": FIELDS["labels"] - 1}, "labels holds 0. The classes count from 1 to 16"),
        ({"test_seen_loc": [9999]}, "test_seen_loc holds 9999"),
        ({"trainval_loc": [1.5]}, "trainval_loc holds 1.5"),
        ({"test_unseen_loc": []}, "test_unseen_loc must be .* not empty"),
        ({"features": FIELDS["features"].T}, r"features is \(256, 24\).* per label: 256"),
        ({"features": FIELDS["features"] * np.nan}, "features must be .* finite"),
        ({"att": FIELDS["att"][:, 1:]}, "att is .* per class name: 16"),
        ({"allclasses_names": np.arange(16)}, "allclasses_names must hold one string"),
        ({"labels": np.sort(FIELDS["labels"], axis=0)}, "in both trainval_loc and test_unseen"),
        ({"test_seen_loc": FIELDS["test_unseen_loc"]}, "in test_seen_loc but not in trainval"),
    ],
)
def test_a_field_that_does_not_fit_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        protocol.read_benchmark(write(tmp_path, **changes))


@pytest.mark.parametrize("kept", [0, 60, 2000])
def test_a_truncated_file_is_named(tmp_path, kept):
    path = write(tmp_path) / "res101.mat"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"Cannot read .*res101\.mat"):
        protocol.read_benchmark(tmp_path)


@pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")
@pytest.mark.parametrize("method", ["paper", "auto"])
def test_the_built_in_methods_learn(benchmark, method):
    zero, four = protocol.run(benchmark, method, shots=[4, 0])
    assert (len(zero.draws["new_only"]), len(four.draws["new_only"])) == (1, 3)
    assert zero.mean() > 2 * 100 / len(NEW)
    assert four.mean() > 70
    assert zero.mean("known") > 50


def test_a_function_gets_the_draws_of_the_projects_own_benchmarks(benchmark):
    trials = []
    results = protocol.run(benchmark, lambda t: trials.append(t) or nearest_example(t), shots=[2])
    assert list(results[0].draws) == ["new_only"]
    assert results[0].mean() > 70
    new = benchmark.test_new
    for draw, trial in enumerate(trials):
        examples, rest = few_shot(Rows(new.features, new.labels, np.arange(len(new))), 2, draw)
        assert_array_equal(trial.examples.features, examples.features)
        expected = np.concatenate([benchmark.test_known.features, rest.features])
        assert_array_equal(np.unique(trial.test, axis=0), np.unique(expected, axis=0))


def test_figures_are_averaged_over_classes(benchmark):
    def always_last(trial):
        return np.tile(np.arange(len(trial.classes)), (len(trial.test), 1))

    (result,) = protocol.run(benchmark, always_last, shots=[0])
    found = {figure: result.mean(figure) for figure in result.draws}
    assert found == {"new_only": 25, "new": 25, "known": 0, "harmonic": 0, "all": 6.25}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": lambda trial: np.zeros((2, 2))}, r"shape \(2, 2\)"),
        ({"method": lambda trial: np.full((len(trial.test), 4), np.nan)}, "NaN"),
        ({"method": "lasso"}, "no method 'lasso'"),
        ({"shots": [PER_CLASS]}, "has 16 inputs, which leaves none to test"),
        ({"shots": [-1]}, "Shots start at 0"),
        ({"draws": 0}, "0 draws"),
    ],
)
def test_a_run_that_cannot_work_says_why(benchmark, settings, message):
    with pytest.raises(InputError, match=message):
        protocol.run(benchmark, **settings)


@pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")
def test_the_command_gives_pythons_figures(benchmark, tmp_path):
    arguments = ["protocol", str(tmp_path), "--shots", "0", "--shots", "1", "--alpha", "1e-4"]
    expected = protocol.run(benchmark, protocol.builtin(alpha=1e-4), shots=[0, 1])
    printed = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert printed["results"] == [result.to_dict() for result in expected]
    assert expected[1].summary() in CliRunner().invoke(main, arguments).stdout


def test_the_command_names_a_missing_file(tmp_path):
    (write(tmp_path) / "res101.mat").unlink()
    result = CliRunner().invoke(main, ["protocol", str(tmp_path)])
    assert result.exit_code == 1
    assert f"There is no file {tmp_path / 'res101.mat'}" in result.stderr


@pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")
def test_the_manuals_own_method_runs(tmp_path, capsys):
    page = (Path(__file__).parents[1] / "docs" / "paper.md").read_text(encoding="utf-8")
    names = {}
    exec(page.split("```python\n")[1].split("```")[0], names)
    names["compare"](write(tmp_path))
    accuracies = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()]
    assert len(accuracies) == 6
    assert min(accuracies) > 50

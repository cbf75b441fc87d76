"""Writes reports, with inputs chosen to stand for each class."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from classgraft.classifier.model import Classifier
from classgraft.errors import InputError, SaveError, notify
from classgraft.features.resolving import as_features
from classgraft.names import listing
from classgraft.outputs import replacing
from classgraft.readers.examples import read_examples
from classgraft.readers.inputs import Item, as_list, read_inputs
from classgraft.report.samples import Preview
from classgraft.results.evaluation import Evaluation
from classgraft.results.explanation import Explanation
from classgraft.results.html import render

PER_ADDED_CLASS, PER_CONFUSION, MOST_CONFUSIONS = 4, 6, 10
#: Added classes that get pictures. It keeps a report small enough to mail.
MOST_ILLUSTRATED = 50
#: An unlabelled input can stand for a known class only if that is among its likeliest so many.
PLAUSIBLE = 5


def write_explanations(
    path: Path, classifier: Classifier, explanations: Sequence[Explanation], images: Path | None
) -> None:
    """Write one HTML file. `images` is a folder, with or without a subfolder per class."""
    samples = {}
    if images is not None:
        samples = _from_folder(classifier, _wanted(explanations), Path(images).expanduser())
    values = {"n_known": classifier.catalog.n_known, "most_illustrated": MOST_ILLUSTRATED}
    write_page(path, "explanations_page.html", explanations=explanations, samples=samples, **values)


def write_evaluation(
    path: Path, classifier: Classifier, evaluation: Evaluation, inputs: Any
) -> None:
    """Write one HTML file. `inputs` are the labelled examples that `evaluation` measured."""
    explanations = [classifier.explain(name) for name in classifier.added]
    samples, mistakes = {}, []
    if items := _measured_items(classifier, evaluation, inputs):
        groups = defaultdict(list)
        for item, row in zip(items, evaluation.labels, strict=True):
            groups[evaluation.classes[row]].append(item)
        samples = _from_groups(groups, _wanted(explanations))
        mistakes = [
            _first_readable((items[row] for row in confusion.rows), PER_CONFUSION)
            for confusion in evaluation.confusions[:MOST_CONFUSIONS]
        ]
    files = {item.name for item in items if item.name != item.value}
    if classifier.modality == "image":
        files = set(evaluation.inputs)
    values: dict[str, Any] = {
        "mistakes": mistakes,
        "files": files,
        "most_illustrated": MOST_ILLUSTRATED,
    }
    values |= {"evaluation": evaluation, "explanations": explanations, "samples": samples}
    write_page(path, "evaluation_page.html", **values)


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill a template that extends page.html, and write it over nothing but another page."""
    html = render(template, **values)
    # Any picture or text in a folder may be an input, and a report's name can end in anything.
    path = path.expanduser()
    with replacing(path) as temporary:
        if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
            with path.open("rb") as file:
                if not html.encode().startswith(file.read(len("<!doctype html>"))):
                    raise SaveError(f"{path} exists, and is no report. Write to another file.")
        temporary.write_text(html, encoding="utf-8")


def _wanted(explanations: Sequence[Explanation]) -> dict[str, int]:
    """How many inputs to show of each class."""
    if len(explanations) > MOST_ILLUSTRATED:
        notify(f"The report shows inputs for the first {MOST_ILLUSTRATED} added classes only.")
    shown = explanations[:MOST_ILLUSTRATED]
    known = {term.name: 1 for explanation in shown for term in explanation.leading}
    return known | {explanation.name: PER_ADDED_CLASS for explanation in shown}


def _measured_items(classifier: Classifier, evaluation: Evaluation, inputs: Any) -> list[Item]:
    """Read the examples again, unless they were features or came from standard input."""
    if classifier.modality is None or as_features(None, inputs) or "-" in as_list(inputs):
        return []
    items, _ = read_examples(inputs, None, classifier.modality)
    return items if [item.name for item in items] == evaluation.inputs else []


def _from_folder(
    classifier: Classifier, wanted: Mapping[str, int], folder: Path
) -> dict[str, list[Preview]]:
    if classifier.modality is None:
        raise InputError("This model reads features, so it has no images to show. Leave them out.")
    items = read_inputs(folder, classifier.modality)
    classes = _classes_by_folder(classifier, folder, items)
    groups = defaultdict(list)
    for item, name in zip(items, classes, strict=True):
        groups[name].append(item)
    samples = _from_groups(groups, wanted)
    lacking = {name: count for name, count in wanted.items() if name not in samples}
    if lacking and groups[None]:
        samples |= _best_matches(classifier, lacking, groups[None])
    return samples


def _classes_by_folder(
    classifier: Classifier, root: Path, items: Sequence[Item]
) -> list[str | None]:
    """The class of each input: that of the innermost subfolder which is named for one."""
    if not root.is_dir():
        return [None] * len(items)
    catalog = classifier.catalog
    parents = [Path(item.name).parent.parts[len(root.parts) :] for item in items]
    named = {}
    for part in {part for parts in parents for part in parts}:
        # A name that fits two classes labels neither.
        with suppress(InputError):
            if (row := catalog.index.get(part)) is not None:
                named[part] = catalog.names[row]
    return [next((named[p] for p in reversed(parts) if p in named), None) for parts in parents]


def _from_groups(
    groups: Mapping[Any, Sequence[Item]], wanted: Mapping[str, int]
) -> dict[str, list[Preview]]:
    found = {name: _first_readable(groups.get(name, ()), count) for name, count in wanted.items()}
    return {name: samples for name, samples in found.items() if samples}


def _first_readable(items: Iterable[Item], count: int) -> list[Preview]:
    def samples() -> Iterable[Preview]:
        for item in items:
            try:
                yield Preview.of(item)
            except InputError as error:
                notify(f"Left out of the report: {error}")

    return list(islice(samples(), count))


def _best_matches(
    classifier: Classifier, wanted: Mapping[str, int], items: Sequence[Item]
) -> dict[str, list[Preview]]:
    embedded = classifier.embed(items)
    if embedded.failures:
        names = [name for name, _ in embedded.failures]
        notify(f"Skipped inputs that cannot be read: {listing(names, most=50)}.")
    if not len(embedded):
        return {}
    embedded = replace(embedded, failures=[])

    # Each class's finds, as (probability, position) pairs, best first.
    found: dict[str, list[tuple[float, int]]] = {}
    predictions = classifier.predict_each(embedded, top=PLAUSIBLE)
    for position, prediction in zip(embedded.positions, predictions, strict=True):
        for name, chance in prediction:
            if name in wanted and (name not in found or chance > found[name][0][0]):
                found[name] = [(chance, position)]
    for name in wanted.keys() & classifier.added:
        matches = classifier.search(name, embedded, top=wanted[name])
        found[name] = [(match.probability, match.position) for match in matches]
    return {
        name: [Preview.of(items[position], chance) for chance, position in finds]
        for name, finds in found.items()
    }

"""Writes reports, with inputs chosen to stand for each class."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from classgraft.classifier.model import Classifier
from classgraft.errors import InputError, SaveError, notify
from classgraft.features.resolving import as_features
from classgraft.names import listing
from classgraft.outputs import replacing
from classgraft.readers.examples import read_examples
from classgraft.readers.files import as_path, exists
from classgraft.readers.inputs import Item, as_list, read_inputs
from classgraft.report.samples import Preview
from classgraft.results.comparison import LimitCheck
from classgraft.results.evaluation import Evaluation
from classgraft.results.explanation import Explanation
from classgraft.results.html import render

PER_ADDED_CLASS, PER_CONFUSION, MOST_CONFUSIONS, MOST_BROKEN = 4, 6, 10, 60
#: Added classes that get pictures. It keeps a report small enough to mail.
MOST_ILLUSTRATED = 50
#: An unlabelled input stands for a class only if the model finds that likelier than not.
LIKELY = 0.5


def write_explanations(
    path: Path, classifier: Classifier, explanations: Sequence[Explanation], images: Path | None
) -> None:
    """Write one HTML file. `images` is a folder, with or without a subfolder per class."""
    samples = {}
    if images is not None:
        samples = _from_folder(classifier, _wanted(explanations), Path(images).expanduser())
    write_page(
        path,
        "explanations_page.html",
        explanations=explanations,
        samples=samples,
        most_illustrated=MOST_ILLUSTRATED,
    )


def write_evaluation(
    path: Path,
    classifier: Classifier,
    evaluation: Evaluation,
    examples: Sequence[str],
    model: str,
    against: str | None,
    checks: Sequence[LimitCheck],
) -> None:
    """Write one HTML file. `examples`, `model` and `against` are as the command was given them."""
    explanations = [classifier.explain(name) for name in classifier.added]
    samples, mistakes, pictures = {}, [], {}
    if items := _measured_items(classifier, evaluation, list(examples)):
        labels = [evaluation.classes[row] for row in evaluation.labels]
        samples = _from_labelled(items, labels, _wanted(explanations))
        mistakes = [
            _previews((items[row] for row in confusion.rows), PER_CONFUSION)
            for confusion in evaluation.confusions[:MOST_CONFUSIONS]
        ]
        broken = [c.position for c in evaluation.comparison.changes if c.outcome == "broken"]
        pictures = {row: _previews([items[row]], 1) for row in broken[:MOST_BROKEN]}
    names = public_names([model, against] if against else [model])
    write_page(
        path,
        "evaluation_page.html",
        evaluation=evaluation,
        model=names[0],
        older=names[-1],
        tests=public_names(examples),
        checks=checks,
        mistakes=mistakes,
        pictures=pictures,
        explanations=explanations,
        samples=samples,
        most_illustrated=MOST_ILLUSTRATED,
    )


def public_names(sources: Sequence[str]) -> list[str]:
    """Name hub models in full, and each path by the fewest last parts that tell it from others."""
    paths = {s: Path(os.path.abspath(as_path(s))) for s in sources if exists(as_path(s))}  # noqa: PTH100
    depth = 1
    while len({path.parts[-depth:] for path in paths.values()}) < len(set(paths.values())):
        depth += 1
    names = {source: Path(*path.parts[-depth:]).as_posix() for source, path in paths.items()}
    return ["standard input" if source == "-" else names.get(source, source) for source in sources]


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
    samples = _from_labelled(items, classes, wanted)
    lacking = {name: count for name, count in wanted.items() if name not in samples}
    unlabelled = [item for item, name in zip(items, classes, strict=True) if name is None]
    if lacking and unlabelled:
        samples |= _best_matches(classifier, lacking, unlabelled)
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


def _from_labelled(
    items: Sequence[Item], labels: Sequence[str | None], wanted: Mapping[str, int]
) -> dict[str, list[Preview]]:
    groups = defaultdict(list)
    for item, label in zip(items, labels, strict=True):
        groups[label].append(item)
    found = {name: _previews(groups[name], count) for name, count in wanted.items()}
    return {name: samples for name, samples in found.items() if samples}


def _previews(items: Iterable[Item], count: int) -> list[Preview]:
    """The first `count` inputs that can be read, and are no copies of each other."""
    previews: list[Preview] = []
    for item in items:
        try:
            if (preview := Preview.of(item)) not in previews:
                previews.append(preview)
        except InputError as error:
            notify(f"Left out of the report: {error}")
        if len(previews) == count:
            break
    return previews


def _best_matches(
    classifier: Classifier, wanted: Mapping[str, int], items: Sequence[Item]
) -> dict[str, list[Preview]]:
    embedded = classifier.embed(items)
    if embedded.failures:
        names = [name for name, _ in embedded.failures]
        notify(f"Skipped inputs that cannot be read: {listing(names, most=50)}.")
    if not len(embedded):
        return {}
    answers = classifier.predict(replace(embedded, failures=[]))
    by_content = dict(
        zip(embedded.keys, zip(answers, embedded.positions, strict=True), strict=True)
    )
    found: dict[str, list[Preview]] = {}
    for answer, position in sorted(by_content.values(), key=lambda pair: -pair[0].probability):
        name, chance = answer[0]
        if chance > LIKELY and len(found.get(name, ())) < wanted.get(name, 0):
            found.setdefault(name, []).append(Preview.of(items[position], chance))
    return found

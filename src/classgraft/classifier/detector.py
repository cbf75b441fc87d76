"""The Detector."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np

from classgraft import progress
from classgraft.backends.saved import SavedBackbone
from classgraft.classifier.model import Classifier, finished
from classgraft.core.detection.grafting import trained_rows
from classgraft.core.detection.matching import NEAR, Sightings, sightings
from classgraft.core.detection.positions import Layout, Positions, detections
from classgraft.core.head import Array, Head
from classgraft.errors import InputError, ModelError, UnreadableInputsError, notify
from classgraft.evidence.editing import without
from classgraft.evidence.marks import as_keys, places
from classgraft.evidence.state import State
from classgraft.evidence.synthesis import Synthesis, synthesize_for_detector
from classgraft.features.content import Content
from classgraft.names import ClassIndex, listing
from classgraft.readers.boxes import BoxedImage, read_boxes
from classgraft.readers.classes import is_table, read_knowledge
from classgraft.readers.images import open_image
from classgraft.readers.inputs import Item, as_list, read_inputs
from classgraft.results.detections import (
    Detection,
    Detections,
    DetectorEstimate,
    DetectorEvaluation,
    judged,
)
from classgraft.results.explanation import Explanation
from classgraft.results.predictions import Match

#: Average precision counts every box that is likelier than this.
FAINT = 1e-3
#: The shifts that `balance` tries, nearest to none first, and the positions that it tries them on.
SHIFTS, MOST_POSITIONS = sorted(np.arange(-8, 4.5, 0.5).tolist(), key=abs), 500
NOTABLE_SHARE = 0.2


class Detector(Classifier):
    """An object detector with its added classes. `load` gives one.

    It is a classifier of positions, each with a box. So it is extended, explained and saved as any
    classifier is, but its examples and its answers are boxes.
    """

    @property
    def layout(self) -> Layout:
        assert self._backend.layout
        return self._backend.layout

    @cached_property
    def estimate(self) -> DetectorEstimate:
        return DetectorEstimate({}, [], False, self.catalog.known_classes)

    def add(self, knowledge: Any, *, method: str = "auto", **settings: Any) -> Self:
        """Make a row for each new class, from a list of names, a mapping or a class table."""
        _refuse_options(method, settings)
        knowledge = knowledge if is_table(knowledge) else read_knowledge(knowledge)
        wanted = ClassIndex(fact.name for fact in read_knowledge(knowledge))
        # DETR names rows such as `hat` that it was never trained on. They give up their names,
        # unless a table lists them all, and so describes them.
        idle = np.setdiff1d(
            np.arange(len(self.known_head)), trained_rows(self.known_head, self.layout)
        )
        taken = [name for name in np.take(self.catalog.names, idle).tolist() if wanted.same(name)]
        model = self
        if taken and not (is_table(knowledge) and len(taken) == len(idle)):
            notify(f"The model's own row for {listing(taken)} was never trained, and is renamed.")
            model = self.rename({name: f"{name} (untrained)" for name in taken})
        return Classifier.add(model, knowledge)

    def refine(
        self, inputs: Any = None, labels: Any = None, *, method: str = "auto", **settings: Any
    ) -> Self:
        """Improve the added classes with folders of images with boxes."""
        _refuse_options(method, settings | {"labels": labels})
        if not self.added:
            raise InputError("Examples can only improve added classes. Add a class first.")
        found = {}
        for image, rows, positions in self._labelled(inputs, "Reading examples"):
            [key], labels = self._keys([_item(image)]), np.where(image.crowds, -1, rows)
            found[key.tobytes()] = sightings(
                positions, self.known_head, self.layout, key, image.boxes, labels
            )
        given = Sightings.joined(list(found.values()))
        for row in self.catalog.grafted:
            near, far = given.boxes_of(row)
            if far and far >= NOTABLE_SHARE * (near + far):
                notify(
                    f"The detector draws no box near {far:,} of the {near + far:,} examples of "
                    f"{self.catalog.names[row]!r} ({far / (near + far):.0%}). New rows cannot find "
                    "such objects. That takes fine-tuning."
                )
        if earlier := self.state.sightings:
            given = Sightings.joined([earlier.take(places(earlier.keys, given.keys) < 0), given])
        return self.with_state(
            replace(self.state.untuned(set(given.labels.tolist())), sightings=given)
        )

    def forget(self, inputs: Any) -> Self:
        """Take example images back, as if they had never been given."""
        items, held = read_inputs(inputs, "image"), self.state.sightings
        keys = self._keys(items)
        if not held or (places(keys, held.keys) < 0).all():
            raise InputError(f"The model has no example {listing([item.name for item in items])}.")
        kept = held.take(places(held.keys, keys) < 0)
        return self.with_state(replace(self.state, sightings=kept or None))

    def remove(self, names: str | Iterable[str]) -> Self:
        """Drop added classes, with their examples."""
        names, held = as_list(names), self.state.sightings
        rows = [self.catalog.n_known + self.catalog.find_added(name) for name in names]
        state = self.state
        if held:
            is_gone = np.isin(held.labels, rows)
            # The background of an image goes with its last box.
            is_bare = places(held.keys, held.keys[~is_gone & (held.labels >= 0)]) < 0
            is_gone = is_bare & (places(held.keys, held.keys[is_gone]) >= 0)
            state = replace(state, sightings=held.take(~is_gone) or None)
        return self.with_state(without(state, names))

    def explain(self, name: str) -> Explanation:
        """Show how an added class was made. Its `examples` are boxes."""
        row, held = self.catalog.n_known + self.catalog.find_added(name), self.state.sightings
        return replace(super().explain(name), examples=sum(held.boxes_of(row)) if held else 0)

    def predict(self, inputs: Any, *, threshold: float | None = None) -> list[Detections]:  # type: ignore[override]
        """Return each image's objects. `threshold` is its own library's unless it is given."""
        return finished(self.predict_each(inputs, threshold=threshold))

    def predict_each(self, inputs: Any, *, threshold: float | None = None) -> Iterator[Detections]:  # type: ignore[override]
        """Like `predict`, but yield each answer as it is ready."""
        threshold = self.layout.threshold if threshold is None else threshold
        if not 0 <= threshold < 1:
            raise InputError(f"The threshold is {threshold}. Give a probability, such as 0.5.")
        items, failures = read_inputs(inputs, "image"), []
        with progress.task("Detecting", len(items)) as advance:
            for item in items:
                try:
                    yield self._answer(item, *self.locate(item), self.head, threshold)
                except InputError as error:
                    failures.append((item.name, str(error)))
                advance(1)
        if failures:
            raise UnreadableInputsError(failures)

    def search(self, name: str, inputs: Any, *, top: int = 20) -> list[Match]:
        """Return the images whose best box of a class is likeliest, best first."""
        name, matches = self.catalog.names[self.catalog.index.find(str(name))], []
        items = read_inputs(inputs, "image")
        positions = {item.name: position for position, item in enumerate(items)}
        try:
            for answer in self.predict_each(items, threshold=FAINT):
                for chance in [each.probability for each in answer if each.name == name][:1]:
                    odds = float(np.log(chance / max(1 - chance, 1e-9)))
                    matches.append(Match(answer.input, positions[answer.input], chance, odds))
        except UnreadableInputsError as error:
            notify(
                f"Skipped images that cannot be read: {listing([n for n, _ in error.failures])}."
            )
        return sorted(matches, key=lambda match: -match.probability)[:top]

    def evaluate(  # type: ignore[override]
        self, inputs: Any, labels: Any = None, *, against: Any = None
    ) -> DetectorEvaluation:
        """Measure average precision on images with boxes, and what changed since `against`."""
        _refuse_options("auto", {"labels": labels})
        if not isinstance(against, Detector | None):
            raise InputError(f"against is {against!r}. Pass a detector, as this model is one.")
        return self._evaluation(self._labelled(inputs, "Detecting"), against)

    def locate(self, item: Item) -> tuple[Positions, tuple[int, int]]:
        """Return an image's positions, and its width and height."""
        image, backbone = open_image(item.value, name=item.name), self._backend.backbone
        locator: Any = backbone.loaded() if isinstance(backbone, SavedBackbone) else backbone
        return locator.locate(image), image.size

    def _no_detector(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError("This model is a detector, and that is for classifiers only.")

    add_unknown = merge = split = export = embed = embed_each = scores = _no_detector
    scorer = property(_no_detector)  # type: ignore[assignment]

    def _synthesis(self, state: State) -> Synthesis:
        return synthesize_for_detector(self.known_head, self.layout, state)

    def _best_shift(self, inputs: Any, labels: Any, max_known_loss: float | None) -> float:
        boldest, kept = self.balance(max(SHIFTS)).head, []
        for image, rows, positions in self._labelled(inputs, "Detecting"):
            best = positions.probabilities(boldest, self.layout).max(axis=1)
            kept.append((image, rows, positions.take(np.argsort(-best)[:MOST_POSITIONS])))
        trials = {shift: self.balance(shift)._evaluation(kept, None) for shift in SHIFTS}
        if trials[0].known is None or (trials[0].new is None and max_known_loss is None):
            raise InputError("Balancing needs boxes of known classes and of added ones.")
        if max_known_loss is None:
            return max(trials, key=lambda s: sum(c.ap50 or 0 for c in trials[s].per_class.values()))
        allowed = [
            shift for shift in SHIFTS if (trials[shift].known_loss or 0) <= max_known_loss + 1e-9
        ]
        if not allowed:
            raise InputError(f"No shift keeps the known loss within {max_known_loss:g} points.")
        return max(allowed, key=lambda shift: trials[shift].new or 0)

    def _keys(self, items: list[Item]) -> Array:
        return self.state.salted(as_keys(bytes.fromhex(Content.of(item).key) for item in items))

    def _labelled(self, inputs: Any, title: str) -> Iterator[tuple[BoxedImage, Array, Positions]]:
        """Yield each image with its boxes' rows. Every label is checked before the model runs."""
        if inputs is None:
            raise InputError("A detector needs a folder of images with boxes.")
        images, rows = read_boxes(inputs), {}
        for name, source in {name: i.source for i in images for name in i.names}.items():
            try:
                rows[name] = self.catalog.index.find(name)
            except InputError as error:
                raise InputError(f"{source}: {error}") from error
        with progress.task(title, len(images)) as advance:
            for image in images:
                own = np.array([rows[name] for name in image.names], np.int64)
                yield image, own, self.locate(_item(image))[0]
                advance(1)

    def _answer(
        self, item: Item, positions: Positions, size: tuple[int, int], head: Head, threshold: float
    ) -> Detections:
        rows, chances, boxes = detections(positions, head, self.layout, size, threshold)
        names = map(self.catalog.names.__getitem__, rows)
        return Detections(
            item.name,
            size,
            tuple(map(Detection, names, chances.tolist(), map(tuple, boxes.tolist()))),
        )

    def _evaluation(
        self, labelled: Iterable[tuple[BoxedImage, Array, Positions]], against: "Detector | None"
    ) -> DetectorEvaluation:
        older = against or self
        old_head = against.head if against else self.known_head
        is_same = older._backend.backbone.fingerprint == self._backend.backbone.fingerprint  # type: ignore[union-attr]
        today = {old: entry.name for entry in self.catalog.entries for old in entry.former}
        today |= {name: name for name in self.catalog.names}
        earlier = {today.get(name) for name in older.catalog.names[: len(old_head)]}
        truth, now, before, far = [], [], [], defaultdict(list)
        for image, rows, positions in labelled:
            item, names = _item(image), [self.catalog.names[row] for row in rows]
            truth.append(replace(image, names=names))
            now.append(self._answer(item, positions, image.size, self.head, FAINT))
            old = older._answer(
                item, positions if is_same else older.locate(item)[0], image.size, old_head, FAINT
            )
            before.append(
                replace(old, found=tuple(d._replace(name=today.get(d.name, d.name)) for d in old))
            )
            if names and earlier.isdisjoint(names):
                # Such an image is seldom labelled for the earlier classes. Their false boxes on it
                # would vanish, and that gain would hide what they lose elsewhere.
                for answers in now, before:
                    own = tuple(each for each in answers[-1] if each.name not in earlier)
                    answers[-1] = replace(answers[-1], found=own)
            best = positions.reach(image.boxes).max(axis=0, initial=0)
            for box in np.flatnonzero(~image.crowds):
                far[names[box]].append(best[box] <= NEAR)
        threshold = self.layout.threshold
        scores, verdicts = judged(truth, now, threshold)
        old_scores = judged(truth, before, threshold)[0].items()
        was = {name: s.ap50 for name, s in old_scores if name in earlier and s.ap50 is not None}
        shares = {name: float(np.mean(flags)) for name, flags in far.items()}
        return DetectorEvaluation(len(truth), threshold, self.added, scores, was, shares, verdicts)


def _item(image: BoxedImage) -> Item:
    return Item(str(image.path), image.path)


def _refuse_options(method: str, settings: dict[str, Any]) -> None:
    given = [name for name, value in settings.items() if np.ndim(value) or value]
    for name in [*given, *(["method"] if method != "auto" else [])]:
        raise InputError(f"The option {name} does not apply to a detector. Leave it out.")

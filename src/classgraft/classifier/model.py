"""The Classifier."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from classgraft import backends
from classgraft.backends.base import Backend, Modality
from classgraft.classifier.close_calls import Referee
from classgraft.classifier.paper_refinement import fine_tuned
from classgraft.classifier.scoring import Scorer
from classgraft.core import paper
from classgraft.core.decision import TradeOff, shifted
from classgraft.core.evidence import Grafts
from classgraft.core.head import Array, Head
from classgraft.errors import InputError, SaveError, UnreadableInputsError, notify
from classgraft.evidence import marking, supplying, teaching
from classgraft.evidence.catalog import Catalog
from classgraft.evidence.facts import add_classes
from classgraft.evidence.state import Lasso, Recipe, State
from classgraft.evidence.synthesis import Synthesis, synthesize
from classgraft.features import Embedded
from classgraft.features.embedder import Embedder, Inputs
from classgraft.features.resolving import resolve, resolve_examples
from classgraft.features.words import WordEmbedder
from classgraft.names import listing
from classgraft.outputs import check_output, replacing
from classgraft.readers.classes import is_table, read_knowledge
from classgraft.readers.inputs import as_list, existing_path
from classgraft.results.estimate import Estimate
from classgraft.results.evaluation import Evaluation
from classgraft.results.explanation import Explanation, decompose, needs_examples
from classgraft.results.predictions import Match, Prediction
from classgraft.storage.card import model_card
from classgraft.storage.folder import History, save_model
from classgraft.storage.format import Snapshot

StrPath: TypeAlias = str | PathLike[str]


def check_method(method: str) -> None:
    if method not in ("auto", "paper"):
        raise InputError(f"There is no method {method!r}. Choose auto or paper.")


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """A model with its added classes. Make one with `load`, `from_head` or `fit`.

    It never changes: each method that would change it returns a new one that shares the backbone.
    `state` is all that it knows beyond the original model, and `embedder` runs its backbone.
    """

    _backend: Backend
    embedder: Embedder
    _words: WordEmbedder
    state: State
    _rows: Synthesis
    _history: History = field(default_factory=History)
    _referee: Referee = field(default_factory=Referee)

    @property
    def classes(self) -> list[str]:
        """Every class in row order. Added classes come last."""
        return list(self.catalog.names)

    @property
    def added(self) -> list[str]:
        return self.classes[self.catalog.n_known :]

    @cached_property
    def head(self) -> Head:
        """The head that scores, with a row per class and the shift applied."""
        return self._extended(self._balanced)

    @cached_property
    def scorer(self) -> Scorer:
        """Runs `head` over inputs that are resolved already."""
        return Scorer(self.embedder, self.state, self.head, self._referee)

    @property
    def known_head(self) -> Head:
        """The head that the model came with."""
        return self._backend.head

    @property
    def weights(self) -> Array:
        """The head's rows, (classes, features). Read-only."""
        return self.head.weights

    @property
    def bias(self) -> Array:
        """The head's biases, (classes,). Read-only."""
        return self.head.bias

    @property
    def catalog(self) -> Catalog:
        """What is known about each class."""
        return self.state.catalog

    @property
    def shift(self) -> float:
        """The setting of `balance`."""
        return self.state.shift

    @property
    def modality(self) -> Modality | None:
        """What the backbone reads. None where inputs are feature arrays."""
        return self._backend.backbone.modality if self._backend.backbone else None

    @property
    def preprocessing(self) -> str | None:
        return self._backend.backbone.preprocessing if self._backend.backbone else None

    @cached_property
    def estimate(self) -> Estimate:
        """What added classes find and known ones lose, on the model's own inputs, held out."""
        catalog = self.catalog
        return Estimate.of(self._rows.assessment, catalog.names, catalog.n_known, self.shift)

    def add(
        self,
        knowledge: Any,
        *,
        method: str = "auto",
        alpha: float | None = None,
        positive: bool = False,
    ) -> "Classifier":
        """Make a row for each new class.

        `knowledge` is a list of names, a mapping from name to a description or a vector, or the
        path of a class table, whose rows may also describe existing classes. `method="paper"`
        is the paper's Lasso with penalty `alpha`, held to non-negative weights if `positive`.
        """
        recipe = _recipe(method, alpha, positive)
        catalog = add_classes(self.catalog, read_knowledge(knowledge), is_table=is_table(knowledge))
        earlier = len(self.state.recipes)
        recipes = self.state.recipes + (recipe,) * (len(catalog.added) - earlier)
        model = self.with_state(replace(self.state, catalog=catalog, recipes=recipes))
        assessment = model._rows.assessment
        weak = needs_examples(assessment.reliability, assessment.unrelated)[earlier:]
        if weak.any():
            names = [name for name, flag in zip(model.added[earlier:], weak, strict=True) if flag]
            notify(f"Low reliability: {listing(names)}. Such a class needs examples; use refine.")
        return model

    def refine(
        self,
        inputs: Any = None,
        labels: Any = None,
        *,
        negatives: Mapping[str, Any] | None = None,
        unlabelled: Any = None,
        teacher: "StrPath | teaching.Teacher | None" = None,
        method: str = "auto",
        lr: float | None = None,
        seed: int = 0,
        tune_backbone: bool = False,
    ) -> "Classifier":
        """Improve the added classes.

        Examples are `inputs` with `labels`, a folder with a subfolder per class, or a table.
        Those of known classes serve as counter-examples. `negatives` maps an added class to
        inputs that are not of it. `teacher` names a model that helps to sort `unlabelled`.
        `method="paper"` fine-tunes with RAdam, and takes `lr`, `seed` and `tune_backbone`.
        """
        check_method(method)
        if not isinstance(negatives, Mapping | None):
            raise InputError("negatives maps each added class to inputs that are not of it.")
        by_gradient = method == "paper" or tune_backbone
        if inputs is None and (by_gradient or (not negatives and unlabelled is None)):
            raise InputError("There is nothing to refine with. Pass examples or unlabelled inputs.")
        if by_gradient and (negatives or unlabelled is not None):
            raise InputError("Fine-tuning takes labelled examples only. Use the default method.")
        if lr is not None and not by_gradient:
            raise InputError("lr belongs to the paper method. Choose that method, or leave lr out.")
        if teacher is not None and unlabelled is None:
            raise InputError("A teacher sorts unlabelled inputs. Pass those too.")

        state, embedder = self.state, self.embedder
        multi_label = self.known_head.multi_label
        if inputs is not None:
            given, rows = self._examples(inputs, labels)
            if by_gradient:
                head = self._extended(self._rows.grafts)
                backend, state, embedder = fine_tuned(
                    self._backend,
                    state,
                    embedder,
                    head,
                    given,
                    rows,
                    lr=lr,
                    seed=seed,
                    tune_backbone=tune_backbone,
                )
                tuned = replace(self, _backend=backend, embedder=embedder, _referee=Referee())
                return tuned.with_state(state)
            examples = embedder.embed_all(given)
            state = marking.with_examples(state, embedder, examples, rows, multi_label=multi_label)
            state = marking.with_crops(state, embedder, given, examples, rows)
        if negatives:
            wrong = {name: self._inputs(group) for name, group in negatives.items()}
            state = marking.with_negatives(state, embedder, wrong, multi_label=multi_label)
        if unlabelled is not None:
            if isinstance(unlabelled, str):  # One text is no pool.
                unlabelled = existing_path(unlabelled, "Pass a folder, a table or a list.")
            if not isinstance(teacher, teaching.Teacher | None):
                teacher = str(teacher)
            pool = self._inputs(unlabelled)
            state = teaching.with_pool(self.known_head, state, embedder, self._words, pool, teacher)
        return self.with_state(state)

    def balance(
        self,
        inputs: Any = None,
        labels: Any = None,
        *,
        max_known_loss: float | None = None,
        shift: float | None = None,
    ) -> "Classifier":
        """Set how readily added classes win over known ones.

        `balance(1.5)` adds 1.5 to every added logit, in place of any earlier shift; 0 is the
        default. Given labelled inputs, it takes the shift with the best accuracy over all
        classes or, with `max_known_loss`, the one that finds most while known classes lose at
        most that many points.
        """
        if isinstance(inputs, Real) and shift is None:
            inputs, shift = None, float(inputs)
        if (inputs is None) == (shift is None) or (inputs is None and max_known_loss is not None):
            raise InputError("Pass either a shift, or labelled inputs to choose one from.")
        if not self.state.recipes:
            raise InputError("The model has no added class to balance. Add one first.")
        if shift is None:
            if max_known_loss is not None and not max_known_loss >= 0:
                raise InputError(
                    f"max_known_loss is {max_known_loss}. It must be 0 points or more."
                )
            shift = self._shift_for(*self._examples(inputs, labels), max_known_loss)
        if not (isinstance(shift, Real) and math.isfinite(shift)):
            raise InputError(f"The shift is {shift!r}. It must be a finite number.")
        return replace(self, state=replace(self.state, shift=float(shift)))

    def remove(self, names: str | Iterable[str]) -> "Classifier":
        """Drop added classes, with their examples."""
        members = map(self.catalog.find_added, as_list(names))
        return self.with_state(self.state.without({self.catalog.n_known + m for m in members}))

    def forget(self, inputs: Any) -> "Classifier":
        """Take examples, negatives and unlabelled inputs back, as if they had never been given."""
        return self.with_state(
            marking.without_inputs(self.state, self.embedder, self._inputs(inputs))
        )

    def with_state(self, state: State) -> "Classifier":
        """Return the classifier whose added rows are made from `state`. Every edit ends here."""
        words = self._words
        if state.catalog.encoder != self.catalog.encoder:
            words = replace(words, source=state.catalog.encoder)
        if any(entry.vector is None for entry in state.catalog.added):
            state = replace(state, catalog=state.catalog.worded(words))
        state = teaching.with_late_classes(state, words)
        state = supplying.supplied(self._backend, state, self.embedder)
        return replace(self, state=state, _words=words, _rows=synthesize(self.known_head, state))

    def embed(self, inputs: Any) -> Embedded:
        """Return the backbone's features, which every method accepts in place of the inputs."""
        return self.embedder.embed(self._inputs(inputs))

    def embed_each(self, inputs: Any) -> Iterator[Embedded]:
        """Like `embed`, but yield the features in order, a chunk at a time."""
        return self.embedder.stream(self._inputs(inputs))

    def scores(self, inputs: Any) -> Array:
        """Return logits, (inputs, classes)."""
        return self.scorer.logits(self._inputs(inputs))

    def predict(self, inputs: Any, *, top: int = 1) -> list[Prediction]:
        """Return the `top` likeliest classes of each input.

        If some cannot be read, the rest are finished and come in the error's `predictions`.
        """
        predictions: list[Prediction] = []
        try:
            predictions.extend(self.predict_each(inputs, top=top))
        except UnreadableInputsError as error:
            error.predictions = predictions
            raise
        return predictions

    def predict_each(self, inputs: Any, *, top: int = 1) -> Iterator[Prediction]:
        """Like `predict`, but yield each answer as it is ready."""
        return self.scorer.predictions(self._inputs(inputs), top)

    def search(self, name: str, inputs: Any, *, top: int = 20) -> list[Match]:
        """Return the inputs most likely to show a class, best first."""
        return self.scorer.matches(self.catalog.index.find(str(name)), self._inputs(inputs), top)

    def evaluate(
        self, inputs: Any, labels: Any = None, *, against: "Classifier | None" = None
    ) -> Evaluation:
        """Measure accuracy on labelled inputs, and what changed since the model `against`."""
        if not isinstance(against, Classifier | None):
            raise InputError(f"against is {against!r}. Pass a classifier, as load gives.")
        inputs, rows = self._examples(inputs, labels)
        evaluation = self.scorer.evaluation(inputs, rows)
        if against is None:
            return evaluation
        answers = against.scorer.contest(inputs).winners(against.shift)
        return replace(evaluation, against=evaluation.compare(against.catalog.names, answers))

    def explain(self, name: str) -> Explanation:
        """Show how an added class was made."""
        member = self.catalog.find_added(name)
        row = self.catalog.n_known + member
        grafts, marks, entry = self._balanced, self.state.marks, self.catalog.entries[row]
        wrong = marks.wrong[marks.labels == row]
        return Explanation(
            entry.name,
            *decompose(
                self.weights[row], grafts.mix[member], self._backend.head, self.catalog.names
            ),
            reliability=float(self._rows.assessment.reliability[member]),
            unrelated=bool(self._rows.assessment.unrelated[member]),
            method=self.state.methods[member],
            examples=int(np.count_nonzero(~wrong)),
            negatives=int(np.count_nonzero(wrong)),
            description=entry.description,
            found=self.estimate.found.get(entry.name),
        )

    def native(self) -> Any:
        """Return the extended model as a new object of its own library."""
        return self._backend.native(self.head, self.classes)

    def save(self, folder: StrPath) -> None:
        """Write a model folder, or an .onnx file for an ONNX model.

        It replaces an earlier classgraft model there, and refuses any other folder in use. It also
        refuses to undo what was saved or edited there since this model was loaded.
        """
        path = Path(folder).expanduser()
        card = model_card(self._backend, [self.explain(name) for name in self.added], path.name)
        snapshot = Snapshot(
            self._backend.head, self.state, self._rows.grafts, self._rows.assessment
        )
        save_model(path, self._backend, self.head, snapshot, card, self._history)

    def export(self, path: StrPath) -> None:
        """Write one ONNX file: a batch of preprocessed inputs in, logits out."""
        if Path(path).suffix.lower() != ".onnx":
            raise SaveError(f"Cannot export to {path}: export writes ONNX. End its name in .onnx.")
        check_output(path, filter(None, [self._history.source]))
        with replacing(path) as temporary:
            backends.export_onnx(
                self._backend, self.state.transform, self.head, self.classes, temporary
            )

    def __repr__(self) -> str:
        added = f", added {listing(self.added)}" if self.added else ""
        return f"<Classifier {self._backend.origin}: {self.catalog.n_known:,} known classes{added}>"

    @cached_property
    def _balanced(self) -> Grafts:
        return shifted(self._backend.head, self._rows.grafts, self.shift)

    def _extended(self, grafts: Grafts) -> Head:
        rounded = self._backend.representable
        head = self._backend.head.extended(rounded(grafts.weights), rounded(grafts.bias))
        head.weights.flags.writeable = head.bias.flags.writeable = False
        return head

    def _inputs(self, inputs: Any) -> Inputs:
        return resolve(self.embedder, inputs)

    def _examples(self, inputs: Any, labels: Any) -> tuple[Inputs, Array]:
        given, names = resolve_examples(self.embedder, inputs, labels)
        return given, marking.class_rows(self.catalog, names)

    def _shift_for(self, inputs: Inputs, rows: Array, max_known_loss: float | None) -> float:
        n_known = self.catalog.n_known
        if not (rows < n_known).any():
            raise InputError("Balancing needs inputs of known classes, to see what they lose.")
        if max_known_loss is None and not (rows >= n_known).any():
            raise InputError("Give inputs of added classes too, or set max_known_loss.")
        return TradeOff.of(self.scorer.contest(inputs), rows, n_known).best_shift(max_known_loss)


def _recipe(method: str, alpha: float | None, positive: bool) -> Recipe:
    check_method(method)
    if method == "auto":
        if alpha is not None or positive:
            raise InputError("alpha and positive belong to the paper method. Choose that method.")
        return Recipe()
    if alpha is not None and not (isinstance(alpha, Real) and 0 < alpha < math.inf):
        raise InputError(f"alpha is {alpha!r}. It must be a number above 0; the paper used 1e-5.")
    return Recipe(Lasso(paper.DEFAULT_ALPHA if alpha is None else float(alpha), positive))

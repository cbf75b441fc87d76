"""The Classifier."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from classgraft import backends
from classgraft.backends.base import Backend, Modality
from classgraft.classifier import measuring, poor_fit
from classgraft.classifier.close_calls import Referee
from classgraft.classifier.paper_refinement import fine_tuned
from classgraft.classifier.scoring import Scorer
from classgraft.core import paper
from classgraft.core.decision import Side
from classgraft.core.evidence import Grafts
from classgraft.core.head import Array, Head
from classgraft.core.unknown import memorised
from classgraft.errors import InputError, SaveError, UnreadableInputsError, notify
from classgraft.evidence import editing, lineage, marking, supplying, teaching
from classgraft.evidence.catalog import Catalog
from classgraft.evidence.facts import add_classes
from classgraft.evidence.state import Lasso, Recipe, State
from classgraft.evidence.synthesis import Synthesis, rivals_of_unknown, synthesize
from classgraft.features import Embedded
from classgraft.features.embedder import Embedder, Inputs
from classgraft.features.resolving import labels_within, resolve, resolve_examples
from classgraft.features.words import WordEmbedder
from classgraft.names import listing
from classgraft.outputs import check_output, replacing
from classgraft.readers.classes import is_table, read_knowledge, read_names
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
        """The class of each output. Added ones come last, and a merged one has several outputs."""
        return self.catalog.classes

    @property
    def added(self) -> list[str]:
        return list(dict.fromkeys(e.name for e in self.catalog.added if not e.retired))

    @cached_property
    def head(self) -> Head:
        """The head that scores, with a row per output and the shift applied."""
        head = self._rows.served(self.shift, self._backend.representable)
        head.weights.flags.writeable = head.bias.flags.writeable = False
        return head

    @cached_property
    def scorer(self) -> Scorer:
        """Runs `head` over inputs that are resolved already."""
        return Scorer(self.embedder, self.state, self.known_head, self.head, self._referee)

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
        return Estimate.of(self._rows.assessment, self.catalog, self.shift)

    def add(
        self,
        knowledge: Any,
        *,
        method: str = "auto",
        alpha: float | None = None,
        positive: bool = False,
    ) -> Self:
        """Make a row for each new class.

        `knowledge` is a list of names, a mapping from name to a description or a vector, or the
        path of a class table, whose rows may also describe existing classes. `method="paper"`
        is the paper's Lasso with penalty `alpha`, held to non-negative weights if `positive`.
        """
        recipe = _recipe(method, alpha, positive)
        catalog = add_classes(self.catalog, read_knowledge(knowledge), is_table=is_table(knowledge))
        return self._grown(editing.grown(self.state, catalog, recipe))

    def add_unknown(
        self, inputs: Any, labels: Any = None, *, max_known_loss: float = 5, name: str = "unknown"
    ) -> "Classifier":
        """Add a class for whatever belongs to no other.

        `inputs` are of the existing classes, and best ones that the model was not trained on.
        They set the threshold at which those classes lose `max_known_loss` points. Without
        labels, every input counts as answered rightly, so the true loss may be less.
        """
        _check_loss(max_known_loss)
        [name] = read_names([name])
        editing.check_unknown(self.catalog, self.known_head, name)
        within = set(labels_within(self.embedder, inputs)) if labels is None else ()
        # Folders that are named for no class, as by date, are no labels.
        if labels is None and all(self.catalog.index.get(label) is None for label in within):
            given, rows = self.embedder.embed_all(self._inputs(inputs)), np.array(-1)
        else:
            _, given, rows = self._examples(inputs, labels)
        regulars = marking.marks_of(self.state, given, rows)
        model = self.with_state(editing.with_unknown(self.state, name, regulars, max_known_loss))
        if len(regulars) < 20:
            notify(f"{name!r} is set by few inputs: {len(regulars)}. Give a hundred or more.")
        elif memorised(*rivals_of_unknown(self.known_head, model.state, model._rows.grafts)) > 0.5:
            notify(
                f"The model is as sure of these inputs as of its training data, so {name!r} is "
                "made more cautious. Inputs that it was not trained on give a truer threshold."
            )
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
            if by_gradient:
                given, names = resolve_examples(embedder, inputs, labels)
                head = self._rows.served(0, self._backend.representable)
                backend, state, embedder = fine_tuned(
                    self._backend,
                    state,
                    embedder,
                    head,
                    given,
                    names,
                    lr=lr,
                    seed=seed,
                    tune_backbone=tune_backbone,
                )
                tuned = replace(self, _backend=backend, embedder=embedder, _referee=Referee())
                return tuned.with_state(state)
            given, examples, rows = self._examples(inputs, labels)
            state = marking.with_examples(state, embedder, examples, rows, multi_label=multi_label)
            state = marking.with_crops(state, embedder, given, examples, rows).pruned()
            if not self.added:
                notify(
                    "That changed nothing, as the model has no added class, and known ones are "
                    "never rewritten. The examples are kept, to protect them from later additions. "
                    "To learn the known classes anew, use classgraft train or cg.fit."
                )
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
    ) -> Self:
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
        if Side.ADDED not in self.catalog.sides:
            raise InputError("The model has no added class to balance. Add one first.")
        if shift is None:
            _check_loss(max_known_loss or 0)
            shift = self._best_shift(inputs, labels, max_known_loss)
        if not (isinstance(shift, Real) and math.isfinite(shift)):
            raise InputError(f"The shift is {shift!r}. It must be a finite number.")
        return replace(self, state=replace(self.state, shift=float(shift)))

    def rename(self, names: Mapping[str, str]) -> Self:
        """Give classes other names, as `{old: new}`. No score changes, now or later."""
        if not (isinstance(names, Mapping) and names):
            raise InputError("Give the names as {old: new}, for one class or more.")
        new = [read_names([name])[0] for name in names.values()]
        return self._named(editing.renamed(self.catalog, list(zip(names, new, strict=True))))

    def merge(self, names: Iterable[str], *, into: str) -> "Classifier":
        """Make classes one. Their rows stay, each under the new name, so no top answer moves."""
        return self._named(editing.merged(self.catalog, as_list(names), read_names([into])[0]))

    def remove(self, names: str | Iterable[str]) -> Self:
        """Drop classes, with their examples. Later outputs move up, and known logits stay."""
        return self.with_state(editing.without(self.state, as_list(names)))

    def split(self, name: str, knowledge: Any) -> "Classifier":
        """Replace a class by new ones that share its inputs. `knowledge` is as for `add`."""
        facts = read_knowledge(knowledge)
        return self._grown(editing.split(self.state, name, facts, is_table=is_table(knowledge)))

    def forget(self, inputs: Any) -> "Classifier":
        """Take examples, negatives and unlabelled inputs back, as if they had never been given."""
        return self.with_state(
            marking.without_inputs(self.state, self.embedder, self._inputs(inputs))
        )

    def with_state(self, state: State) -> Self:
        """Return the classifier whose added rows are made from `state`. Every edit ends here."""
        words = self._words
        if state.catalog.encoder != self.catalog.encoder:
            words = replace(words, source=state.catalog.encoder)
        if any(entry.vector is None and not entry.is_unknown for entry in state.catalog.added):
            state = replace(state, catalog=state.catalog.worded(words))
        rows = self._synthesis(teaching.with_late_classes(state, words))
        return replace(self, state=rows.state, _words=words, _rows=rows)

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
        return finished(self.predict_each(inputs, top=top))

    def predict_each(self, inputs: Any, *, top: int = 1) -> Iterator[Prediction]:
        """Like `predict`, but yield each answer as it is ready."""
        return self.scorer.predictions(self._inputs(inputs), top)

    def search(self, name: str, inputs: Any, *, top: int = 20) -> list[Match]:
        """Return the inputs most likely to show a class, best first."""
        return self.scorer.matches(name, self._inputs(inputs), top)

    def evaluate(
        self, inputs: Any, labels: Any = None, *, against: "Classifier | None" = None
    ) -> Evaluation:
        """Measure accuracy on labelled inputs, and what changed since the model `against`."""
        if not isinstance(against, Classifier | None):
            raise InputError(f"against is {against!r}. Pass a classifier, as load gives.")
        return self._measured(inputs, labels, against.scorer if against else None, with_aucs=True)

    def explain(self, name: str) -> Explanation:
        """Show how an added class was made."""
        catalog, marks, member = self.catalog, self.state.marks, self.catalog.find_added(name)
        row, assessment = catalog.n_known + member, self._rows.assessment
        entry, weights = catalog.entries[row], self.weights[catalog.served.index(row)]
        mix, wrong = self._balanced.mix[member].copy(), marks.wrong[marks.labels == row]
        return Explanation(
            entry.name,
            mix,
            catalog.names,
            *decompose(weights, mix, self.known_head),
            reliability=None if entry.is_unknown else float(assessment.reliability[member]),
            unrelated=bool(assessment.unrelated[member]),
            method=self.state.methods[member],
            examples=int(np.count_nonzero(~wrong)),
            negatives=int(np.count_nonzero(wrong)),
            description=entry.description,
            found=self.estimate.found.get(entry.name),
            max_known_loss=self.state.max_known_loss if entry.is_unknown else None,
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
        card = model_card(self._backend, self.catalog, [*map(self.explain, self.added)], path.name)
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
        known = len(self.catalog.rows_of) - len(self.added)
        added = f", added {listing(self.added)}" if self.added else ""
        return f"<Classifier {self._backend.origin}: {known:,} known classes{added}>"

    @cached_property
    def _balanced(self) -> Grafts:
        return self._rows.at(self.shift)

    def _synthesis(self, state: State) -> Synthesis:
        state = supplying.supplied(self._backend, state, self.embedder)
        return synthesize(self.known_head, state, self._rows)

    def _best_shift(self, inputs: Any, labels: Any, max_known_loss: float | None) -> float:
        measured = self._measured(inputs, labels, None, with_aucs=False)
        return measuring.best_shift(measured, max_known_loss)

    def _named(self, catalog: Catalog) -> Self:
        """Names are no evidence, so the rows stay as they are."""
        return replace(self, state=replace(self.state, catalog=catalog))

    def _grown(self, state: State) -> Self:
        model, earlier = self.with_state(state), len(self.state.recipes)
        assessment = model._rows.assessment
        weak = needs_examples(assessment.reliability, assessment.unrelated)[earlier:]
        if weak.any():
            names = [*dict.fromkeys(e.name for e in compress(model.catalog.added[earlier:], weak))]
            notify(f"Low reliability: {listing(names)}. Such a class needs examples; use refine.")
        return model

    def _measured(
        self, inputs: Any, labels: Any, older: Scorer | None, *, with_aucs: bool
    ) -> Evaluation:
        given, names = resolve_examples(self.embedder, inputs, labels)
        found = measuring.evaluation(self.scorer, given, names, older, with_aucs=with_aucs)
        poor_fit.note_poor_fit(self._backend, found.labels, found.contest.best_known, found.n_known)
        poor_fit.note_better_pixels(self._backend, self.scorer, given, found)
        return found

    def _inputs(self, inputs: Any) -> Inputs:
        return resolve(self.embedder, inputs)

    def _examples(self, inputs: Any, labels: Any) -> tuple[Inputs, Embedded, Array]:
        """Return the inputs, their features, and the row that each teaches."""
        given, names = resolve_examples(self.embedder, inputs, labels)
        meant = lineage.rows_meant(self.catalog, names)
        if gone := [n for n, rows in meant.items() if not lineage.classes_of(self.catalog, rows)]:
            notify(f"Left out the inputs of retired classes: {listing(gone)}.")
        examples = self.embedder.embed_all(given)
        features = self.state.transform(examples.features)
        rows = lineage.rows_for(self.catalog, self.known_head, features, names)
        answers = self.known_head.answers(features)
        poor_fit.note_poor_fit(self._backend, rows, answers, len(self.known_head))
        return given, examples, rows


def finished(answers: Iterator[Any]) -> list[Any]:
    """List the answers. If some inputs cannot be read, the others' come in the error."""
    listed: list[Any] = []
    try:
        listed.extend(answers)
    except UnreadableInputsError as error:
        error.predictions = listed
        raise
    return listed


def _check_loss(points: float) -> None:
    if not (isinstance(points, Real) and 0 <= points <= 100):
        raise InputError(f"max_known_loss is {points!r}. It must be from 0 to 100 points.")


def _recipe(method: str, alpha: float | None, positive: bool) -> Recipe:
    check_method(method)
    if method == "auto":
        if alpha is not None or positive:
            raise InputError("alpha and positive belong to the paper method. Choose that method.")
        return Recipe()
    if alpha is not None and not (isinstance(alpha, Real) and 0 < alpha < math.inf):
        raise InputError(f"alpha is {alpha!r}. It must be a number above 0; the paper used 1e-5.")
    return Recipe(Lasso(paper.DEFAULT_ALPHA if alpha is None else float(alpha), positive))

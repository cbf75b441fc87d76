"""Fills the templates."""

from collections.abc import Container, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

from jinja2 import Environment, PackageLoader, StrictUndefined

from classgraft.report.curve import Curve
from classgraft.report.samples import Preview, without_folders

if TYPE_CHECKING:
    from classgraft.results.evaluation import Evaluation
    from classgraft.results.explanation import Explanation

MOST_CONFUSIONS = 10
#: Added classes that get pictures. It keeps a report small enough to mail.
MOST_ILLUSTRATED = 50
#: Rows of a table in a page, and in a notebook.
MOST_ROWS, MOST_NOTEBOOK_ROWS = 2000, 12

ClassSamples: TypeAlias = Mapping[str, Sequence[Preview]]


def explanation_fragment(explanation: "Explanation") -> str:
    return _render("fragment.html", explanations=[explanation])


def evaluation_fragment(evaluation: "Evaluation") -> str:
    return _render("fragment.html", **_measured(evaluation), most_rows=MOST_NOTEBOOK_ROWS)


def explanations_page(
    explanations: Sequence["Explanation"], n_known: int, samples: ClassSamples
) -> str:
    return _render("page.html", explanations=explanations, n_known=n_known, samples=samples)


def evaluation_page(
    evaluation: "Evaluation",
    explanations: Sequence["Explanation"],
    samples: ClassSamples,
    mistakes: Sequence[Sequence[Preview]],
    files: Container[str] = (),
) -> str:
    """`mistakes` holds inputs for each of the evaluation's first confusions, and `files` paths."""
    return _render(
        "page.html",
        **_measured(evaluation),
        explanations=explanations,
        n_known=evaluation.n_known,
        samples=samples,
        mistakes=mistakes,
        files=files,
    )


def _measured(evaluation: "Evaluation") -> dict[str, Any]:
    results = sorted(evaluation.per_class.values(), key=lambda result: -result.accuracy)
    added = [result for result in results if result.added]
    known = [result for result in results if not result.added]
    return {
        "evaluation": evaluation,
        "added": added,
        "known": known,
        "hurt": sorted(
            (result for result in known if result.accuracy < result.alone),
            key=lambda result: result.accuracy - result.alone,
        ),
        "confusions": evaluation.confusions[:MOST_CONFUSIONS],
        "curve": Curve.of(evaluation.trade_off) if added and known else None,
    }


def _render(template: str, **values: Any) -> str:
    absent = {"evaluation": None, "explanations": (), "mistakes": (), "files": ()}
    bounds = {"most_rows": MOST_ROWS, "most_illustrated": MOST_ILLUSTRATED}
    html = _templates().get_template(template).render(absent | bounds | values)
    # A file name that is not valid Unicode could not be written.
    return html.encode(errors="replace").decode()


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "without_folders": without_folders,
        "signed": lambda value: f"{value:+.2f}".replace("-", "−"),
        "figure": lambda value: f"{value:.1f}",
        "counted": lambda count, one, many=None: (
            f"{count:,} {one if count == 1 else many or one + 's'}"
        ),
    }
    return environment

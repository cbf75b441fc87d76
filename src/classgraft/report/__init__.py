"""Results as HTML that needs no other file: fragments for notebooks, and whole pages."""

from classgraft.report.pages import (
    evaluation_fragment,
    evaluation_page,
    explanation_fragment,
    explanations_page,
)
from classgraft.report.samples import Preview

__all__ = [
    "Preview",
    "evaluation_fragment",
    "evaluation_page",
    "explanation_fragment",
    "explanations_page",
]

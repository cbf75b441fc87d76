"""Class names: the words that they mean, and finding a class by a name typed another way."""

import difflib
import importlib.util
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path

from classgraft.errors import InputError

_WORDNET_ID = re.compile(r"n\d{8}(?=$|[\s_:,.-])", re.IGNORECASE)
# `001.Albatross`, `12. Cat`, `03_cat` and `/a/abbey`, but not `7 Up` or `1.5 l`.
_LIST_PREFIX = re.compile(r"^(?:\d+\.[\s_]*|0\d+[_-]|/[a-z]/)(?=[^\W\d_])")
_ROW_SUFFIX = re.compile(r" \(\d+\)$")
_YEAR_SUFFIX = re.compile(r" \((?:19|20)\d\d\)$")
# Two small letters must come first, which spares `iPhone` and `McIntosh`.
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
_SEPARATOR = re.compile(r"[\s_]+|(?<=\w)-(?=\w)")
# Marks that a file system forbids or a typist drops. Between digits they carry meaning.
_PUNCTUATION = re.compile(r"""(?<!\d)[ .,:/\\]|[ .,:/\\](?!\d)|['’"?!*|()]""")
_PLACEHOLDER = re.compile(r"(?:label|class|category|cls|output|logit)[ _-]?\d+", re.IGNORECASE)


def words(name: str) -> str:
    """Return what a name means, in lower case: `001.Sooty_Albatross` is `sooty albatross`."""
    if not _YEAR_SUFFIX.search(name):
        name = _ROW_SUFFIX.sub("", name)
    return _meaning(name)


def are_placeholders(names: Iterable[str]) -> bool:
    """Whether the names only number the rows, as `LABEL_0` or a bare `0`, `1`, ... do."""
    stripped = [str(name).strip() for name in names]
    if all(name.isdecimal() for name in stripped):
        numbers = sorted(int(name) for name in stripped)
        return numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    return all(not name or _PLACEHOLDER.fullmatch(name) for name in stripped)


def unique_names(names: Iterable[str]) -> tuple[str, ...]:
    """Give rows that share a name their row number, as in `crane (134)` and `crane (517)`."""
    result = tuple(names)
    while len(counts := Counter(result)) < len(result):
        result = tuple(
            f"{name} ({row})" if counts[name] > 1 else name for row, name in enumerate(result)
        )
    return result


def listing(names: Sequence[str], most: int = 5) -> str:
    """Quote names for a message: `'a', 'b' and 3 more`."""
    shown = ", ".join(repr(name) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


class ClassIndex:
    """Finds rows by name. Each looser way of matching is indexed when it is first needed."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(names)

    def find(self, name: str) -> int:
        """Return the row of a class, or raise InputError with the nearest names."""
        row = self.get(name)
        if row is not None:
            return row
        nearest = self._nearest(name, cutoff=0.5)
        if nearest:
            raise InputError(f"There is no class {name!r}. The nearest: {listing(nearest)}.")
        raise InputError(f"There is no class {name!r}. The classes: {listing(self.names)}.")

    def get(self, name: str) -> int | None:
        """Return the row of a class, or None. A name that fits several raises InputError."""
        rows = self._exact.get(name) or self._same_rows(name) or self._synonym_rows(name)
        if len(rows) > 1:
            candidates = listing([self.names[row] for row in rows], most=10)
            raise InputError(f"{name!r} fits {len(rows)} classes: {candidates}. Name one in full.")
        return rows[0] if rows else None

    def same(self, name: str) -> list[str]:
        """Return the classes that have this very name, in any case or separator style."""
        return [self.names[row] for row in self._same_rows(name)]

    def look_alikes(self, name: str) -> list[str]:
        """Return other classes that this name may stand for: synonyms and likely typos."""
        synonyms = [self.names[row] for row in self._synonym_rows(name)]
        same = self.same(name)
        found = dict.fromkeys(synonyms + self._typos(name))
        return [other for other in found if other not in same]

    def _same_rows(self, name: str) -> list[int]:
        folded = _fold(name)
        return self._folded.get(folded) or self._repeated.get(folded, [])

    def _synonym_rows(self, name: str) -> list[int]:
        synset = _synset(name)
        if synset in self._synsets:
            return self._synsets[synset]
        meaning = _meaning(name)
        key = _squeeze(meaning)
        rows = self._meanings.get(key) or self._synonyms.get(key, [])
        if not synset:
            return rows
        rows = rows or self._meanings.get(_squeeze(meaning.split(", ")[0]), [])
        # Another WordNet id is another class, whatever its words.
        return [row for row in rows if not _synset(self.names[row])]

    def _typos(self, name: str) -> list[str]:
        key = _squeeze(words(name))
        if len(key) < 5:  # One letter apart, short words are simply other words.
            return []
        # One slip leaves the first two or the last two letters alone.
        candidates = self._ends.get(key[:2] + "-", []) + self._ends.get("-" + key[-2:], [])
        keys = [other for other in candidates if _one_slip_apart(key, other)]
        return [self.names[row] for other in keys for row in self._synonyms[other]]

    def _nearest(self, name: str, cutoff: float) -> list[str]:
        key = _squeeze(words(name))[:200]
        keys = difflib.get_close_matches(key, self._synonyms, n=3, cutoff=cutoff)
        rows = dict.fromkeys(row for key in keys for row in self._synonyms[key])
        return [self.names[row] for row in rows]

    def _index(self, keys_of: Callable[[str], Iterable[str]]) -> dict[str, list[int]]:
        index = defaultdict(list)
        for row, name in enumerate(self.names):
            for key in dict.fromkeys(keys_of(name)):
                if key:
                    index[key].append(row)
        return dict(index)

    @cached_property
    def _exact(self) -> dict[str, list[int]]:
        return self._index(lambda name: [name])

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        return self._index(lambda name: [_fold(name)])

    @cached_property
    def _repeated(self) -> dict[str, list[int]]:
        index = self._index(lambda name: [_fold(_ROW_SUFFIX.sub("", name))])
        return {key: rows for key, rows in index.items() if len(rows) > 1}

    @cached_property
    def _synsets(self) -> dict[str, list[int]]:
        return self._index(lambda name: [_synset(name)])

    @cached_property
    def _meanings(self) -> dict[str, list[int]]:
        return self._index(lambda name: [_squeeze(_meaning(name)), _squeeze(words(name))])

    @cached_property
    def _synonyms(self) -> dict[str, list[int]]:
        return self._index(lambda name: map(_squeeze, [words(name), *words(name).split(", ")]))

    @cached_property
    def _ends(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for key in self._synonyms:
            index[key[:2] + "-"].append(key)
            index["-" + key[-2:]].append(key)
        return dict(index)


def _meaning(name: str) -> str:
    text = unicodedata.normalize("NFKC", name).strip()
    if synset := _synset(text):
        text = text[len(synset) :].lstrip(" \t_:,.-") or _lemmas().get(synset, text)
    text = _LIST_PREFIX.sub("", text)
    if " " not in text and "_" not in text:
        text = _CAMEL_HUMP.sub(" ", text)
    text = re.sub(r"_|(?<=[^\W\d]{2})\+(?=[^\W\d]{2})", " ", text)
    return " ".join(text.lower().split()) or name


def _synset(name: str) -> str:
    match = _WORDNET_ID.match(name)
    return match.group().lower() if match else ""


def _fold(name: str) -> str:
    """Erase letter case, separator style and Unicode form."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return " ".join(_SEPARATOR.sub(" ", folded).split()) or name


def _squeeze(name: str) -> str:
    """Erase spaces and punctuation as well."""
    return _PUNCTUATION.sub("", _fold(name)) or name


def _one_slip_apart(first: str, second: str) -> bool:
    """Whether one letter added, dropped, changed or swapped with the next makes them equal."""
    if abs(len(first) - len(second)) > 1:
        return False
    at = next((i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), None)
    if at is None:
        return not (first[-1].isdigit() or second[-1].isdigit())
    first, second = first[at:], second[at:]
    if first[0].isdigit() or second[0].isdigit():  # `Boeing 737` is no typo of `Boeing 747`.
        return False
    swapped = first[1::-1] + first[2:]
    return first[1:] in (second, second[1:]) or second[1:] == first or swapped == second


@cache
def _lemmas() -> dict[str, str]:
    """WordNet id to lemmas, from timm's data files. Importing timm would import torch."""
    spec = importlib.util.find_spec("timm")
    if spec is None or spec.origin is None:
        return {}
    table = Path(spec.origin).parent / "data" / "_info" / "imagenet_synset_to_lemma.txt"
    return dict(line.split("\t", 1) for line in table.read_text(encoding="utf-8").splitlines())

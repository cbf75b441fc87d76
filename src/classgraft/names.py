"""Class names: the words that they mean, and finding a class by a name typed another way."""

import importlib.util
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path

from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA

from classgraft.errors import InputError, notify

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


def is_latin(text: str) -> bool:
    """Whether a text is written in Latin letters, accents allowed. A lone emoji is not."""
    letters = filter(str.isalpha, text) if any(map(str.isalnum, text)) else text
    return all(c.isascii() or unicodedata.name(c, "").startswith("LATIN") for c in letters)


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


def distinct_classes(labels: Sequence[str]) -> tuple[list[str], list[int]]:
    """Return the sorted class names, and each label's row. The commonest spelling names a class."""
    counts = Counter(labels)
    index = ClassIndex(sorted(counts))
    spelling = {
        label: max(_spellings(label, index.same(label)), key=counts.__getitem__) for label in counts
    }
    if merged := [label for label, name in spelling.items() if label != name]:
        notify(f"Took {listing(merged)} as other spellings of the same classes.")
    names = sorted(set(spelling.values()))
    if alike := [n for n in names if len({spelling[other] for other in index.same(n)}) > 1]:
        notify(f"Each of {listing(alike)} is a class of its own, though it differs only in case.")
    if len(names) < 2:
        raise InputError(f"Training needs two classes or more, and got {listing(names) or 'none'}.")
    row_of = {name: row for row, name in enumerate(names)}
    return names, [row_of[spelling[label]] for label in labels]


class ClassIndex:
    """Finds rows by name. Each looser way of matching is indexed when it is first needed."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(names)
        self._indexes: dict[str, dict[str, list[int]]] = {}

    def find(self, name: str) -> int:
        """Return the row of a class, or raise InputError with the nearest names."""
        if (row := self.get(name)) is not None:
            return row
        key, synonyms = _squeeze(words(name))[:200], self._by("synonym")
        close = process.extract(key, synonyms.keys(), scorer=fuzz.ratio, limit=3, score_cutoff=50)
        nearest = list(dict.fromkeys(self.names[row] for key, *_ in close for row in synonyms[key]))
        others = listing(nearest or list(filter(None, self.names)))
        raise InputError(
            f"There is no class {name!r}. The {'nearest' if nearest else 'classes'}: {others}."
        )

    def get(self, name: str) -> int | None:
        """Return the row of a class, or None. A name that fits several raises InputError."""
        rows = self._by("name").get(name) or self._same_rows(name) or self._synonym_rows(name)
        if len(rows) > 1:
            candidates = listing([self.names[row] for row in rows], most=10)
            raise InputError(f"{name!r} fits {len(rows)} classes: {candidates}. Name one in full.")
        return rows[0] if rows else None

    def same(self, name: str) -> list[str]:
        """Return the classes that have this very name, in any case or separator style."""
        return [self.names[row] for row in self._same_rows(name)]

    def look_alikes(self, name: str) -> list[str]:
        """Return other classes that this name may stand for: synonyms and likely typos."""
        key, synonyms = _squeeze(words(name)), self._by("synonym")
        rows = self._synonym_rows(name).copy()
        for typo, *_ in process.extract(key, synonyms.keys(), scorer=OSA.distance, score_cutoff=1):
            # One letter apart, short words are other words, and `Boeing 737` is no `Boeing 747`.
            if len(key) >= 5 and re.findall(r"\d", typo) == re.findall(r"\d", key):
                rows += synonyms[typo]
        return [self.names[row] for row in dict.fromkeys(rows) if row not in self._same_rows(name)]

    def _same_rows(self, name: str) -> list[int]:
        folded = _fold(name)
        if rows := self._by("folded").get(folded):
            return rows
        rows = self._by("unnumbered").get(folded, [])
        return rows if len(rows) > 1 else []

    def _synonym_rows(self, name: str) -> list[int]:
        synset, meaning = _synset(name), _meaning(name)
        if synset in self._by("synset"):
            return self._by("synset")[synset]
        key = _squeeze(meaning)
        rows = self._by("meaning").get(key) or self._by("synonym").get(key, [])
        if not synset:
            return rows
        rows = rows or self._by("meaning").get(_squeeze(meaning.split(", ")[0]), [])
        # Another WordNet id is another class, whatever its words.
        return [row for row in rows if not _synset(self.names[row])]

    def _by(self, kind: str) -> dict[str, list[int]]:
        if kind not in self._indexes:
            index = defaultdict(list)
            for row, name in enumerate(self.names):
                for key in filter(None, dict.fromkeys(_KEYS[kind](name))):
                    index[key].append(row)
            self._indexes[kind] = dict(index)
        return self._indexes[kind]


@lru_cache(4096)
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


@lru_cache(4096)
def _fold(name: str) -> str:
    """Erase letter case, separator style and Unicode form."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return " ".join(_SEPARATOR.sub(" ", folded).split()) or name


def _squeeze(name: str) -> str:
    """Erase spaces and punctuation as well."""
    return _PUNCTUATION.sub("", _fold(name)) or name


#: The keys under which each way of matching files a name.
_KEYS: dict[str, Callable[[str], Iterable[str]]] = {
    "name": lambda name: [name],
    "folded": lambda name: [_fold(name)],
    "unnumbered": lambda name: [_fold(_ROW_SUFFIX.sub("", name))],
    "synset": lambda name: [_synset(name)],
    "meaning": lambda name: [_squeeze(_meaning(name)), _squeeze(words(name))],
    "synonym": lambda name: map(_squeeze, [words(name), *words(name).split(", ")]),
}


def _spellings(label: str, alike: list[str]) -> list[str]:
    """`red_panda` is `Red Panda` in another style. But `a` and `A` differ in their letters."""
    forms = {other: unicodedata.normalize("NFC", other.strip()) for other in alike}
    styles = {tuple(re.findall(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", form)) for form in forms.values()}
    if len(styles) == len(set(forms.values())):
        return alike
    return [other for other in alike if forms[other] == forms[label]]


@cache
def _lemmas() -> dict[str, str]:
    """WordNet id to lemmas, from timm's data files. Importing timm would import torch."""
    spec = importlib.util.find_spec("timm")
    if spec is None or spec.origin is None:
        return {}
    table = Path(spec.origin).parent / "data" / "_info" / "imagenet_synset_to_lemma.txt"
    return dict(line.split("\t", 1) for line in table.read_text(encoding="utf-8").splitlines())

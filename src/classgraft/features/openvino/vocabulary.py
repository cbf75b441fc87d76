"""The part of a vocabulary that plain English can reach, which is far quicker to read.

Byte-pair encoding only joins neighbouring pieces of a text. So a token with a character that the
text lacks is never made, and leaving it out changes nothing.
"""

import json
import re
from collections.abc import Callable
from functools import cache

from classgraft.backends.preprocessing.base import Batch
from classgraft.backends.preprocessing.tokens import Texts, Tokens

# ASCII without capitals, as class names are given to SigLIP, and the sign for a space.
_is_plain = re.compile("[^A-Z\x80-\u2580\u2582-\U0010ffff]*").fullmatch


def abridged(tokenizer: str) -> str | None:
    """Shorten a tokenizer's JSON, if it is of SentencePiece's byte-pair kind, as SigLIP 2's is."""
    fields = json.loads(tokenizer)
    model = fields["model"]
    is_split = (fields["pre_tokenizer"] or {"type": "Split"})["type"] in ("Split", "Metaspace")
    if not (
        model["type"] == "BPE" and model["byte_fallback"] and fields["normalizer"] and is_split
    ):
        return None
    added = {token["content"] for token in fields["added_tokens"]}
    model["vocab"] = {
        token: number
        for token, number in model["vocab"].items()
        if _is_plain(token) or token.startswith("<") or token in added
    }
    model["merges"] = [pair for pair in model["merges"] if _is_plain("".join(pair))]
    return json.dumps(fields, ensure_ascii=False)


class AbridgedTokens(Texts):
    """Reads the `whole` tokenizer only once a text needs it."""

    def __init__(self, short: Tokens, whole: Callable[[], Tokens]) -> None:
        self._short, self._whole, self.description = short, cache(whole), short.description

    def fits(self, text: str) -> bool:
        return self._for([text]).fits(text)

    def convert(self, texts: list[str]) -> Batch:
        return self._for(texts).convert(texts)

    def _for(self, texts: list[str]) -> Tokens:
        normalised = self._short.tokenizer.normalizer.normalize_str
        is_plain = all(_is_plain(normalised(self._short.prompt + text)) for text in texts)
        return self._short if is_plain else self._whole()

"""Text preprocessing on the tokenizers library alone, so that it can travel in an ONNX file."""

import copy
import json
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from classgraft.backends.preprocessing.base import Batch, Modality, Preprocessor
from classgraft.errors import InputError, ModelError

PROBE_TEXTS = ["Where is my new card? It's been 12 days, café!", "a Photo of a dog"]
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class Texts(Preprocessor):
    modality: Modality = "text"

    def __call__(self, inputs: Sequence[Any]) -> Batch:
        for text in inputs:
            if not isinstance(text, str):
                raise InputError(f"This model reads texts, and got a {type(text).__name__}.")
        return self.convert(list(inputs))

    def convert(self, texts: list[str]) -> Batch:
        raise ModelError(
            "This model came without its tokenizer, so it cannot read texts. "
            "Load it with preprocess=tokenizer."
        )

    def probe(self) -> Batch:
        return self(PROBE_TEXTS)


class RawTexts(Texts):
    """For a model that splits texts itself. It reads each as an array of `shape`."""

    description = "the pipeline's own steps"

    def __init__(self, name: str = "texts", shape: tuple[int, ...] = ()) -> None:
        self.name, self.shape = name, shape

    def convert(self, texts: list[str]) -> Batch:
        return {self.name: np.array(texts, object).reshape(-1, *self.shape)}


class Untokenized(Texts):
    """For a text model whose tokenizer nobody gave. Its head can still grow."""

    description = "none: the model came without its tokenizer"

    def __init__(self, ids: Sequence[int], names: Sequence[str]) -> None:
        self.ids, self.names = ids, list(names)

    def probe(self) -> Batch:
        ids = np.array([self.ids, [*self.ids[-2::-1], self.ids[-1]]], np.int64)
        others = {"attention_mask": np.ones_like(ids)}
        return {
            name: ids if name == "input_ids" else others.get(name, ids * 0) for name in self.names
        }

    def to_json(self) -> dict[str, Any]:
        return {"ids": list(self.ids), "names": self.names}


class Tokens(Texts):
    """A `tokenizers.Tokenizer` whose padding and truncation are fixed, so threads can share it."""

    def __init__(self, tokenizer: Any, names: Sequence[str], prompt: str = "") -> None:
        self.tokenizer, self.names, self.prompt = tokenizer, list(names), prompt
        self.description = _describe(tokenizer.truncation["max_length"])
        if prompt:
            self.description += f", after the prompt {prompt!r}"

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Tokens":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(json.dumps(fields["tokenizer"]))
        return cls(tokenizer, fields["inputs"], fields.get("prompt", ""))

    def to_json(self) -> dict[str, Any]:
        tokenizer = json.loads(self.tokenizer.to_str())
        return {"text": {"inputs": self.names, "prompt": self.prompt, "tokenizer": tokenizer}}

    def identity(self) -> bytes:
        return _identity(self, self.tokenizer)

    def fits(self, text: str) -> bool:
        return not self.tokenizer.encode(self.prompt + text).overflowing

    def convert(self, texts: list[str]) -> Batch:
        encodings = self.tokenizer.encode_batch([self.prompt + text for text in texts])
        return {
            name: np.array([getattr(encoding, _FIELDS[name]) for encoding in encodings], np.int64)
            for name in self.names
        }


class LibraryTokens(Texts):
    """A transformers tokenizer that does more than its `tokenizers` core, or has none."""

    is_code = True
    # Each call changes the tokenizer's settings.
    _lock = threading.Lock()

    def __init__(self, tokenizer: Any, names: Sequence[str], window: int, fill: bool) -> None:
        self.tokenizer, self.names, self.window = tokenizer, list(names), window
        self.padding = "max_length" if fill else "longest"
        self.description = _describe(window)

    def identity(self) -> bytes:
        return _identity(self, self.tokenizer)

    def to_json(self) -> dict[str, Any]:
        return {"ids": self.probe()["input_ids"][0].tolist(), "names": self.names}

    def fits(self, text: str) -> bool:
        with self._lock:
            return len(self.tokenizer(text, verbose=False)["input_ids"]) <= self.window

    def convert(self, texts: list[str]) -> Batch:
        with self._lock:
            batch = self.tokenizer(
                texts,
                padding=self.padding,
                truncation=True,
                max_length=self.window,
                return_attention_mask="attention_mask" in self.names,
                return_token_type_ids="token_type_ids" in self.names,
            )
        return {name: np.array(batch[name], np.int64) for name in self.names}


def from_tokenizer(
    tokenizer: Any, names: Sequence[str], window: int, fill: bool = False
) -> Tokens | LibraryTokens:
    """Wrap a transformers tokenizer, which is not changed. `fill` pads every text to `window`."""
    tokenizer = copy.deepcopy(tokenizer)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
    library = LibraryTokens(tokenizer, names, window, fill)
    expected = library.probe()
    core = getattr(tokenizer, "backend_tokenizer", None)
    # That call left its padding and truncation on the core.
    if core is None or not core.truncation or not set(names) <= set(_FIELDS):
        return library
    plain = Tokens(core, names)
    actual = plain.probe()
    return plain if all(np.array_equal(actual[name], expected[name]) for name in names) else library


def _describe(window: int) -> str:
    return f"the model's tokenizer, up to {window} tokens"


def _identity(preprocessor: Texts, tokenizer: Any) -> bytes:
    words = json.dumps(tokenizer.get_vocab(), sort_keys=True)
    return f"{preprocessor.description} {preprocessor.probe()} {words}".encode()

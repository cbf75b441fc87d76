"""Asking a language model. This is the only code that sends text off the machine."""

import os
import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from classgraft.errors import EndpointError, InputError, require

_ATTEMPTS = 3
_URL_ADVICE = "Most endpoints end in /v1."
# A filter that stops a prompt answers with an HTTP error, which each provider words differently.
_FILTERED = re.compile(r"content.?(?:filter|polic)|invalid_prompt|moderation|flagged", re.I)
_STOPS = {"length": "was cut off at its length limit", "content_filter": "was filtered"}


class Answer(NamedTuple):
    """The lines that came whole. `problem` says why there are none, or why more are missing."""

    lines: list[str]
    problem: str = ""


class Endpoint:
    """An OpenAI-compatible chat endpoint. The key comes from the environment and stays here."""

    def __init__(self, url: str, model: str, *, timeout: float, key_variable: str | None) -> None:
        self._openai = require("openai", "describe")
        self.model, self._timeout = model, timeout
        self._variable = key_variable or "OPENAI_API_KEY"
        self._key = os.environ.get(self._variable, "").strip()
        if key_variable and not self._key:
            raise InputError(
                "--key-variable names a variable that is not set. Export the key in it."
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{self._variable} holds characters that no key has. Set it again.")
        self._url = _base_url(url)
        # The client insists on a key, which a local server ignores.
        self._client = self._openai.OpenAI(
            base_url=self._url,
            api_key=self._key or "none",
            timeout=timeout,
            max_retries=_ATTEMPTS - 1,
        )

    def ask(self, prompt: str) -> Answer:
        """Raise EndpointError only for a failure that any other prompt would meet too."""
        try:
            reply = self._client.chat.completions.create(
                model=self.model, messages=[{"role": "user", "content": prompt}]
            )
            return self._answer(reply.choices[0].to_dict(warnings=False) if reply.choices else {})
        except self._openai.OpenAIError as error:
            is_refused = getattr(error, "status_code", None) in (400, 403)
            if is_refused and _FILTERED.search(str(error.body)):
                return Answer([], _STOPS["content_filter"])
            # The cause stays out of any traceback: a server's reply may quote the key.
            raise EndpointError(f"{self._url} {self._explain(error)}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise EndpointError(
                f"{self._url} did not answer with a chat completion. {_URL_ADVICE}"
            ) from None

    def _answer(self, choice: dict[str, Any]) -> Answer:
        message = choice.get("message") or {}
        content = message.get("content") or ""
        parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
        if refusal := " ".join(filter(None, (part.get("refusal") for part in [message, *parts]))):
            return Answer([], f"refused ({self._shown(refusal)[:200]!r})")
        text = "".join(part["text"] for part in parts if part.get("type") == "text")
        # Reasoning models that run locally put their thoughts first.
        text = text.rpartition("</think>")[2].partition("<think>")[0]
        if problem := _STOPS.get(choice.get("finish_reason", ""), ""):
            text = text.rpartition("\n")[0]
        lines = list(filter(None, map(self._shown, text.splitlines())))
        return Answer(lines, problem or ("" if lines else "returned nothing"))

    def _explain(self, error: Exception) -> str:
        if isinstance(error, self._openai.APITimeoutError):
            return (
                f"gave no answer in {self._timeout:g} seconds, {_ATTEMPTS} times. Raise --timeout."
            )
        status = getattr(error, "status_code", None)
        if status is None:
            return "cannot be reached. Check the address, and that the server is running."
        if status in (401, 403):
            return f"refused the key (HTTP {status}). Put a valid one in {self._variable}."
        body = getattr(error, "body", "")
        said = body.get("message", body.get("detail", body)) if isinstance(body, dict) else body
        said = f"HTTP {status}: {self._shown(str(said))[:200]}"
        if status == 429:
            return f"is rate-limited or out of quota ({said}). Wait a while."
        if status == 404:
            return f"has no such path, or no model {self.model!r} ({said}). {_URL_ADVICE}"
        return f"failed ({said}). Check the model's name and the server's log."

    def _shown(self, text: str) -> str:
        """Return a server's text on one line, and without the key."""
        # A stand-in such as `x` or `ollama` is no secret, and may be an ordinary word.
        return " ".join((text.replace(self._key, "[key]") if len(self._key) >= 8 else text).split())


def _base_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    # Neither message repeats the address, which may hold a secret.
    if not is_valid:
        raise InputError("The endpoint must be a URL, such as http://localhost:8000/v1.")
    if parts.username or parts.password or parts.query:
        raise InputError("The endpoint takes no password or query. Put a key in OPENAI_API_KEY.")
    return parts.geturl().rstrip("/").removesuffix("/chat/completions")

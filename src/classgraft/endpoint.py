"""Asking a language model. This is the only code that sends text off the machine."""

import os
from urllib.parse import urlsplit

from classgraft.errors import EndpointError, InputError, require

_ATTEMPTS = 3
_URL_ADVICE = "Most endpoints end in /v1."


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

    def ask(self, prompt: str) -> str:
        """Return the answer on one line, or "" if there is none."""
        try:
            reply = self._client.chat.completions.create(
                model=self.model, messages=[{"role": "user", "content": prompt}]
            )
            text = reply.choices[0].message.content if reply.choices else ""
            # Reasoning models that run locally put their thoughts first.
            answer = (text or "").rpartition("</think>")[2].partition("<think>")[0]
        except self._openai.OpenAIError as error:
            # The cause stays out of any traceback: a server's reply may quote the key.
            raise EndpointError(f"{self._url} {self._explain(error)}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise EndpointError(
                f"{self._url} did not answer with a chat completion. {_URL_ADVICE}"
            ) from None
        return " ".join(self._without_key(answer).split())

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
        said = f"HTTP {status}: {' '.join(self._without_key(str(said)).split())[:200]}"
        if status == 429:
            return f"is rate-limited or out of quota ({said}). Wait a while."
        if status == 404:
            return f"has no such path, or no model {self.model!r} ({said}). {_URL_ADVICE}"
        return f"failed ({said}). Check the model's name and the server's log."

    def _without_key(self, text: str) -> str:
        # A stand-in such as `x` or `ollama` is no secret, and may be an ordinary word.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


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

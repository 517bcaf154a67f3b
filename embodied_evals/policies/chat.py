"""A client for chat completions at an OpenAI-compatible endpoint."""

from __future__ import annotations

import http.client
import json
import time
import urllib.error
import urllib.request
from typing import Any

from embodied_evals.errors import InputError
from embodied_evals.policies.clock import Lost
from embodied_evals.policies.servers import IN_FLIGHT, Served

_LARGEST_REPLY = 2**24
_PAUSES = (1.0, 4.0)
"""Seconds before each new try, when the server says that it is busy."""
_BUSY = (429, 502, 503, 504)


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would take the key and the data to a host that the user never named."""

    def redirect_request(self, *_: Any) -> None:
        return None


class Chat(Served):
    """`address` is the endpoint's base, such as http://localhost:8000/v1."""

    SCHEMES = ("http", "https")
    KEY = "OPENAI_API_KEY"

    def __init__(self, address: str, model: str, in_flight: int = IN_FLIGHT, api_key_env: str | None = None) -> None:
        super().__init__(address, in_flight, api_key_env)
        if not model or not isinstance(model, str):
            raise InputError(f"name the model that {address} is to run.")
        self.model = model

    def complete(self, messages: list[dict[str, Any]], **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The model's message, and the tokens that it took. Raises Lost if there is none."""
        body = json.dumps({"model": self.model, "messages": messages, **options}).encode()
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self._key}"} if self._key else {})
        request = urllib.request.Request(
            f"{self.address.rstrip('/').removesuffix('/chat/completions')}/chat/completions", body, headers
        )
        pauses = list(_PAUSES)
        while True:
            try:
                with urllib.request.build_opener(NoRedirects).open(request, timeout=self.timeout) as response:
                    text = response.read(_LARGEST_REPLY).decode()
                # A short key is a placeholder for a local server, and may well be a word of the reply.
                reply = json.loads(self._scrubbed(text) if len(self._key) >= 8 else text)
                return dict(reply["choices"][0]["message"]), dict(reply.get("usage") or {})
            except urllib.error.HTTPError as error:
                if error.code not in _BUSY or not pauses:
                    said = self._scrubbed(error.read(2000).decode(errors="replace"))[:300]
                    raise Lost(f"{self.address} answers {error.code}: {said}") from None
                time.sleep(pauses.pop(0))
            except (OSError, http.client.HTTPException) as error:
                raise Lost(f"no answer from {self.address}: {self._scrubbed(error)}") from None
            except (ValueError, LookupError, TypeError) as error:
                raise Lost(f"{self.address} gives no chat completion ({type(error).__name__})") from None

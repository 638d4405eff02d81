"""Claude as the writer, through Anthropic's SDK. It is a paid service, used only when asked for."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

lazy import anthropic

from owpa_utils.declared.prompt import RULES, Request, conversation
from owpa_utils.declared.schema import Answer
from owpa_utils.errors import OwpaError

MODEL = "claude-opus-5-5"
# Thinking counts against this as well as the answer. Only the tokens that are used are billed.
MAX_TOKENS = 20_000
TIMEOUT = 900  # s. With the SDK's default, it refuses so many tokens for some models.


class ClaudeWriter:
    def __init__(self, model: str = MODEL) -> None:
        try:
            client = anthropic.Anthropic
        except ImportError as error:
            raise OwpaError('the claude writer needs the SDK: pip install ".[claude]"') from error
        # Given explicitly, so that the SDK never bills an account from a profile on disk.
        key = os.environ.get("ANTHROPIC_API_KEY", "").strip()
        if not key:
            raise OwpaError(
                "the claude writer needs ANTHROPIC_API_KEY: set it, or use writer=local"
            )
        timeout = anthropic.Timeout(TIMEOUT, connect=5)
        self._client: Any = client(api_key=key, max_retries=4, timeout=timeout)
        self._model = model

    def write(self, requests: Sequence[Request]) -> Iterator[str]:
        """The model's text for each request, as it arrives. The service takes no seed.

        A reply that was declined or cut short is given as it is. It does not fit the schema, so
        it counts as one unusable answer, like any other writer's.
        """
        return map(self._ask, requests)

    def _ask(self, request: Request) -> str:
        schema = {"type": "json_schema", "schema": anthropic.transform_schema(Answer)}
        try:
            # Not `messages.parse`, which hides the stop reason behind a validation error.
            reply = self._client.messages.create(
                model=self._model,
                max_tokens=MAX_TOKENS,
                system=RULES,
                messages=conversation(request),
                output_config={"format": schema},
            )
        except anthropic.AuthenticationError as error:
            raise OwpaError("Anthropic rejected the key in ANTHROPIC_API_KEY") from error
        except anthropic.RateLimitError as error:
            raise OwpaError("Anthropic's rate limit was reached: rerun later to resume") from error
        except anthropic.APIError as error:
            reason = " ".join(error.message.split())[:200]
            raise OwpaError(f"the request to Anthropic failed: {reason}") from error
        if not isinstance(reply, anthropic.types.Message):
            raise OwpaError("the reply was not from Anthropic's API: check ANTHROPIC_BASE_URL")
        return "".join(block.text for block in reply.content if block.type == "text")

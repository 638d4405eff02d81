"""A small open language model, whose every token is restricted to what the schema allows."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import llguidance
import torch
from torch import Tensor
lazy import transformers
lazy from llguidance.hf import from_tokenizer

from owpa_utils.declared.prompt import RULES, Request, conversation
from owpa_utils.declared.schema import Answer
from owpa_utils.latent.device import device, fast_dtype
from owpa_utils.latent.hub import model_folder
from owpa_utils.sim.cameras import shield_triton

MAX_TOKENS = 600
TEMPERATURE = 0.7
SHARED = -1  # owner of the tokens that every request may see


def _common_start(*sequences: Sequence[int]) -> list[int]:
    columns = zip(*sequences, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]


class _Draft:
    """One answer in progress. Sample 0 takes the likeliest tokens; the others draw, seeded."""

    def __init__(self, unread: list[int], matcher: llguidance.LLMatcher, sample: int) -> None:
        self.unread, self.written = unread, list[int]()
        self._matcher, self._sample = matcher, sample
        self._generator = torch.Generator().manual_seed(sample)
        self._append([])

    @property
    def done(self) -> bool:
        return self._matcher.is_stopped() or len(self.written) >= MAX_TOKENS

    def choose(self, logits: Tensor) -> None:
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        logits = logits.masked_fill(allowed == 0, -torch.inf)
        if self._sample:
            chances = (logits / TEMPERATURE).softmax(0)
            token = torch.multinomial(chances, 1, generator=self._generator)
        else:
            token = logits.argmax()
        self.unread = []
        self._append([int(token)])

    def _append(self, tokens: list[int]) -> None:
        self._matcher.consume_tokens(tokens)
        # Keys and brackets have one legal spelling, and need no pass of their own.
        forced = self._matcher.compute_ff_tokens()
        self._matcher.consume_tokens(forced)
        self.unread += tokens + forced
        self.written += tokens + forced


class LocalWriter:
    """A pass costs about the same for one token as for twenty, since reading the weights takes
    the time. So requests share one sequence, in which a mask hides each from the others.
    """

    def __init__(self, name: str) -> None:
        shield_triton()
        transformers.logging.disable_progress_bar()
        folder, loader = model_folder(name), transformers.AutoModelForCausalLM
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        self._tokenizer = tokenizer
        self._model: Any = loader.from_pretrained(folder, dtype=fast_dtype())
        self._model.to(device())
        size = self._model.config.vocab_size
        self._vocabulary = from_tokenizer(tokenizer, size)
        self._grammar = llguidance.LLMatcher.grammar_from_json_schema(
            Answer.model_json_schema(), overrides={"whitespace_flexible": False}
        )
        self._cache = transformers.DynamicCache(config=self._model.config)
        self._owners = torch.empty(0, dtype=torch.long)  # of each token in the cache
        self._common: Sequence[int] = []  # the tokens that begin it

    def write(self, requests: Sequence[Request]) -> Iterator[str]:
        """The model's text for each request, in order."""
        prompts = [self._prompt(request) for request in requests]
        # The examples, and often the scene, are common to all, and are read once.
        common = _common_start(*(prompt[:-1] for prompt in prompts))
        if common != self._common:
            # Afresh, so that an answer's rounding never depends on what was asked before.
            self._keep(torch.zeros(len(self._owners), dtype=torch.bool))
            self._read({SHARED: common})
        self._keep(self._owners == SHARED)
        self._common = common
        drafts = [
            _Draft(
                prompt[len(common) :],
                llguidance.LLMatcher(self._vocabulary, self._grammar),
                r.sample,
            )
            for prompt, r in zip(prompts, requests, strict=True)
        ]
        while live := {index: draft for index, draft in enumerate(drafts) if not draft.done}:
            self._keep(torch.isin(self._owners, torch.tensor([SHARED, *live])))
            logits = self._read({index: draft.unread for index, draft in live.items()})
            for draft, row in zip(live.values(), logits, strict=True):
                draft.choose(row)
        for draft in drafts:
            yield self._tokenizer.decode(draft.written, skip_special_tokens=True)

    def _prompt(self, request: Request) -> list[int]:
        turns = [{"role": "system", "content": RULES}, *conversation(request)]
        for special in self._tokenizer.all_special_tokens:
            # Otherwise an instruction could close its own turn and speak as the model.
            turns[-1]["content"] = turns[-1]["content"].replace(special, " ")
        return self._tokenizer.apply_chat_template(
            turns, return_dict=False, add_generation_prompt=True
        )

    def _keep(self, tokens: Tensor) -> None:
        """Forget the cached tokens outside this mask: every later pass would have to copy them."""
        if not tokens.all():
            self._owners = self._owners[tokens]
            layer: Any
            for layer in self._cache.layers:
                layer.keys, layer.values = layer.keys[:, :, tokens], layer.values[:, :, tokens]

    @torch.no_grad()
    def _read(self, unread: dict[int, list[int]]) -> Tensor:
        """Feed each owner's tokens; gives the logits `[owner, vocabulary]` after its last one."""
        counts = torch.tensor([len(tokens) for tokens in unread.values()])
        new = torch.tensor(list(unread)).repeat_interleave(counts)
        past, self._owners = len(self._owners), torch.cat([self._owners, new])
        visible = ((self._owners == new[:, None]) | (self._owners == SHARED)).tril(past)
        output = self._model(
            torch.tensor(
                [[token for tokens in unread.values() for token in tokens]], device=device()
            ),
            attention_mask=visible[None, None].to(device()),
            position_ids=(visible.sum(1) - 1)[None].to(device()),
            cache=self._cache,
            logits_to_keep=(counts.cumsum(0) - 1).to(device()),
        )
        return output.logits[0].float().cpu()

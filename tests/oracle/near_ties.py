"""Draws a text in which rounding changes no choice of experts, of their groups or of keys."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from unittest import mock

import numpy as np
import torch
from draft_heads import source_of
from make_converted import ROUTING_MARGIN
from make_fixtures import logits_of
from torch.nn import Module

# As ROUTING_MARGIN. An indexer ranks up to 160 scores, which lie closer together than a router's.
INDEXER_MARGIN = 0.08
# The n-gram table's gate takes the root of a product near 1 in size, and a root is steep at 0.
GATE_MARGIN = 0.05
# In margins, for a position at which no token has a whole one.
LEAST_CLEARANCE = 0.5
ORDINARY_TOKENS = np.arange(3, 320)


@dataclass
class Choice:
    """The best `count` of each token's scores, of which those ruled out are -inf."""

    scores: torch.Tensor  # tokens x heads x candidates
    count: int
    margin: float

    def chosen(self) -> torch.Tensor:
        least = self.scores.topk(self.count).values[..., -1:]
        return (self.scores >= least) & self.scores.isfinite()

    def clearance(self) -> torch.Tensor:
        """For each token, in margins. It is 0 where an indexer's ReLU ties scores at 0."""
        scores = self.scores.masked_fill(self.scores.isinf(), torch.nan)
        spread = (scores - scores.nanmean(-1, keepdim=True)).square().nanmean().sqrt()
        last, next_best = self.scores.topk(self.count + 1).values[..., -2:].unbind(-1)
        gaps = (last - next_best).where(next_best.isfinite(), torch.inf)
        return gaps.amin(-1) / spread.nan_to_num(1) / self.margin


def observe(run: Callable[[], object], model: Module) -> tuple[list[Choice], list[torch.Tensor]]:
    """The choices that `run` makes, and the clearance of its tokens at each choice and gate."""
    with ExitStack() as stack:

        def spy(owner: object, name: str) -> list:
            if not hasattr(owner, name):
                return []
            wrapper = mock.Mock(wraps=getattr(owner, name))
            stack.enter_context(mock.patch.object(owner, name, lambda *a, **k: wrapper(*a, **k)))
            return wrapper.call_args_list

        routers, gates = spy(torch, "topk"), spy(torch.Tensor, "sign")
        indexers = spy(source_of(model), "select_topk_indices")
        run()

    choices = []
    for calls, margin in ((routers, ROUTING_MARGIN), (indexers, INDEXER_MARGIN)):
        for call in calls:
            scores, count = (*call.args, *call.kwargs.values())[:2]
            by_head = scores.transpose(1, 2) if scores.ndim == 4 else scores.unsqueeze(-2)
            scores = by_head.flatten(end_dim=-3).float()
            if torch.allclose(scores.sum(-1), torch.tensor(1.0)):
                scores = scores.log()
            if scores.shape[-1] > count:
                choices.append(Choice(scores, count, margin))
    clearances = [choice.clearance() for choice in choices]
    clearances += [call.args[0].abs().amin((-2, -1)).flatten() / GATE_MARGIN for call in gates]
    return choices, clearances


def drawn_tokens(model: Module, length: int, separator: int | None, seed: int) -> list[int]:
    """Tries every token at each position, and takes the least used of those with no near tie.

    `separator` is taken wherever it is clear too, but at most once in 20 tokens.
    """
    random = np.random.default_rng(seed)
    candidates = [*ORDINARY_TOKENS.tolist(), *([separator] if separator else [])]
    tokens, cache = [], None

    def step() -> None:
        nonlocal cache
        batch = torch.tensor(candidates)[:, None]
        cache = model(batch, cache=cache, use_cache=True).cache

    while len(tokens) < length:
        unopposed = torch.full((len(candidates),), torch.inf)
        clearance = torch.stack([unopposed, *observe(step, model)[1]]).amin(0)
        enough = clearance[: len(ORDINARY_TOKENS)].max().clamp(LEAST_CLEARANCE, 1)
        clear = [candidates[index] for index in random.permutation(len(ORDINARY_TOKENS))]
        clear = [token for token in clear if clearance[candidates.index(token)] >= enough]
        if separator and clearance[-1] >= 1 and len(tokens) > 4 and separator not in tokens[-20:]:
            clear = [separator]
        assert clear, f"every token is near a tie at position {len(tokens)}: {clearance.max()}"
        tokens.append(min(clear, key=tokens.count))
        cache.reorder_cache(torch.full((len(candidates),), candidates.index(tokens[-1])))
    return tokens


def choices_survive(model: Module, tokens: list[int]) -> bool:
    """A changed choice in a 16-bit run would widen the tolerance that is taken from that run."""
    exact, *rough = (
        observe(partial(logits_of, model, tokens, dtype), model)[0]
        for dtype in (torch.float64, torch.float16, torch.bfloat16)
    )
    pairs = (pair for choices in rough for pair in zip(exact, choices, strict=True))
    return all(torch.equal(before.chosen(), after.chosen()) for before, after in pairs)


def clear_tokens(model: Module, length: int, separator: int | None = None) -> list[int]:
    for seed in range(8):
        if choices_survive(model, tokens := drawn_tokens(model, length, separator, seed)):
            return tokens
    raise AssertionError("rounding changes a choice in every text")

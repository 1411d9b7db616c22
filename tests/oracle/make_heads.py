"""Writes converted/NAME-head.json: the logits of the first draft head in (mtp-)NAME.gguf.

    python make_heads.py [NAME...]

The row of "position" i comes from the trunk's state at i and token i + 1, with rows 0 to i in the
head's own cache. The text is not that of NAME.json, since the head must have no near tie either.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import ablated_models
import ablations
import make_converted
import make_fixtures as common
import near_ties
import torch
from draft_heads import Drafter
from make_converted import CONVERTED, POSITIONS, TOKENS

NAMES = [
    "qwen35",
    "qwen35moe",
    "glm4moe",
    "qwen4exp",
    "glm5-next",
    "deepseek2",
    "deepseek32",
    "glm-dsa",
    "mimo2",
    "deepseek4",
]


def seeded_drafter(name: str) -> Drafter:
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = make_converted.chat_tokenizer(name, Path(scratch))
    if name in ablated_models.MODELS:
        keys = ablated_models.config_keys(name, tokenizer.eos_token_id)
        trunk = ablated_models.seeded_model(name, keys)
        return Drafter(trunk, partial(ablated_models.seeded_tensor, name))
    kind = make_converted.MODELS[name][0]
    trunk, _ = make_converted.seeded_model(kind, make_converted.config_keys(name, tokenizer))
    return Drafter(trunk, partial(make_converted.seeded_tensor, kind))


def expected_of(drafter: Drafter) -> dict:
    tokens = near_ties.clear_tokens(drafter, TOKENS)
    positions = sorted(
        {min(position, TOKENS - 2) for position in [*POSITIONS, *range(7, TOKENS, 8)]}
    )
    expected = common.expected_logits(drafter, tokens, positions)
    return expected | {"ablations": ablations.shifts(ablations.of_head(drafter), drafter, expected)}


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name in sys.argv[1:] or NAMES:
        common.write_json(CONVERTED / f"{name}-head.json", expected_of(seeded_drafter(name)))


if __name__ == "__main__":
    main()

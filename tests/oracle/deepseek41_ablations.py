"""As ablations.py, for deepseek41_reference.py. Layers are those of make_deepseek41.py."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch
from ablations import Ablation, output, parts, setting, unclamped, without_relu
from deepseek41_reference import Pass, collapsed, unit_rms
from make_converted import TOKENS
from torch import Tensor
from torch.nn import Module, functional

LAYERS = r"layers\.\d+"


def replaced(suffix: str, name: str, value: object) -> Ablation:
    return setting(suffix, name, lambda _: value)


def result(suffix: str, method: str, change: Callable[[Tensor], Tensor]) -> Ablation:
    return setting(suffix, method, lambda original: lambda *args: change(original(*args)))


def stale(fields: tuple[str, ...], source: int, reader: int) -> Ablation:
    """The reader finds these fields of the pass as the layer `source` left them."""

    def ablate(model: Module, _: ExitStack) -> None:
        left = {}
        model.layers[source].register_forward_hook(
            lambda _, args, __: left.update({name: getattr(args[1], name) for name in fields})
        )
        model.layers[reader].register_forward_pre_hook(lambda _, args: vars(args[1]).update(left))

    return ablate


def selection_in(layer: int, change: Callable[[Tensor], Tensor]) -> Ablation:
    def changed(_: Module, args: tuple[Tensor, Pass]) -> None:
        args[1].selection = change(args[1].selection)

    return lambda model, _: model.layers[layer].register_forward_pre_hook(changed)


def keys_of_rotated_entries(model: Module, _: ExitStack) -> None:
    for indexer in parts(model, "indexer"):
        indexer.keys = lambda entries, at, keys=indexer.keys, rotate=indexer.rotation: keys(
            rotate(entries, at), at
        )


def mean_of_blocks(indexer: Module, scores: Tensor) -> Tensor:
    return torch.stack([block.mean(-1) for block in scores.split(indexer.block_size, -1)], -1)


def blocks_by_mean(model: Module, _: ExitStack) -> None:
    for indexer in parts(model, "indexer"):
        indexer.block_scores = partial(mean_of_blocks, indexer)


def first_multipliers_twice(model: Module, _: ExitStack) -> None:
    first, second = parts(model, "ngrams")
    second.multipliers = first.multipliers


def heads_normed(_: Module, __: tuple, queries: Tensor) -> Tensor:
    return unit_rms(queries.unflatten(-1, (4, -1)), 0).flatten(-2)


FEATURES: dict[str, Ablation] = {
    "no window": replaced("attn", "window", TOKENS),
    "a window one token longer": setting("attn", "window", lambda tokens: tokens + 1),
    "a window one token shorter": setting("attn", "window", lambda tokens: tokens - 1),
    "no sinks at all": lambda model, _: [a.attn_sink.fill_(-1e9) for a in parts(model, "attn")],
    "a norm of the queries' heads": output("attn.wq_b", heads_normed),
    "the output is left rotated": replaced("attn", "rotated_back", lambda heads, _: heads),
    "one base in all layers": replaced("rotation", "base", 100.0),
    "no YaRN in compressed layers": replaced("rotation", "stretched", False),
    "YaRN in window layers": replaced("rotation", "stretched", True),
    "YaRN's mscale": replaced(r"[1-9]\.attn.rotation", "magnitude", 1.2),
    "pools of 2 are not rotated": result(
        "[12].attn.compressor", "first_positions", lambda p: 0 * p
    ),
    "pools of 1 are not rotated": result("4.attn.compressor", "first_positions", lambda p: 0 * p),
    "pools of 2 lie at their last token": result(
        "[12].attn.compressor", "first_positions", lambda first: first + 1
    ),
    "pools of 2 lie at their number": result(
        "[12].attn.compressor", "first_positions", lambda first: first // 2
    ),
    "one gate for all channels of a pool": output(
        "wgate", lambda _, __, gates: gates.mean(-1, keepdim=True)
    ),
    "pools of 2 are seen one token late": setting(
        "[12].attn.indexer", "whole_pools", lambda count: lambda positions: count(positions - 1)
    ),
    "pools of 1 are seen one token late": setting(
        "[45].attn.indexer", "whole_pools", lambda count: lambda positions: count(positions - 1)
    ),
    "dense attention": replaced("indexer", "top_k", TOKENS),
    "one choice fewer": setting("indexer", "top_k", lambda count: count - 1),
    "one choice more": setting("indexer", "top_k", lambda count: count + 1),
    "no ReLU in the indexer": without_relu,
    "no rotation in the indexer": output("indexer.rotation", lambda _, args, __: args[0]),
    "index keys of rotated entries": keys_of_rotated_entries,
    "no entries where pools of 2 are borrowed": selection_in(3, torch.zeros_like),
    "no entries where pools of 1 are borrowed": selection_in(6, torch.zeros_like),
    "the entries of an earlier source": stale(("entries",), source=1, reader=3),
    "the selection of an earlier source": stale(("selection",), source=1, reader=3),
    "the selection of the entries' source": stale(("selection",), source=4, reader=6),
    "no indexer where entries are borrowed": replaced("5.attn", "indexer", None),
    "no candidates": replaced("indexer", "restricted", False),
    "candidates restrict their source": replaced("4.attn.indexer", "restricted", True),
    "one candidate block fewer": setting("indexer", "blocks", lambda count: count - 1),
    "one candidate block more": setting("indexer", "blocks", lambda count: count + 1),
    "candidate blocks half as long": setting("indexer", "block_size", lambda size: size // 2),
    "the newest block must compete": replaced("indexer", "with_newest_first", lambda b, _: b),
    "blocks scored by their mean": blocks_by_mean,
    "no lag of the streams' weights": replaced(
        LAYERS, "input_of", lambda streams, _, own: collapsed(streams, own)
    ),
    "the mean of the streams as the output": replaced("^", "output_of", lambda s, _: s.mean(2)),
    "no Sinkhorn": replaced(LAYERS, "sinkhorn", lambda logits: logits.softmax(-1)),
    "one Sinkhorn iteration": replaced(LAYERS, "hc_sinkhorn_iters", 1),
    "no Sinkhorn epsilon": replaced(LAYERS, "hc_eps", 0),
    "streams not mixed": replaced(LAYERS, "sinkhorn", lambda _: torch.eye(4)),
    "mixing transposed": result(LAYERS, "sinkhorn", lambda mixing: mixing.mT),
    "no first Engram": replaced("layers.1", "engram", None),
    "no second Engram": replaced("layers.4", "engram", None),
    "no token map": setting("ngrams", "numbers", lambda numbers: torch.arange(len(numbers))),
    "n-grams padded with 0": replaced("ngrams", "padding", 0),
    "the pad token is not mapped": replaced("ngrams", "padding", 320),
    "the multipliers reversed": setting("ngrams", "multipliers", lambda each: each[::-1]),
    "no 4-grams": setting("ngrams", "multipliers", lambda each: [*each[:-1], 0]),
    "one set of multipliers for both tables": first_multipliers_twice,
    "no root in the Engram's gate": replaced("engram", "gate", torch.sigmoid),
    "one Engram gate for all streams": result("engram", "gate", lambda g: g.mean(2, keepdim=True)),
    "sigmoid as the router's score": replaced("ffn", "scores", torch.sigmoid),
    "no root of the softplus": replaced("ffn", "scores", functional.softplus),
    "no renormalised routing": replaced("ffn", "shares", lambda scores: scores),
    "no routing scale": replaced("ffn", "scale", 1),
    "no clamp in shared experts": unclamped("shared_experts", "limit"),
    "no clamp in routed experts": unclamped(r"ffn\.experts\.\d+", "limit"),
}


def role_of(name: str) -> str:
    return re.sub(r"^layers\.\d+\.|\.\d+|\.weight$", "", name)


def neutralize(role: str, model: Module, _: ExitStack) -> None:
    for name, weights in model.state_dict().items():
        if role_of(name) == role:
            weights.fill_(role.endswith(("norm", "_scale", "_weight")))


def of_weights(model: Module) -> dict[str, Ablation]:
    return {f"no {role}": partial(neutralize, role) for role in map(role_of, model.state_dict())}

"""Draft heads, made of transformers' own layers, and their names in published checkpoints.

A head is a model of one layer whose input joins the trunk's hidden state i and token i + 1, as in
section 2.2 of the DeepSeek-V3 report. It shares the trunk's embeddings and output matrix.
"""

import copy
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType, SimpleNamespace

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import Linear, Module
from transformers import Cache, PreTrainedModel

# Takes a seed, a tensor's name and its shape.
Seeder = Callable[[int, str, torch.Size], Tensor]
SEEDS_OF_A_MODEL = 1000


@dataclass(frozen=True)
class Family:
    # Where a checkpoint has the head's layer, and the rest if that differs. {index} counts the
    # heads, and {layer} goes on from the trunk's layers.
    prefix: str
    outer_prefix: str | None = None
    renamed: dict[str, str] = field(default_factory=dict)
    halves: tuple[str, str] | None = None  # of eh_proj, where they are stored apart
    reads_normed_state: bool = True
    layer: dict[str, list[str]] = field(default_factory=dict)  # unlike the trunk's last layer
    count: int = 1
    # A factor for the seeded weights whose names match, where a single layer would hide them.
    louder: dict[str, float] = field(default_factory=dict)


DEEPSEEK = Family("model.layers.{layer}.", renamed={"norm": "shared_head.norm"})
QWEN_NORMS = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden"}
QWEN35 = Family("mtp.layers.0.", "mtp.", QWEN_NORMS | {"eh_proj": "fc"}, louder={"o_proj": 8})
FAMILIES = {
    "deepseek_v3": DEEPSEEK,
    "deepseek_v32": DEEPSEEK,
    "glm4_moe": DEEPSEEK,
    "glm_moe_dsa": Family(
        DEEPSEEK.prefix, None, DEEPSEEK.renamed, layer={"indexer_types": ["full"]}
    ),
    "glm5_next": Family("model.language_model.layers.{layer}.", None, DEEPSEEK.renamed),
    "qwen3_5_text": QWEN35,
    "qwen3_5_moe_text": replace(QWEN35, louder={"o_proj": 8, "down_proj": 2}),
    "qwen4_exp_text": Family(
        "mtp.layers.0.",
        "mtp.",
        QWEN_NORMS,
        halves=("fc_embedding", "fc_hidden"),
        reads_normed_state=False,
        layer={"ple_layer_ids": []},
    ),
    "mimo_v2_flash": Family(
        "model.mtp.layers.{index}.",
        renamed={"norm": "final_layernorm", "post_attention_layernorm": "pre_mlp_layernorm"},
        reads_normed_state=False,
        layer={"layer_types": ["sliding_attention"], "mlp_layer_types": ["dense"]},
        count=3,
    ),
    "deepseek_v4": Family(
        "mtp.0.",
        halves=("e_proj", "h_proj"),
        reads_normed_state=False,
        layer={"layer_types": ["sliding_attention"]},
        louder={"o_b_proj|down_proj": 2, r"_hc\.scale": 4},
    ),
}


def source_of(model: Module) -> ModuleType:
    """The file of transformers that defines it."""
    first = next(part for part in model.modules() if isinstance(part, PreTrainedModel))
    return sys.modules[type(first).__module__]


def saved_tensors(model: PreTrainedModel) -> dict[str, Tensor]:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return safetensors.torch.load((Path(folder) / "model.safetensors").read_bytes())


class PlainResidual(Module):
    """In place of a mixer of streams: streams that start equal stay equal."""

    def forward(self, streams: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return torch.ones(streams.shape[:3]), torch.eye(streams.shape[2]), streams[:, :, 0]


def one_layer_like(trunk: PreTrainedModel) -> PreTrainedModel:
    config = copy.deepcopy(trunk.config)
    text = config.get_text_config()
    last = {
        key: getattr(text, key)[-1:]
        for key in ("layer_types", "mlp_layer_types", "indexer_types")
        if getattr(text, key, None)
    }
    alone = {"num_hidden_layers": 1, "first_k_dense_replace": 0}
    for key, value in (alone | last | FAMILIES[config.model_type].layer).items():
        setattr(text, key, value)
    model = type(trunk)._from_config(
        config, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    if config.model_type == "glm5_next":
        layer = model.get_decoder().layers[0]
        layer.attn_hc = layer.ffn_hc = PlainResidual()
    return model


class Head(Module):
    def __init__(self, trunk: PreTrainedModel, seeder: Seeder, index: int = 0) -> None:
        super().__init__()
        self.body = one_layer_like(trunk)
        decoder, config = self.body.get_decoder(), trunk.config.get_text_config()
        width, epsilon = config.hidden_size, config.rms_norm_eps
        if hasattr(config, "hc_count"):  # Qwen 4, where each stream has weights of its own
            norm = type(decoder.layers[0].self_attn.q_norm)
            self.hnorm = norm(config.hc_count * width, group_size=width, eps=epsilon)
        else:
            norm = type(decoder.norm)
            self.hnorm = norm(width, eps=epsilon)
        self.enorm = norm(width, eps=epsilon)
        self.eh_proj = Linear(2 * width, width, bias=False)
        tensors = sorted(self.state_dict().items())
        for seed, (name, weights) in enumerate(tensors, start=(1 + index) * SEEDS_OF_A_MODEL):
            weights.copy_(seeder(seed, name, weights.shape))
            for pattern, factor in FAMILIES[trunk.config.model_type].louder.items():
                weights *= factor if re.search(pattern, name) else 1
        self.eval()

    def forward(self, hidden: Tensor, embedded: Tensor, **keywords: object) -> object:
        # Where the trunk has streams, each is joined to the token.
        streams = self.hnorm(hidden).reshape(*embedded.shape[:2], -1, embedded.shape[-1])
        token = self.enorm(embedded)[:, :, None].expand_as(streams)
        joined = self.eh_proj(torch.cat([token, streams], -1))

        def feed(_: Module, args: tuple) -> tuple:
            shaped = joined.expand_as(args[0]) if args[0].ndim == 4 else joined.flatten(2)
            return shaped.contiguous(), *args[1:]

        decoder = self.body.get_decoder()
        with decoder.layers[0].register_forward_pre_hook(feed):
            return decoder(inputs_embeds=embedded, **keywords)


@dataclass
class BothCaches:
    trunk: Cache | None = None
    head: Cache | None = None
    hidden: Tensor | None = None  # of the last token, which waits for the next

    def reorder_cache(self, rows: Tensor) -> None:
        self.hidden = self.hidden[rows]
        for cache in (self.trunk, self.head):
            if cache is not None:
                cache.reorder_cache(rows)


class Drafter(Module):
    """A trunk and its first head. Row i of the logits is the head's guess of token i + 2."""

    def __init__(self, trunk: PreTrainedModel, seeder: Seeder) -> None:
        super().__init__()
        self.trunk, self.head, self.config = trunk, Head(trunk, seeder), trunk.config
        self.reads_normed_state = FAMILIES[trunk.config.model_type].reads_normed_state

    def forward(
        self, tokens: Tensor, cache: BothCaches | None = None, use_cache: bool = False
    ) -> SimpleNamespace:
        cache, decoder, unnormed = cache or BothCaches(), self.trunk.get_decoder(), []
        with decoder.layers[-1].register_forward_hook(lambda _, __, out: unnormed.append(out)):
            passed = decoder(tokens, cache=cache.trunk, use_cache=use_cache)
        hidden = passed.last_hidden_state if self.reads_normed_state else unnormed[0]
        if cache.hidden is None:
            tokens = tokens[:, 1:]
        else:
            hidden = torch.cat([cache.hidden, hidden], 1)
        after = BothCaches(passed.cache, cache.head, hidden[:, -1:])
        if not tokens.numel():
            return SimpleNamespace(cache=after)
        embedded = decoder.embed_tokens(tokens)
        drafted = self.head(hidden[:, :-1], embedded, cache=cache.head, use_cache=use_cache)
        after.head = drafted.cache
        return SimpleNamespace(logits=self.trunk.lm_head(drafted.last_hidden_state), cache=after)


def published_head(trunk: PreTrainedModel, seeder: Seeder, index: int) -> dict[str, Tensor]:
    family, head = FAMILIES[trunk.config.model_type], Head(trunk, seeder, index)
    tensors = {name: weights for name, weights in head.state_dict().items() if "body." not in name}
    if family.halves:
        halves = zip(family.halves, tensors.pop("eh_proj.weight").chunk(2, 1), strict=True)
        tensors |= {f"{name}.weight": half.contiguous() for name, half in halves}
    for name, weights in saved_tensors(head.body).items():
        if not re.search(r"visual\.|embed(_tokens)?\.|^(model\.)?(lm_)?head\.", name):
            tensors[re.sub(r"^model\.(language_model\.)?", "", name)] = weights

    place = {"index": index, "layer": trunk.config.get_text_config().num_hidden_layers + index}
    published = {}
    for name, weights in tensors.items():
        role = name.removeprefix("layers.0.")
        prefix = family.prefix if role != name else family.outer_prefix or family.prefix
        first, dot, rest = role.partition(".")
        role = family.renamed.get(first, first) + dot + rest
        published[prefix.format(**place) + role] = weights.bfloat16()
    return published


def published_tensors(trunk: PreTrainedModel, seeder: Seeder) -> dict[str, Tensor]:
    """Of all its heads, if it has any."""
    family = FAMILIES.get(trunk.config.model_type)
    heads = (published_head(trunk, seeder, index) for index in range(family.count if family else 0))
    return {name: weights for head in heads for name, weights in head.items()}

"""DeepSeek V4.1's forward pass, for which transformers has no class.

Parameters have the names of DeepSeek's checkpoint. Activations and cached state are not rounded to
FP8 and FP4, as they are in DeepSeek's kernels. In a 16-bit run, norms, rotations, softmaxes, gates
and the streams' weights are computed in float32.

It is written for near_ties.py, which watches `torch.topk`, `Tensor.sign` and `select_topk_indices`.
"""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import torch
from deepseek41_ngrams import NgramHash
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig, PreTrainedModel

Config = SimpleNamespace  # the keys of config.json


class History:
    """Whatever later tokens need of earlier ones, as batch x tokens x ..."""

    def __init__(self) -> None:
        self.of: dict[nn.Module, Tensor] = {}

    def extended(self, owner: nn.Module, new: Tensor) -> Tensor:
        self.of[owner] = torch.cat([self.of[owner], new], 1) if owner in self.of else new
        return self.of[owner]

    def reorder_cache(self, sequences: Tensor) -> None:
        self.of = {owner: kept[sequences] for owner, kept in self.of.items()}


@dataclass
class Pass:
    """What a layer leaves for those after it. A mask is batch x tokens x entries."""

    history: History
    text: Tensor  # with the tokens of earlier passes
    positions: Tensor
    reading: Tensor  # each stream's weight in the next sublayer's input
    entries: Tensor | None = None
    index_keys: Tensor | None = None
    selection: Tensor | None = None
    candidates: Tensor | None = None


def matrix(columns: int, rows: int) -> nn.Linear:
    return nn.Linear(columns, rows, bias=False)


def parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def unit_rms(x: Tensor, epsilon: float) -> Tensor:
    return functional.rms_norm(widened(x), x.shape[-1:], eps=epsilon)


def select_topk_indices(scores: Tensor, count: int) -> Tensor:
    return scores.topk(min(count, scores.shape[-1])).indices


def best(scores: Tensor, count: int) -> Tensor:
    """As a mask, which leaves out scores of -inf."""
    chosen = torch.zeros_like(scores, dtype=torch.bool)
    return chosen.scatter(-1, select_topk_indices(scores, count), True) & (scores > -torch.inf)


class Norm(nn.Module):
    def __init__(self, config: Config, width: int) -> None:
        super().__init__()
        self.weight, self.epsilon = parameter(width), config.rms_norm_eps

    def forward(self, x: Tensor) -> Tensor:
        return (self.weight * unit_rms(x, self.epsilon)).to(x.dtype)


class Rotation(nn.Module):
    """Turns adjacent pairs of the last numbers of a head. YaRN changes only the frequencies."""

    def __init__(self, config: Config, compressed: bool) -> None:
        super().__init__()
        self.width = config.qk_rope_head_dim
        self.base = config.compress_rope_theta if compressed else config.rope_theta
        self.yarn, self.stretched = config.rope_scaling, compressed
        self.magnitude = 1.0

    def pair_that_turns(self, times: float) -> float:
        wavelength = self.yarn["original_max_position_embeddings"] / times
        return self.width / 2 * math.log(wavelength / math.tau, self.base)

    def frequencies(self) -> Tensor:
        pairs = torch.arange(self.width // 2, dtype=torch.float64)
        plain = self.base ** (-2 * pairs / self.width)
        if not self.stretched:
            return plain
        first = max(0, math.floor(self.pair_that_turns(self.yarn["beta_fast"])))
        last = min(self.width - 1, math.ceil(self.pair_that_turns(self.yarn["beta_slow"])))
        return plain.lerp(
            plain / self.yarn["factor"], ((pairs - first) / (last - first)).clip(0, 1)
        )

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        kept, even, odd = (
            x[..., : -self.width],
            x[..., -self.width :: 2],
            x[..., 1 - self.width :: 2],
        )
        angles = positions.view(-1, *[1] * (x.ndim - 2)) * self.frequencies()
        cos, sin = (self.magnitude * f(angles).to(widened(x).dtype) for f in (torch.cos, torch.sin))
        turned = torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1)
        return torch.cat([kept, turned.flatten(-2).to(x.dtype)], -1)


class Compressor(nn.Module):
    """An unrotated entry for each whole pool of tokens."""

    def __init__(self, config: Config, ratio: int) -> None:
        super().__init__()
        self.ratio = ratio
        self.wkv = matrix(config.hidden_size, config.head_dim)
        self.wgate = matrix(config.hidden_size, config.head_dim) if ratio > 1 else None
        self.norm = Norm(config, config.head_dim)

    def first_positions(self, pools: int) -> Tensor:
        return torch.arange(pools) * self.ratio

    def forward(self, x: Tensor) -> Tensor:
        if not self.wgate:
            return self.norm(self.wkv(x))
        count = x.shape[1] // self.ratio
        pools = x[:, : count * self.ratio].unflatten(1, (count, self.ratio))
        shares = widened(self.wgate(pools)).softmax(2)  # for each channel
        return self.norm((shares * self.wkv(pools)).sum(2).to(x.dtype))


class Indexer(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        super().__init__()
        self.ratio, self.top_k = config.compress_ratios[layer], config.index_topk
        self.block_size, self.blocks = config.candidate_block_size, config.candidate_topk_blocks
        self.names_candidates = layer == config.candidate_source_layer_id
        self.restricted = layer > config.candidate_source_layer_id
        self.rotation = Rotation(config, compressed=True)
        self.wq_b = matrix(config.q_lora_rank, config.index_n_heads * config.index_head_dim)
        self.weights_proj = matrix(config.hidden_size, config.index_n_heads)
        if layer in config.kv_source_layer_ids:
            self.wk = matrix(config.head_dim, config.index_head_dim)
            self.k_norm = Norm(config, config.index_head_dim)

    def keys(self, entries: Tensor, positions: Tensor) -> Tensor:
        return self.rotation(self.k_norm(self.wk(entries)), positions)

    def whole_pools(self, positions: Tensor) -> Tensor:
        return (positions[:, None] + 1) // self.ratio

    def block_scores(self, scores: Tensor) -> Tensor:
        return torch.stack([block.amax(-1) for block in scores.split(self.block_size, -1)], -1)

    def with_newest_first(self, blocks: Tensor, visible: Tensor) -> Tensor:
        newest = torch.arange(blocks.shape[-1]) == (visible - 1) // self.block_size
        return blocks.masked_fill(newest, torch.inf)

    def forward(self, x: Tensor, query_latent: Tensor, now: Pass) -> Tensor:
        weights = self.weights_proj(x)
        queries = self.wq_b(query_latent).unflatten(-1, (weights.shape[-1], -1))
        products = self.rotation(queries, now.positions) @ now.index_keys[:, None].mT
        scores = (widened(products).relu() * weights[..., None]).sum(2)
        entries, visible = torch.arange(scores.shape[-1]), self.whole_pools(now.positions)
        scores = scores.masked_fill(entries >= visible, -torch.inf)
        if self.names_candidates:
            blocks = self.with_newest_first(self.block_scores(scores), visible)
            now.candidates = best(blocks, self.blocks)[..., entries // self.block_size]
        if self.restricted:
            scores = scores.masked_fill(~now.candidates, -torch.inf)
        return best(scores, self.top_k)


class Attention(nn.Module):
    """One head is both key and value, in the window and in the entries."""

    def __init__(self, config: Config, layer: int) -> None:
        super().__init__()
        heads, width, groups = config.num_attention_heads, config.head_dim, config.o_groups
        self.ratio, self.window = config.compress_ratios[layer], config.sliding_window
        self.groups = groups
        self.rotation = Rotation(config, compressed=self.ratio > 0)
        self.attn_sink = parameter(heads)
        self.wq_a = matrix(config.hidden_size, config.q_lora_rank)
        self.q_norm = Norm(config, config.q_lora_rank)
        self.wq_b = matrix(config.q_lora_rank, heads * width)
        self.wkv = matrix(config.hidden_size, width)
        self.kv_norm = Norm(config, width)
        self.wo_a = matrix(heads // groups * width, groups * config.o_lora_rank)
        self.wo_b = matrix(groups * config.o_lora_rank, config.hidden_size)
        compresses = layer in config.kv_source_layer_ids
        self.compressor = Compressor(config, self.ratio) if compresses else None
        self.indexer = Indexer(config, layer) if layer in config.index_source_layer_ids else None

    def rotated_back(self, heads: Tensor, positions: Tensor) -> Tensor:
        return self.rotation(heads, -positions)

    def forward(self, x: Tensor, now: Pass) -> Tensor:
        query_latent = self.q_norm(self.wq_a(x))
        if self.compressor:
            entries = self.compressor(now.history.extended(self.compressor, x))
            starts = self.compressor.first_positions(entries.shape[1])
            now.entries = self.rotation(entries, starts)
            now.index_keys = self.indexer.keys(entries, starts)
        if self.indexer:
            now.selection = self.indexer(x, query_latent, now)

        keys = now.history.extended(self, self.rotation(self.kv_norm(self.wkv(x)), now.positions))
        ages = now.positions[:, None] - torch.arange(keys.shape[1])
        seen = ((ages >= 0) & (ages < self.window)).expand(len(x), -1, -1)
        if self.ratio:
            keys, seen = torch.cat([keys, now.entries], 1), torch.cat([seen, now.selection], 2)

        queries = self.wq_b(query_latent).unflatten(-1, (len(self.attn_sink), -1))
        scores = self.rotation(queries, now.positions) @ keys[:, None].mT / keys.shape[-1] ** 0.5
        scores = scores.masked_fill(~seen[:, :, None], -torch.inf)
        sinks = self.attn_sink[:, None].expand(*scores.shape[:-1], 1)
        shares = widened(torch.cat([scores, sinks], -1)).softmax(-1)[..., :-1]
        heads = self.rotated_back(shares.to(x.dtype) @ keys[:, None], now.positions)
        groups = zip(heads.chunk(self.groups, 2), self.wo_a.weight.chunk(self.groups), strict=True)
        return self.wo_b(torch.cat([group.flatten(2) @ rows.T for group, rows in groups], -1))


class Expert(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.limit = config.swiglu_limit
        self.w1 = matrix(config.hidden_size, config.moe_intermediate_size)
        self.w2 = matrix(config.moe_intermediate_size, config.hidden_size)
        self.w3 = matrix(config.hidden_size, config.moe_intermediate_size)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.w1(x).clip(max=self.limit), self.w3(x).clip(-self.limit, self.limit)
        return self.w2(functional.silu(gate) * up)


class Mixture(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.used, self.scale = config.num_experts_per_tok, config.routed_scaling_factor
        self.gate = nn.Linear(config.hidden_size, config.n_routed_experts)
        self.experts = nn.ModuleList(Expert(config) for _ in range(config.n_routed_experts))
        self.shared_experts = Expert(config)

    def scores(self, logits: Tensor) -> Tensor:
        return functional.softplus(logits).sqrt()

    def shares(self, scores: Tensor) -> Tensor:
        return scores / scores.sum(-1, keepdim=True)

    def forward(self, x: Tensor) -> Tensor:
        scores = self.scores(widened(x) @ widened(self.gate.weight).T)
        chosen = torch.topk(scores + self.gate.bias, self.used).indices
        shares = self.scale * self.shares(scores.gather(-1, chosen))
        outputs = torch.stack([expert(x) for expert in self.experts], 2)
        routed = (outputs.take_along_dim(chosen[..., None], 2) * shares[..., None]).sum(2)
        return (routed + self.shared_experts(x)).to(x.dtype)


class Engram(nn.Module):
    """Adds the n-grams' value to each stream, as far as the stream agrees with their key."""

    def __init__(self, config: Config, ngrams: NgramHash) -> None:
        super().__init__()
        streams, width = config.hc_mult, config.hidden_size
        self.ngrams, self.epsilon = ngrams, config.rms_norm_eps
        self.embed = nn.Embedding(sum(ngrams.buckets), config.engram_head_dim)
        self.wkv = matrix(len(ngrams.buckets) * config.engram_head_dim, (streams + 1) * width)
        self.q_weight, self.k_weight = parameter(streams, width), parameter(streams, width)

    def gate(self, agreement: Tensor) -> Tensor:
        return (agreement.sign() * agreement.abs().clip(min=1e-6).sqrt()).sigmoid()

    def forward(self, streams: Tensor, now: Pass) -> Tensor:
        width = streams.shape[-1]
        rows = self.embed(self.ngrams(now.text)[:, now.positions])
        keys, value = self.wkv(rows.flatten(2)).unflatten(-1, (-1, width)).tensor_split([-1], 2)
        queries = self.q_weight * unit_rms(streams, self.epsilon)
        products = queries * self.k_weight * unit_rms(keys, self.epsilon)
        gate = self.gate(products.sum(-1, keepdim=True) / width**0.5)
        return (streams + gate * value).to(streams.dtype)


def collapsed(streams: Tensor, weights: Tensor) -> Tensor:
    return (weights[..., None] * streams).sum(2).to(streams.dtype)


class Layer(nn.Module):
    def __init__(self, config: Config, layer: int, ngrams: NgramHash | None) -> None:
        super().__init__()
        self.count, self.epsilon = config.hc_mult, config.rms_norm_eps
        self.hc_eps, self.hc_sinkhorn_iters = config.hc_eps, config.hc_sinkhorn_iters
        self.engram = ngrams and Engram(config, ngrams)
        self.attn, self.ffn = Attention(config, layer), Mixture(config)
        self.attn_norm, self.ffn_norm = (Norm(config, config.hidden_size) for _ in range(2))
        rows, columns = self.count * (self.count + 2), self.count * config.hidden_size
        self.hc_attn_fn, self.hc_ffn_fn = parameter(rows, columns), parameter(rows, columns)
        self.hc_attn_base, self.hc_ffn_base = parameter(rows), parameter(rows)
        self.hc_attn_scale, self.hc_ffn_scale = parameter(3), parameter(3)

    def sinkhorn(self, logits: Tensor) -> Tensor:
        mixing = logits.softmax(-1) + self.hc_eps
        for axis in ([-1, -2] * self.hc_sinkhorn_iters)[1:]:  # the softmax was the first
            mixing = mixing / (mixing.sum(axis, keepdim=True) + self.hc_eps)
        return mixing

    def stream_weights(self, sublayer: str, streams: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For reading, for writing, and for mixing (from x to)."""
        fn, scale, base = (getattr(self, f"hc_{sublayer}_{n}") for n in ("fn", "scale", "base"))
        sizes = [self.count, self.count, self.count**2]
        logits = unit_rms(streams.flatten(2), self.epsilon) @ widened(fn).T
        logits = logits * scale.repeat_interleave(torch.tensor(sizes)) + base
        reading, writing, mixing = logits.split(sizes, -1)
        mixing = self.sinkhorn(mixing.unflatten(-1, (self.count, self.count)))
        return reading.sigmoid() + self.hc_eps, 2 * writing.sigmoid(), mixing

    def input_of(self, streams: Tensor, previous: Tensor, own: Tensor) -> Tensor:
        """A sublayer's own weights for reading serve only the next."""
        return collapsed(streams, previous)

    def forward(self, streams: Tensor, now: Pass) -> Tensor:
        if self.engram:
            streams = self.engram(streams, now)
        for sublayer in ("attn", "ffn"):
            reading, writing, mixing = self.stream_weights(sublayer, streams)
            x, now.reading = self.input_of(streams, now.reading, reading), reading
            x = (
                self.attn(self.attn_norm(x), now)
                if sublayer == "attn"
                else self.ffn(self.ffn_norm(x))
            )
            streams = (mixing.mT @ widened(streams) + writing[..., None] * x[:, :, None]).to(
                x.dtype
            )
        return streams


class DeepseekV41(PreTrainedModel):
    def __init__(self, config: Config, ngrams: dict[int, NgramHash]) -> None:
        super().__init__(PreTrainedConfig())
        self.count = config.hc_mult
        self.embed = nn.Embedding(config.vocab_size, config.hidden_size)
        layers = range(config.num_hidden_layers)
        self.layers = nn.ModuleList(Layer(config, layer, ngrams.get(layer)) for layer in layers)
        self.norm = Norm(config, config.hidden_size)
        self.head = matrix(config.hidden_size, config.vocab_size)

    def output_of(self, streams: Tensor, now: Pass) -> Tensor:
        return collapsed(streams, now.reading)

    def forward(self, tokens: Tensor, cache: History | None = None, **_: object) -> SimpleNamespace:
        history = cache or History()
        text = history.extended(self, tokens)
        positions = torch.arange(text.shape[1])[-tokens.shape[1] :]
        now = Pass(history, text, positions, reading=torch.eye(self.count)[0])
        streams = self.embed(tokens)[:, :, None].expand(-1, -1, self.count, -1)
        for layer in self.layers:
            streams = layer(streams, now)
        logits = self.head(self.norm(self.output_of(streams, now)))
        return SimpleNamespace(logits=logits, cache=history)

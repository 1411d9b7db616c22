"""Breaks one feature of a transformers model at a time, to show that its logits depend on each."""

import copy
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from unittest import mock

import torch
from draft_heads import source_of
from make_converted import TOKENS
from torch.nn import Module, functional

LEAST_SHIFT = 3  # times the wider tolerance, which is the GPU's
VISION = r"\.(visual|vision_tower|multi_modal_projector)\."

# Changes a copy of the model, or patches code for as long as the stack is open.
Ablation = Callable[[Module, ExitStack], object]


def parts(model: Module, suffix: str) -> list[Module]:
    found = [part for name, part in model.named_modules() if re.search(f"{suffix}$", name)]
    assert found, f"no module is named {suffix}"
    return found


def setting(suffix: str, name: str, change: Callable) -> Ablation:
    def ablate(model: Module, _: ExitStack) -> None:
        for part in parts(model, suffix):
            if hasattr(part, name):
                setattr(part, name, change(getattr(part, name)))

    return ablate


def output(suffix: str, change: Callable) -> Ablation:
    """`change` takes the module, its arguments and its result."""
    return lambda model, _: [part.register_forward_hook(change) for part in parts(model, suffix)]


def function(name: str, replacement: Callable) -> Ablation:
    """Of the model's source file. `replacement` takes the original before its arguments."""

    def ablate(model: Module, stack: ExitStack) -> None:
        modeling = source_of(model)
        wrapped = partial(replacement, getattr(modeling, name))
        stack.enter_context(mock.patch.object(modeling, name, wrapped))

    return ablate


def without_relu(_: Module, stack: ExitStack) -> None:
    for owner in (functional, torch.Tensor):
        stack.enter_context(mock.patch.object(owner, "relu", lambda scores: scores))


def without_tail(select: Callable, *args: object, **keywords: object) -> torch.Tensor:
    indices = select(*args, **keywords)
    budget = args[2]
    indices[:, budget:, budget:] = -1  # the first tokens have nothing else
    return indices


def with_own_key(_: Module, __: tuple, indices: torch.Tensor) -> torch.Tensor:
    return torch.cat([indices, torch.arange(TOKENS).view(1, -1, 1).to(indices)], -1)


def dense_where_shared(model: Module, _: ExitStack) -> None:
    causal = (torch.arange(TOKENS) + 1).expand(1, TOKENS, -1).tril() - 1
    for part in parts(model, "self_attn"):
        part.register_forward_pre_hook(
            lambda _, args, keywords: (args, keywords | {"prev_topk_indices": causal}),
            with_kwargs=True,
        )


def indexer_unrotated(rotate: Callable, *args: object, **keywords: object) -> object:
    if keywords.get("unsqueeze_dim") != 2:  # attention's own
        return rotate(*args, **keywords)
    return args[0] if len(args) == 1 else args[:2]


def rotated_by_halves(rotate: Callable, *args: torch.Tensor, **keywords: object) -> object:
    paired = (x.unflatten(-1, (2, -1)).transpose(-1, -2).flatten(-2) for x in args[:2])
    return rotate(*paired, *args[2:], **keywords)


def without_yarn(model: Module, _: ExitStack) -> None:
    rotary = model.model.rotary_emb
    rotary.inv_freq = rotary.compute_default_rope_parameters(model.config)[0]


def without_mscale(model: Module, _: ExitStack) -> None:
    for attention in parts(model, "self_attn"):
        attention.scaling = attention.qk_head_dim**-0.5


def members_reversed(group: Callable, *args: object, **keywords: object) -> tuple:
    groups, tail = group(*args, **keywords)
    return groups.flip(2), tail


def stream_mixing(change: Callable[[torch.Tensor], torch.Tensor]) -> Ablation:
    return output("(attn|ffn)_hc", lambda _, __, out: (out[0], change(out[1]), out[2]))


def without_sinkhorn(mixer: Module, args: tuple, out: tuple) -> tuple:
    first = 2 * mixer.hc_mult
    raw = functional.linear(mixer.input_norm(args[0].flatten(2)), mixer.fn[first:])
    mixing = (raw * mixer.scale[2] + mixer.base[first:]).view_as(out[1])
    return out[0], mixing.softmax(-1), out[2]


def unclamped(suffix: str, limit: str = "swiglu_limit") -> Ablation:
    return setting(suffix, limit, lambda _: torch.inf)


def unnormalised(score: Callable[[torch.Tensor], torch.Tensor]) -> Callable:
    return lambda _, __, out: (out[0], score(out[0]).gather(1, out[2]), out[2])


def by_softmax(_: Module, __: tuple, out: tuple) -> tuple:
    return out[0], out[0].gather(1, out[2]).softmax(-1), out[2]


def without_sinks(model: Module, _: ExitStack) -> None:
    for name, weights in model.state_dict().items():
        if name.endswith("sinks"):
            weights.fill_(-torch.inf)


def window(change: Callable[[int], int]) -> Ablation:
    def ablate(model: Module, _: ExitStack) -> None:
        model.config.sliding_window = change(model.config.sliding_window)

    return ablate


def rope(change: Callable[[dict], object]) -> Ablation:
    """`change` edits the config's rope_parameters."""

    def ablate(model: Module, _: ExitStack) -> None:
        config = model.config.get_text_config()
        change(config.rope_parameters)
        for part in parts(model.get_decoder(), "rotary_emb"):
            part.__init__(config)

    return ablate


def rope_keys(kind: str | None = None, **keys: object) -> Ablation:
    return rope(lambda parameters: (parameters[kind] if kind else parameters).update(keys))


def indexer_rotated_in_pairs(model: Module, stack: ExitStack) -> None:
    in_pairs = source_of(model).apply_rotary_pos_emb_interleave
    function("apply_rotary_pos_emb", lambda _, *a, **k: in_pairs(*a, **k))(model, stack)


def normed_by_head(norm: Module, args: tuple, _: torch.Tensor) -> torch.Tensor:
    heads = args[0].unflatten(-1, (-1, 32))
    return norm.weight * functional.rms_norm(heads, (32,), eps=norm.variance_epsilon).flatten(-2)


def unrotated_single_keys(rotate: Callable, *args: torch.Tensor) -> tuple:
    """Only MiniMax's indexer has a single head of keys."""
    return args[:2] if args[1].shape[1] == 1 else rotate(*args)


def first_head_chooses(top: Callable, scores: torch.Tensor, count: int) -> torch.Tensor:
    return top(scores[:, :1].expand_as(scores), count)


def without_offset(mlp: Module, args: tuple, _: torch.Tensor) -> torch.Tensor:
    gate, up = mlp.gate_up_proj(args[0]).clamp(max=mlp.swiglu_limit).chunk(2, -1)
    gated = gate * (mlp.swiglu_alpha * gate).sigmoid()
    return mlp.down_proj(gated * up.clamp(min=-mlp.swiglu_limit))


def without_overlap(group: Callable, *args: object, **keywords: object) -> tuple:
    groups, tail = group(*args, **keywords)
    groups = groups.clone()
    earlier = keywords["overlap_groups"] * keywords["group_size"]
    groups.chunk(2, -1)[1][:, :, :earlier] = -torch.inf  # the gates
    return groups, tail


def compressed_positions(ratio: int, change: Callable[[torch.Tensor], torch.Tensor]) -> Ablation:
    def moved(compress: Callable, *args: torch.Tensor, **keywords: object) -> tuple:
        keys, positions, *rest = compress(*args, **keywords)
        return keys, change(positions) if len(args[2]) == ratio else positions, *rest

    return function("compress_kv", moved)


def compressed_mask(ratio: int, change: Callable[[torch.Tensor], torch.Tensor]) -> Ablation:
    return output(
        "compressor",
        lambda part, _, out: (out[0], change(out[1])) if part.compress_rate == ratio else out,
    )


def one_token_late(mask: torch.Tensor) -> torch.Tensor:
    return mask & functional.pad(mask, (0, 0, 1, -1))


def output_left_rotated(model: Module, stack: ExitStack) -> None:
    def rotate(original: Callable, x: torch.Tensor, *args: object, **keywords: object) -> object:
        return x if any(x is seen for seen in outputs) else original(x, *args, **keywords)

    def attend(original: Callable, *args: object, **keywords: object) -> tuple:
        result = original(*args, **keywords)
        outputs.append(result[0])
        return result

    outputs: list[torch.Tensor] = []
    function("eager_attention_forward", attend)(model, stack)
    function("apply_rotary_pos_emb", rotate)(model, stack)


ROUTER = {"no renormalised routing": setting("mlp.gate", "norm_topk_prob", lambda _: False)}
SCALED_ROUTER = ROUTER | {
    "no routing scale": setting("mlp.gate", "routed_scaling_factor", lambda _: 1)
}
ROTATION = {"no rotation": setting("rotary_emb", "inv_freq", torch.zeros_like)}
PAIRED_ROTATION = ROTATION | {
    "rotation by halves": function("apply_rotary_pos_emb_interleave", rotated_by_halves)
}
SELECTION = {
    "dense attention": function("select_topk_indices", lambda top, scores, _: top(scores, TOKENS)),
    "one choice fewer": function("select_topk_indices", lambda top, scores, k: top(scores, k - 1)),
}
INDEXER = SELECTION | {
    "no ReLU in the indexer": without_relu,
    "a token always sees itself": output("indexer", with_own_key),
}
POOLS = {
    "no tail": function("select_compression_indices", without_tail),
    "a pool's members reversed": function("prepare_compression_groups", members_reversed),
}
SHARING = {"dense attention in layers that share an indexer": dense_where_shared}
STREAMS = {
    "no Sinkhorn": output("(attn|ffn)_hc", without_sinkhorn),
    "one Sinkhorn iteration": setting("_hc", "hc_sinkhorn_iters", lambda _: 1),
    "no Sinkhorn epsilon": setting("_hc", "hc_eps", lambda _: 0),
    "streams not mixed": stream_mixing(lambda mixing: torch.eye(4).expand_as(mixing)),
    "mixing transposed": stream_mixing(lambda mixing: mixing.mT),
}
DEEPSEEK_V3 = (
    SCALED_ROUTER
    | PAIRED_ROTATION
    | {
        "no group limit": setting("mlp.gate", "topk_group", lambda used: 2 * used),
        "no mscale": without_mscale,
        "mscale on the rotation too": setting("rotary_emb", "attention_scaling", lambda _: 1.2),
        "no YaRN frequencies": without_yarn,
    }
)
WINDOW = {
    "no window": window(lambda _: 1024),
    "a window one token longer": window(lambda tokens: tokens + 1),
    "a window one token shorter": window(lambda tokens: tokens - 1),
    "no sinks at all": without_sinks,
}
MINIMAX = ROTATION | {
    "whole heads rotated": rope_keys(partial_rotary_factor=1.0),
    "no renormalised routing": output("mlp.gate", unnormalised(torch.sigmoid)),
    "softmax as the router's score": output("mlp.gate", by_softmax),
}

# Beside these, each kind of weight is ablated: that leaves out the n-gram table, each gate, each
# convolution and so on.
FEATURES = {
    "qwen4exp": ROUTER
    | ROTATION
    | INDEXER
    | POOLS
    | {
        "no rotation in the indexer": function("apply_rotary_pos_emb", indexer_unrotated),
        "n-grams cross EOS": setting(
            "ple_embedding", "_shift_right_ignore_eos", lambda _: lambda ids, by, **_: ids.roll(by)
        ),
        "no dilation": setting("ple.conv1d", "dilation", lambda _: (1,)),
        "one norm over all streams": setting("hc_norm", "group_size", lambda _: None),
        "SiLU as DeltaNet's gate": setting("linear_attn.norm", "activation", lambda _: "silu"),
    },
    "glm5-next": SCALED_ROUTER
    | INDEXER
    | POOLS
    | SHARING
    | STREAMS
    | {
        "softplus as KDA's decay": setting("forget_gate", "safe_gate_lower_bound", lambda _: None),
        "one decay for a head": output(
            "forget_gate", lambda _, __, decay: decay.mean(-1, keepdim=True).expand_as(decay)
        ),
        "SiLU as KDA's gate": setting("o_norm", "activation", lambda _: "silu"),
        "no clamp in dense layers": unclamped("mlp"),
        "no clamp in shared experts": unclamped("mlp.shared_experts"),
        "no clamp in routed experts": unclamped("mlp.experts"),
    },
    "deepseek2": DEEPSEEK_V3,
    "glm-dsa": SCALED_ROUTER
    | PAIRED_ROTATION
    | INDEXER
    | SHARING
    | {
        "no rotation in the indexer": function("apply_rotary_pos_emb_interleave", indexer_unrotated)
    },
    "deepseek32": DEEPSEEK_V3
    | INDEXER
    | {
        "no rotation in the indexer": function("apply_rotary_pos_emb", indexer_unrotated),
        "the indexer rotated in pairs": indexer_rotated_in_pairs,
    },
    "minimax-m2": MINIMAX
    | {
        "queries normed by head": output("q_norm", normed_by_head),
        "keys normed by head": output("k_norm", normed_by_head),
    },
    "mistral3": ROTATION
    | {
        "no YaRN frequencies": without_yarn,
        "the usual beta_fast": rope_keys(beta_fast=32.0),
        "the usual beta_slow": rope_keys(beta_slow=1.0),
        "no mscale_all_dim": rope_keys(mscale_all_dim=0.0),
        "no mscale": rope_keys(attention_factor=1.0),
        "no scale by position": rope_keys(llama_4_scaling_beta=0.0),
        "the scale steps one token early": function(
            "get_llama_4_attn_scale", lambda scale, positions, *rest: scale(positions + 1, *rest)
        ),
        "the scale has no steps": function(
            "get_llama_4_attn_scale",
            lambda _, positions, beta, length: 1 + beta * (positions / length).log1p()[..., None],
        ),
    },
    "mimo2": ROUTER
    | WINDOW
    | {
        "no scale on values": setting("self_attn", "v_scale", lambda _: 1),
        "scores scaled by the values' size": setting("self_attn", "scaling", lambda _: 64**-0.5),
        "the windows' base in full layers": rope_keys("full_attention", rope_theta=100.0),
        "the full layers' base in windows": rope_keys("sliding_attention", rope_theta=1e3),
        "whole heads rotated": rope_keys("sliding_attention", partial_rotary_factor=1.0),
    },
    "minimax-m3": MINIMAX
    | SELECTION
    | {
        "one choice more": function(
            "select_topk_indices", lambda top, scores, k: top(scores, k + 1)
        ),
        "one choice for all heads": function("select_topk_indices", first_head_chooses),
        "a token's own block must compete": setting("indexer", "local_blocks", lambda _: 0),
        "two local blocks": setting("indexer", "local_blocks", lambda _: 2),
        "no rotation in the indexer": function("apply_rotary_pos_emb", unrotated_single_keys),
        "no routing scale": setting("mlp", "routed_scaling_factor", lambda _: 1),
        "no clamp in dense layers": unclamped("mlp"),
        "no clamp in shared experts": unclamped("mlp.shared_experts"),
        "no clamp in routed experts": unclamped("mlp.experts"),
        "SiLU as the gate": setting("mlp(.experts|.shared_experts)?", "swiglu_alpha", lambda _: 1),
        "no 1 added in shared experts": output("shared_experts", without_offset),
    },
    "deepseek4": SELECTION
    | WINDOW
    | STREAMS
    | {
        "no ReLU in the indexer": without_relu,
        "no norm of the queries' heads": output("q_b_norm", lambda _, args, __: args[0]),
        "the output is left rotated": output_left_rotated,
        "one base in all layers": rope_keys("compress", rope_theta=100.0),
        "no YaRN in compressed layers": rope_keys("compress", rope_type="default"),
        "YaRN's mscale": rope_keys("compress", attention_factor=None),
        "YaRN in window layers": rope(
            lambda both: both.update(main=both["compress"] | both["main"] | {"rope_type": "yarn"})
        ),
        "groups of 4 do not overlap": function("prepare_compression_groups", without_overlap),
        "groups of 4 are not rotated": compressed_positions(4, torch.zeros_like),
        "groups of 4 lie at their last token": compressed_positions(4, lambda first: first + 3),
        "groups of 128 are not rotated": compressed_positions(128, torch.zeros_like),
        "groups of 128 lie at their last token": compressed_positions(
            128, lambda first: first + 127
        ),
        "no groups of 4": compressed_mask(4, torch.zeros_like),
        "no groups of 128": compressed_mask(128, torch.zeros_like),
        "groups of 128 are seen one token late": compressed_mask(128, one_token_late),
        "the next id's experts": setting("mlp.gate", "tid2eid", lambda table: table.roll(-1, 0)),
        "sigmoid as the router's score": setting(
            "mlp.gate", "score_fn", lambda _: torch.nn.Sigmoid()
        ),
        "no root of the softplus": setting("mlp.gate", "score_fn", lambda _: torch.nn.Softplus()),
        "no routing scale": setting("mlp.gate", "routed_scaling_factor", lambda _: 1),
        "no clamp in shared experts": unclamped("mlp.shared_experts", "limit"),
        "no clamp in routed experts": unclamped("mlp.experts", "limit"),
        "the mean of the streams as the output": output(
            "hc_head", lambda _, args, __: args[0].mean(2)
        ),
    },
}


def halves_swapped(drafter: Module, _: ExitStack) -> None:
    weights = drafter.head.eh_proj.weight
    weights.copy_(weights.roll(weights.shape[1] // 2, 1))


def token_of_same_position(drafter: Module, _: ExitStack) -> None:
    drafter.head.register_forward_pre_hook(lambda _, args: (args[0], args[1].roll(1, 1)))


def state_before_norm(drafter: Module, _: ExitStack) -> None:
    drafter.trunk.get_decoder().norm = torch.nn.Identity()


def state_after_norm(drafter: Module, _: ExitStack) -> None:
    drafter.reads_normed_state = True


def dense_head(drafter: Module, _: ExitStack) -> None:
    indexer = parts(drafter.head, "indexer")[0]
    budgets = [name for name in vars(indexer) if re.search("topk|budget", name)]
    assert budgets
    for name in budgets:
        setattr(indexer, name, TOKENS)


def of_head(drafter: Module) -> dict[str, Ablation]:
    found = {
        "the halves of eh_proj swapped": halves_swapped,
        "token i for token i + 1": token_of_same_position,
    }
    if drafter.reads_normed_state:
        found["the trunk's state before its norm"] = state_before_norm
    elif drafter.config.model_type == "mimo_v2_flash":
        found["the trunk's state after its norm"] = state_after_norm
    if any(name.endswith("indexer") for name, _ in drafter.head.named_modules()):
        found["dense attention"] = dense_head
    return found | of_weights(drafter, r"head\.(?!.*(embed_tokens|lm_head))")


def role_of(name: str) -> str:
    return re.sub(r"(^|body\.)model\.(language_model\.)?(layers\.\d+\.)?|\.weight$", "", name)


def is_factor(model: Module, name: str) -> bool:
    """Whether a weight does nothing at 1, rather than at 0."""
    if model.config.model_type.startswith(("qwen", "minimax_m3")):  # their other norms add 1
        return name.endswith("linear_attn.norm.weight")
    return name.endswith(("norm.weight", "_hc.scale", "hc_scale"))


def neutralize(role: str, model: Module, _: ExitStack) -> None:
    for name, weights in model.state_dict().items():
        if role_of(name) == role:
            weights.fill_(is_factor(model, name))


def of_weights(model: Module, pattern: str = "") -> dict[str, Ablation]:
    """One for each kind of weight whose name matches."""
    return {
        f"no {role_of(name)}": partial(neutralize, role_of(name))
        for name, weights in model.state_dict().items()
        if weights.is_floating_point() and re.match(pattern, name) and not re.search(VISION, name)
    }


def shifts(ablations: dict[str, Ablation], model: Module, expected: dict) -> dict[str, float]:
    """How far each ablation moves the logits that the tests compare."""
    rows = expected["rows"]
    positions, ids = [[row["position"]] for row in rows], [row["ids"] for row in rows]
    exact = torch.tensor([row["logits"] for row in rows])

    def shift(ablate: Ablation) -> float:
        broken = copy.deepcopy(model)
        with ExitStack() as stack:
            ablate(broken, stack)
            logits = broken(torch.tensor([expected["tokens"]]), use_cache=False).logits[0]
        return round((logits[positions, ids] - exact).abs().max().item(), 3)

    assert shift(lambda *_: None) == 0
    found = {feature: shift(ablate) for feature, ablate in ablations.items()}
    least = LEAST_SHIFT * expected["bfloat16_error"]
    weak = {feature: moved for feature, moved in found.items() if not moved >= least}
    assert not weak, f"these move the logits by less than {least:.3f}: {weak}"
    return found

"""Breaks one feature of a transformers model at a time, to show that its logits depend on each."""

import copy
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from unittest import mock

import torch
from make_converted import TOKENS
from torch.nn import Module, functional

LEAST_SHIFT = 3  # times the wider tolerance, which is the GPU's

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
        modeling = sys.modules[type(model).__module__]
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


def unclamped(suffix: str) -> Ablation:
    return setting(suffix, "swiglu_limit", lambda _: torch.inf)


ROUTER = {"no renormalised routing": setting("mlp.gate", "norm_topk_prob", lambda _: False)}
SCALED_ROUTER = ROUTER | {
    "no routing scale": setting("mlp.gate", "routed_scaling_factor", lambda _: 1)
}
ROTATION = {"no rotation": setting("rotary_emb", "inv_freq", torch.zeros_like)}
PAIRED_ROTATION = ROTATION | {
    "rotation by halves": function("apply_rotary_pos_emb_interleave", rotated_by_halves)
}
INDEXER = {
    "dense attention": function("select_topk_indices", lambda top, scores, _: top(scores, TOKENS)),
    "one choice fewer": function("select_topk_indices", lambda top, scores, k: top(scores, k - 1)),
    "no ReLU in the indexer": without_relu,
    "a token always sees itself": output("indexer", with_own_key),
}
POOLS = {
    "no tail": function("select_compression_indices", without_tail),
    "a pool's members reversed": function("prepare_compression_groups", members_reversed),
}
SHARING = {"dense attention in layers that share an indexer": dense_where_shared}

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
    | {
        "no Sinkhorn": output("(attn|ffn)_hc", without_sinkhorn),
        "one Sinkhorn iteration": setting("_hc", "hc_sinkhorn_iters", lambda _: 1),
        "no Sinkhorn epsilon": setting("_hc", "hc_eps", lambda _: 0),
        "streams not mixed": stream_mixing(lambda mixing: torch.eye(4).expand_as(mixing)),
        "mixing transposed": stream_mixing(lambda mixing: mixing.mT),
        "softplus as KDA's decay": setting("forget_gate", "safe_gate_lower_bound", lambda _: None),
        "one decay for a head": output(
            "forget_gate", lambda _, __, decay: decay.mean(-1, keepdim=True).expand_as(decay)
        ),
        "SiLU as KDA's gate": setting("o_norm", "activation", lambda _: "silu"),
        "no clamp in dense layers": unclamped("mlp"),
        "no clamp in shared experts": unclamped("mlp.shared_experts"),
        "no clamp in routed experts": unclamped("mlp.experts"),
    },
    "deepseek2": SCALED_ROUTER
    | PAIRED_ROTATION
    | {
        "no group limit": setting("mlp.gate", "topk_group", lambda used: 2 * used),
        "no mscale": without_mscale,
        "mscale on the rotation too": setting("rotary_emb", "attention_scaling", lambda _: 1.2),
        "no YaRN frequencies": without_yarn,
    },
    "glm-dsa": SCALED_ROUTER
    | PAIRED_ROTATION
    | INDEXER
    | SHARING
    | {
        "no rotation in the indexer": function("apply_rotary_pos_emb_interleave", indexer_unrotated)
    },
}


def role_of(name: str) -> str:
    return re.sub(r"^model\.(language_model\.)?(layers\.\d+\.)?|\.weight$", "", name)


def is_factor(model: Module, name: str) -> bool:
    """Whether a weight does nothing at 1, rather than at 0."""
    if model.config.model_type == "qwen4_exp_text":  # its other norms add 1
        return name.endswith("linear_attn.norm.weight")
    return name.endswith(("norm.weight", "_hc.scale"))


def neutralize(role: str, model: Module, _: ExitStack) -> None:
    for name, weights in model.state_dict().items():
        if role_of(name) == role:
            weights.fill_(is_factor(model, name))


def shifts(name: str, model: Module, expected: dict) -> dict[str, float]:
    """How far each ablation moves the logits that the tests compare."""
    ablations = dict(FEATURES[name])
    for tensor, weights in model.state_dict().items():
        if weights.is_floating_point() and ".visual." not in tensor:
            ablations[f"no {role_of(tensor)}"] = partial(neutralize, role_of(tensor))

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
    assert not weak, f"{name}: these move the logits by less than {least:.3f}: {weak}"
    return found

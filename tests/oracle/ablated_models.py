"""The sizes and seeded weights of make_ablated.py's models."""

import copy
import re

import make_fixtures as common
import numpy as np
import quantized
import torch
import transformers
from make_converted import QWEN35, SMALL, YARN

LINEAR, FULL, NEAR = "linear_attention", "full_attention", "sliding_attention"
EXPERTS = {"moe_intermediate_size": 32, "num_experts_per_tok": 2, "tie_word_embeddings": False}
LATENT = EXPERTS | {
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 16,
    "intermediate_size": 64,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "n_group": 1,
    "topk_group": 1,
    "scoring_func": "sigmoid",
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "num_nextn_predict_layers": 1,
}
INDEXER = {"index_n_heads": 4, "index_topk": 16, "first_k_dense_replace": 2}
GROUPS = {"n_routed_experts": 12, "num_experts_per_tok": 3, "n_group": 4, "topk_group": 2}
MINIMAX = {
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "rotary_dim": 16,
    "partial_rotary_factor": 0.5,
    "rope_theta": 100.0,
    "intermediate_size": 32,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "scoring_func": "sigmoid",
    "tie_word_embeddings": False,
}

# name: (transformers' class, what it adds to SMALL), with the keys of published configs
MODELS = {
    "qwen4exp": (
        "Qwen4ExpForCausalLM",
        QWEN35
        | EXPERTS
        | {
            "layer_types": [LINEAR, FULL] * 2,
            "full_attention_interval": 2,
            "output_gate_type": "sigmoid",
            "num_experts": 4,
            "shared_expert_intermediate_size": 32,
            "hc_count": 4,
            "hc_lowrank": 32,
            "indexer_n_heads": 4,
            "indexer_kv_heads": 1,
            "indexer_head_dim": 32,
            "indexer_budget": 16,
            "indexer_compress_ratio": 4,
            "linear_conv_kernel_dim": 4,
            "ple_layer_ids": [3],  # counted from 1
            "ple_conv_kernel_size": 4,
            "ngram_size": 3,
            "heads_per_ngram": 2,  # rows of 8: llama.cpp wants a token's rows to fill hidden_size
            "ngram_vocab_size_base": 100,
            "split_ngram_parts": 4,
        },
    ),
    "glm5-next": (
        "Glm5NextForConditionalGeneration",
        LATENT
        | INDEXER
        | {
            "num_hidden_layers": 5,
            "layer_types": [LINEAR, FULL, FULL, LINEAR, FULL],
            "indexer_types": ["full", "full", "shared", "full", "full"],
            "mlp_layer_types": ["dense"] * 2 + ["sparse"] * 3,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "qk_rope_head_dim": 0,
            "mla_use_nope": True,
            "linear_attn_config": {
                "num_heads": 2,
                "head_dim": 32,
                "short_conv_kernel_size": 4,
                "gate_lower_bound": -5.0,
            },
            "index_head_dim": 16,
            "index_kpool": 4,
            "hc_mult": 4,
            "hc_sinkhorn_iters": 3,  # so few, and an epsilon so large, that both matter
            "hc_eps": 0.0625,
            "swiglu_limit": 0.75,
            "pad_token_id": None,
        },
    ),
    "deepseek2": (
        "DeepseekV3ForCausalLM",
        LATENT
        | GROUPS
        | {
            "num_hidden_layers": 3,
            "first_k_dense_replace": 1,
            "rms_norm_eps": 1e-6,  # as published: transformers fixes that of the latents
            "q_lora_rank": 96,
            "n_shared_experts": 2,
            # llama.cpp takes beta_fast and beta_slow for 32 and 1 here, whatever the file says.
            "rope_parameters": YARN | {"mscale": 0.75, "mscale_all_dim": 0.75},
        },
    ),
    "glm-dsa": (
        "GlmMoeDsaForCausalLM",
        LATENT
        | INDEXER
        | {
            "num_hidden_layers": 4,
            "indexer_types": ["full", "shared"] * 2,
            "rms_norm_eps": 1e-6,
            "index_topk": 12,
            "index_head_dim": 64,  # the least that llama.cpp takes
            "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
        },
    ),
    "deepseek32": (
        "DeepseekV32ForCausalLM",
        LATENT
        | INDEXER
        | GROUPS
        | {
            "num_hidden_layers": 2,
            "first_k_dense_replace": 1,
            "rms_norm_eps": 1e-6,
            "index_topk": 12,
            "index_head_dim": 64,
            "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
        },
    ),
    "minimax-m2": ("MiniMaxM2ForCausalLM", MINIMAX | {"num_hidden_layers": 3}),
    "mistral3": (
        "Ministral3ForCausalLM",
        {
            "model_type": "ministral3",
            "num_hidden_layers": 3,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 32,
            "intermediate_size": 64,
            "max_position_embeddings": 1024,
            "tie_word_embeddings": False,
            "pad_token_id": None,
            "rope_parameters": YARN
            | {
                "factor": 16.0,
                "original_max_position_embeddings": 64,
                "beta_fast": 4.0,
                "beta_slow": 0.5,
                "mscale": 1.0,  # files do not hold it
                "mscale_all_dim": 0.5,
                "llama_4_scaling_beta": 0.5,
            },
        },
    ),
    "mimo2": (
        "MiMoV2FlashForCausalLM",
        EXPERTS
        | {
            "num_hidden_layers": 4,
            "layer_types": [FULL, NEAR, NEAR, FULL],
            "hybrid_layer_pattern": [0, 1, 1, 0],
            "intermediate_size": 64,
            "n_routed_experts": 4,
            "n_group": 1,
            "topk_group": 1,
            "scoring_func": "sigmoid",
            "topk_method": "noaux_tc",
            "layernorm_epsilon": SMALL["rms_norm_eps"],
            "num_attention_heads": 4,
            "swa_num_attention_heads": 4,
            "num_key_value_heads": 1,
            "swa_num_key_value_heads": 2,  # transformers takes twice the other
            "head_dim": 96,
            "swa_head_dim": 96,
            "v_head_dim": 64,
            "swa_v_head_dim": 64,
            "attention_value_scale": 0.707,
            # Given sliding_window_size, transformers would see one token more than the file says.
            "sliding_window": 24,
            "rope_parameters": {
                "partial_rotary_factor": 0.334,
                FULL: {"rope_type": "default", "rope_theta": 1e3},
                NEAR: {"rope_type": "default", "rope_theta": 100.0},
            },
        },
    ),
    "minimax-m3": (
        "MiniMaxM3SparseForConditionalGeneration",
        MINIMAX
        | {
            "num_hidden_layers": 4,
            "moe_layer_freq": [0, 0, 1, 1],
            "dense_intermediate_size": 64,
            "shared_intermediate_size": 32,
            "n_shared_experts": 1,
            "routed_scaling_factor": 2.0,
            "sparse_attention_config": {
                "sparse_attention_freq": [0, 1, 0, 1],
                "sparse_num_index_heads": 2,  # one for each head of keys
                "sparse_index_dim": 32,
                "sparse_block_size": 8,
                "sparse_topk_blocks": 3,
                "sparse_local_block": 1,
            },
        },
    ),
    "deepseek4": (
        "DeepseekV4ForCausalLM",
        EXPERTS
        | {
            "num_hidden_layers": 4,
            "num_nextn_predict_layers": 1,
            "compress_ratios": [0, 4, 128, 4, 0],  # llama.cpp takes no other ratios
            "sliding_window": 16,
            "num_attention_heads": 4,
            "head_dim": 64,
            "qk_rope_head_dim": 16,
            "q_lora_rank": 32,
            "o_groups": 2,
            "o_lora_rank": 32,
            "index_n_heads": 4,
            "index_head_dim": 64,
            "index_topk": 6,
            "num_hash_layers": 2,
            "n_routed_experts": 6,
            "n_shared_experts": 1,
            "scoring_func": "sqrtsoftplus",
            "norm_topk_prob": True,
            "routed_scaling_factor": 1.5,
            "swiglu_limit": 0.75,
            "hc_mult": 4,
            "hc_sinkhorn_iters": 3,
            "hc_eps": 0.0625,
            "rope_theta": 100.0,
            "compress_rope_theta": 1e3,
            "rope_scaling": {
                "rope_type": "yarn",
                "factor": 8.0,
                "original_max_position_embeddings": 128,
            },
        },
    ),
}
# Two whole groups of 128, since the first is not rotated.
LONGER_TEXTS = {"deepseek4": 288}

# The end of a tensor's name: (factor, offset) for make_fixtures.py's values, so that it matters.
STRENGTHS = {
    r"(linear|self)_attn\.conv1d\.weight": (8, 0),  # as in make_converted.py
    r"linear_attn\.A_log": (2, -3),
    r"forget_gate\.A_log": (0.5, 0),
    r"forget_gate\.dt_bias": (2, -4),  # memories of 1 to 100 tokens
    r"e_score_correction_bias": (0.25, 0),
    r"connection\.hc_norm\.weight": (2, 1),  # makes up for the mixer's sigmoid
    r"(input_mix_weight_(down|up)|block_inject_weight)\.weight": (2, 0),
    r"(in_proj_a|shared_expert_gate)\.weight": (2, 0),
    r"ngram_embedding\.weight": (4, 0),
    r"_hc\.base": (2, 0),
    r"_hc\.scale": (0.5, 1),
    r"compress_ape": (8, 0),
    r"embed_tokens\.weight": (4, 0),
}
# Streams dilute what a layer adds to them.
LOUDER_LAYERS = {r"(o_proj|down_proj)(\.weight)?": (2, 0)}
OWN_STRENGTHS = {
    "qwen4exp": LOUDER_LAYERS,
    "glm5-next": LOUDER_LAYERS,
    "mimo2": {r"sinks": (2, 3), r"o_proj\.weight": (2, 0)},
    # Files do not hold its clamp, which is at 7.
    "minimax-m3": {r"gate_up_proj(\.weight)?": (4, 0), r"down_proj(\.weight)?": (1 / 32, 0)},
    "deepseek4": {
        r"sinks": (2, 2),
        r"position_bias": (8, 0),
        r"hc_base": (4, 0),  # its streams are much alike by the end
        r"hc_scale": (1, 4),
        r"_hc\.base": (3, 0),
    },
}


def seeded_tensor(model: str, index: int, name: str, shape: torch.Size) -> torch.Tensor:
    rows = shape if len(shape) == 1 else (int(np.prod(shape[:-1])), shape[-1])
    norm = "norm" in name and not name.endswith("bias")
    values = common.seeded_values(index, "norm" if norm else "", rows).reshape(shape)
    if norm and model in ("qwen4exp", "minimax-m3") and "linear_attn" not in name:
        values -= 1  # its norms add 1
    for ending, (factor, offset) in (STRENGTHS | OWN_STRENGTHS.get(model, {})).items():
        if re.search(f"{ending}$", name):
            values = factor * values + offset
    weights = torch.from_numpy(values).bfloat16().float()
    if model == "deepseek4" and ".experts." in name:
        return quantized.nearest_mxfp4(weights)
    if model == "deepseek4" and "eh_proj" in name:
        return quantized.exact_in_q8_0(weights)
    return weights


def seeded_routes(index: int, keys: dict) -> torch.Tensor:
    """The experts of each token id."""
    draws = np.random.default_rng(index).random((keys["vocab_size"], keys["n_routed_experts"]))
    return torch.from_numpy(draws.argsort()[:, : keys["num_experts_per_tok"]])


def config_keys(name: str, eos: int) -> dict:
    keys = SMALL | MODELS[name][1] | {"bos_token_id": None, "eos_token_id": eos}
    if name in ("qwen4exp", "deepseek4"):
        del keys["intermediate_size"]
    return keys


def seeded_model(name: str, keys: dict) -> transformers.PreTrainedModel:
    kind = getattr(transformers, MODELS[name][0])
    config = copy.deepcopy(keys)
    if kind.__name__.endswith("ConditionalGeneration"):  # the converter drops the vision tower
        widths = ("hidden_size", "out_hidden_size", "intermediate_size")
        tower = dict.fromkeys((*widths, "projection_intermediate_size"), 32)
        tower |= {"depth": 1, "num_heads": 2, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = {"text_config": config, "vision_config": tower, "projector_hidden_size": 32}
    model = kind._from_config(
        kind.config_class(**config),
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
    )
    for index, (tensor, weights) in enumerate(sorted(model.state_dict().items())):
        if weights.is_floating_point():  # not the constants of the n-gram hash
            weights.copy_(seeded_tensor(name, index, tensor, weights.shape))
        elif tensor.endswith("tid2eid"):
            weights.copy_(seeded_routes(index, keys))
    return model.eval()

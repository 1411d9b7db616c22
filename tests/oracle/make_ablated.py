"""Writes converted/'s models with sparse or latent attention, and what transformers computes.

    python make_ablated.py LLAMA_CPP_CHECKOUT [NAME...]

It works as make_converted.py does, with llama.cpp at f5e6915c2 or later. Each NAME.json also has
"ablations": how far the logits move without each feature and each kind of weight. Draft heads have
seeded weights, which transformers does not run. qwen4exp-separate.gguf is qwen4exp.gguf as earlier
converters wrote it, with no merged projections and no draft head.
"""

import copy
import re
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import ablations
import make_fixtures as common
import near_ties
import numpy as np
import safetensors.torch
import torch
import transformers
from make_converted import CONVERTED, POSITIONS, QWEN35, SMALL, YARN, chat_tokenizer

LINEAR, FULL = "linear_attention", "full_attention"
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
        | {
            "num_hidden_layers": 3,
            "first_k_dense_replace": 1,
            "rms_norm_eps": 1e-6,  # as published: transformers fixes that of the latents
            "q_lora_rank": 96,
            "n_routed_experts": 12,
            "num_experts_per_tok": 3,
            "n_shared_experts": 2,
            "n_group": 4,
            "topk_group": 2,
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
}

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


def seeded_tensor(model: str, index: int, name: str, shape: torch.Size) -> torch.Tensor:
    rows = shape if len(shape) == 1 else (int(np.prod(shape[:-1])), shape[-1])
    norm = "norm" in name and not name.endswith("bias")
    values = common.seeded_values(index, "norm" if norm else "", rows).reshape(shape)
    if norm and model == "qwen4exp" and "linear_attn" not in name:
        values -= 1  # its norms add 1
    strengths = STRENGTHS | (LOUDER_LAYERS if model in ("qwen4exp", "glm5-next") else {})
    for ending, (factor, offset) in strengths.items():
        if re.search(f"{ending}$", name):
            values = factor * values + offset
    return torch.from_numpy(values).bfloat16().float()


def seeded_model(name: str, keys: dict) -> transformers.PreTrainedModel:
    kind = getattr(transformers, MODELS[name][0])
    keys = copy.deepcopy(keys)
    if name == "glm5-next":  # it has no class without a vision tower, which the converter drops
        widths = ("hidden_size", "out_hidden_size", "intermediate_size")
        tower = dict.fromkeys((*widths, "projection_intermediate_size"), 32)
        keys = {"text_config": keys, "vision_config": tower | {"depth": 1, "num_heads": 2}}
    model = kind._from_config(
        kind.config_class(**keys),
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
    )
    for index, (tensor, weights) in enumerate(sorted(model.state_dict().items())):
        if weights.is_floating_point():  # not the constants of the n-gram hash
            weights.copy_(seeded_tensor(name, index, tensor, weights.shape))
    return model.eval()


def draft_head_shapes(name: str, keys: dict, tensors: dict) -> dict[str, tuple[int, ...]]:
    """A layer like the trunk's last, with an indexer, and what joins it to the trunk."""
    layers, hidden = keys["num_hidden_layers"], keys["hidden_size"]
    layer = {}
    for tensor, weights in sorted(tensors.items()):
        found = re.search(r"(.*)layers\.(\d+)\.(.*)", tensor)
        if found and (int(found[2]) == layers - 1 or ".indexer." in tensor):
            trunk, layer[found[3]] = found[1], weights.shape
    if name == "qwen4exp":
        head = {f"layers.0.{role}": shape for role, shape in layer.items()}
        mixer = (tensor for tensor in tensors if "hyper_connection_mixer" in tensor)
        head |= {tensor[tensor.index("hyper_") :]: tensors[tensor].shape for tensor in mixer}
        head |= {f"fc_{half}.weight": (hidden, hidden) for half in ("embedding", "hidden")}
        head["pre_fc_norm_embedding.weight"] = (hidden,)
        head["pre_fc_norm_hidden.weight"] = (keys["hc_count"] * hidden,)
        return {f"mtp.{role}": shape for role, shape in head.items()}
    head = {role: shape for role, shape in layer.items() if not role.startswith("hc_")}
    head |= {f"{norm}.weight": (hidden,) for norm in ("enorm", "hnorm", "shared_head.norm")}
    head["eh_proj.weight"] = (hidden, 2 * hidden)
    return {f"{trunk}layers.{layers}.{role}": shape for role, shape in head.items()}


def save_as_published(name: str, model: torch.nn.Module, keys: dict, folder: Path) -> None:
    model.to(torch.bfloat16).save_pretrained(folder)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    head = draft_head_shapes(name, keys, tensors)
    for index, (tensor, shape) in enumerate(sorted(head.items()), start=len(tensors)):
        tensors[tensor] = seeded_tensor(name, index, tensor, shape).bfloat16()
    safetensors.torch.save_file(tensors, folder / "model.safetensors")


def convert(name: str, keys: dict, llama_cpp: Path, folder: Path) -> None:
    from conversion.base import ModelBase
    from conversion.qwen4exp import Qwen4ExpTextModel

    def write(file: str, *flags: str) -> None:
        # transformers renames layer types as it saves them, which the converter does not expect.
        config = keys | {"architectures": [MODELS[name][0]]}
        with mock.patch.object(ModelBase, "load_hparams", lambda *_, **__: copy.deepcopy(config)):
            out, flags = CONVERTED / f"{file}.gguf", ("--model-name", name, *flags)
            common.convert_to_gguf(llama_cpp, folder, "qwen2", torch.bfloat16, out, flags)

    write(name)
    if name == "qwen4exp":
        with mock.patch.object(Qwen4ExpTextModel, "_SHARED_INPUT_MERGES", ()):
            write("qwen4exp-separate", "--no-mtp")


def expected_of(name: str, model: transformers.PreTrainedModel, eos: int) -> dict:
    tokens = near_ties.clear_tokens(model, eos if name == "qwen4exp" else None)
    near_ties.check_choices_survive(model, partial(common.logits_of, model, tokens))
    after_eos = [at for at in range(1, len(tokens)) if tokens[at - 1] == eos]
    pool_ends = range(7, len(tokens), 8)
    expected = common.expected_logits(model, tokens, sorted({*POSITIONS, *after_eos, *pool_ends}))
    return expected | {"ablations": ablations.shifts(name, model, expected)}


def write_model(name: str, llama_cpp: Path, folder: Path) -> None:
    tokenizer = chat_tokenizer(name, folder)
    keys = SMALL | MODELS[name][1] | {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    if name == "qwen4exp":
        del keys["intermediate_size"]
    model = seeded_model(name, keys)
    common.write_json(CONVERTED / f"{name}.json", expected_of(name, model, tokenizer.eos_token_id))
    save_as_published(name, model, keys, folder)
    convert(name, keys, llama_cpp, folder)


def main() -> None:
    llama_cpp, *names = sys.argv[1:]
    sys.path[:0] = [llama_cpp, f"{llama_cpp}/gguf-py"]
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            write_model(name, Path(llama_cpp), Path(scratch))


if __name__ == "__main__":
    main()

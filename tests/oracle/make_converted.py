"""Writes converted/: a small GGUF file of each architecture, and what transformers computes.

    python make_converted.py LLAMA_CPP_CHECKOUT [NAME...]

It works as make_fixtures.py does, and needs what that needs. The converter's file is kept, and for
the models in FOLDERS the safetensors too.
"""

import copy
import json
import multiprocessing
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import draft_heads
import make_fixtures as common
import numpy as np
import safetensors.torch
import torch
import transformers
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

CONVERTED = Path(__file__).parent / "converted"
TOKENS = 160  # more than two pages of the KV cache
POSITIONS = [0, 1, 3, 7, 23, 24, 40, 63, 64, 70, 100, 127, 128, 129, 150, 159]
# Between the last expert chosen and the first left out, in deviations of the layer's scores.
ROUTING_MARGIN = 0.15

SMALL = common.SMALL | {"max_position_embeddings": 1024, "tie_word_embeddings": True}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e3,
    "factor": 8.0,
    "original_max_position_embeddings": 128,
}
QWEN35 = HEADS | {
    "num_hidden_layers": 4,
    "mtp_num_hidden_layers": 1,
    "rms_norm_eps": 1e-6,  # as published: transformers fixes that of the DeltaNet's keys
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
NEAR, FAR = "sliding_attention", "full_attention"
GEMMA4 = {
    "head_dim": 16,
    "global_head_dim": 32,
    "final_logit_softcapping": 4.0,
    "rope_parameters": {
        NEAR: {"rope_type": "default", "rope_theta": 100.0},
        FAR: {"rope_type": "proportional", "rope_theta": 1e3, "partial_rotary_factor": 0.25},
    },
}

# name: (model_type, what it adds to SMALL), with the keys of published configs
MODELS = {
    "mixtral": (
        "mixtral",
        {"num_local_experts": 4, "num_experts_per_tok": 2, "tie_word_embeddings": False},
    ),
    "qwen3moe": (
        "qwen3_moe",
        HEADS
        | {
            "num_experts": 8,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 16,
            "norm_topk_prob": True,
            "rope_parameters": YARN,
        },
    ),
    "qwen3moe-fused": (
        "qwen3_moe",
        HEADS
        | {
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 16,
            "mlp_only_layers": [0],
            "use_sliding_window": True,
            "sliding_window": 24,
        },
    ),
    "granitemoe": (
        "granitemoe",
        {
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "intermediate_size": 24,
            "embedding_multiplier": 3.0,
            "attention_multiplier": 0.125,
            "residual_multiplier": 0.4,
            "logits_scaling": 1.5,
        },
    ),
    "gpt-oss": (
        "gpt_oss",
        HEADS
        | {
            "num_hidden_layers": 3,
            "num_local_experts": 6,
            "num_experts_per_tok": 2,
            "intermediate_size": 64,
            "sliding_window": 24,
            "tie_word_embeddings": False,
            "rope_parameters": YARN | {"beta_fast": 8.0, "beta_slow": 2.0, "truncate": False},
        },
    ),
    "qwen35": ("qwen3_5_text", QWEN35),
    "qwen35moe": (
        "qwen3_5_moe_text",
        QWEN35
        | {
            "linear_value_head_dim": 8,
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 16,
            "shared_expert_intermediate_size": 24,
        },
    ),
    "gemma3": (
        "gemma3_text",
        {
            "num_hidden_layers": 7,
            "intermediate_size": 32,
            "head_dim": 16,
            "query_pre_attn_scalar": 16,
            "sliding_window": 70,
            "rope_parameters": {
                NEAR: {"rope_type": "default", "rope_theta": 100.0},
                FAR: common.LINEAR_ROPE,
            },
        },
    ),
    "gemma4": (
        "gemma4_text",
        GEMMA4
        | {
            "num_hidden_layers": 5,
            "layer_types": [FAR, NEAR, FAR, NEAR, FAR],
            "intermediate_size": 24,
            "sliding_window": 24,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 8,
            "vocab_size_per_layer_input": SMALL["vocab_size"],
        },
    ),
    "gemma4moe": (
        "gemma4_text",
        GEMMA4
        | HEADS
        | {
            "layer_types": [NEAR, FAR],
            "sliding_window": 40,
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 6,
            "top_k_experts": 2,
            "moe_intermediate_size": 16,
        },
    ),
    "glm4moe": (
        "glm4_moe",
        HEADS
        | {
            "num_hidden_layers": 3,
            "num_nextn_predict_layers": 1,
            "n_routed_experts": 6,
            "num_experts_per_tok": 3,
            "n_shared_experts": 2,
            "moe_intermediate_size": 16,
            "routed_scaling_factor": 2.5,
            "attention_bias": True,
            "use_qk_norm": True,
            "rope_parameters": YARN | {"partial_rotary_factor": 0.5, "attention_factor": 1.5},
        },
    ),
}

# name: whether its experts are saved as published, or else as transformers 5 holds them. Only the
# first kind are converted.
FOLDERS = {"mixtral": True, "qwen3moe": True, "granitemoe": True, "qwen3moe-fused": False}

# name: (a folder of make_fixtures.py, keys that replace those of its config)
RECONFIGURED = {
    "mistral-window": ("mistral", {"sliding_window": 24}),
    "qwen3-yarn-window": (
        "qwen3",
        {
            "rope_parameters": YARN | {"factor": 2.0, "beta_fast": 8.0, "truncate": False},
            "use_sliding_window": True,
            "sliding_window": 70,
            "layer_types": [FAR, NEAR],
        },
    ),
}


def seeded_tensor(model_type, index, name, shape):
    """Moves make_fixtures.py's values to where each feature matters and rounding stays small."""
    rows = (int(np.prod(shape[:-1])), shape[-1])
    scalar = name.endswith(("layer_scalar", "router.scale", "per_expert_scale"))
    flat = len(shape) == 1 or name.endswith("_bias")
    values = common.seeded_values(
        index, "norm" if scalar else name, (rows[0] * rows[1],) if flat else rows
    ).reshape(shape)
    if model_type.startswith("gemma4") and "q_norm" in name:
        values /= 4  # its scores are not scaled
    if model_type.startswith(("gemma3", "qwen3_5")) and "norm" in name:
        values -= 0 if "linear_attn" in name else 1  # its norms add 1
    if name.endswith("router.scale"):
        values *= 4
    if name.endswith("conv1d.weight"):
        values *= 8  # so that no query is near right angles to its key, where a norm flips its sign
    if name.endswith("A_log"):
        values = 2 * values - 3  # memories of 5 to 200 tokens
    if name.endswith("sinks"):
        values = 2 * values + 3
    if name.endswith("e_score_correction_bias"):
        values /= 4
    return torch.from_numpy(values).bfloat16().float()


def seeded_mxfp4(index, name, shape):
    """Blocks and scales as gpt-oss is published, large enough that its clamps are reached."""
    experts, columns, rows = shape
    random = np.random.default_rng(index)
    least = 123 if "gate_up" in name else 117
    blocks = random.integers(0, 256, (experts, rows, columns // 32, 16), dtype=np.uint8)
    scales = random.integers(least, least + 3, blocks.shape[:-1], dtype=np.uint8)
    return torch.from_numpy(blocks), torch.from_numpy(scales)


def seeded_model(model_type, keys):
    """Also returns the MXFP4 form of the tensors that have one."""
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(keys))
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    packed = {}
    for index, (name, weights) in enumerate(sorted(model.state_dict().items())):
        if model_type == "gpt_oss" and name.endswith("_proj"):
            packed[name] = seeded_mxfp4(index, name, weights.shape)
            weights.copy_(convert_moe_packed_tensors(*packed[name]))
        else:
            weights.copy_(seeded_tensor(model_type, index, name, weights.shape))
    return model.eval(), packed


def routing_margins(model, tokens, chosen):
    """The least over the layers, for each token."""
    with mock.patch("torch.topk", wraps=torch.topk) as topk:
        model(torch.tensor([tokens]), use_cache=False)
    margins = torch.full((len(tokens),), torch.inf)
    for call in topk.call_args_list:
        scores = call.args[0]
        if scores.shape[-1] <= chosen:
            continue  # GLM's choice of its one group
        if torch.allclose(scores.sum(-1), torch.tensor(1.0)):
            scores = scores.log()
        ranked = scores.sort(descending=True).values
        spread = (scores - scores.mean(-1, keepdim=True)).std()
        margins = margins.minimum((ranked[:, chosen - 1] - ranked[:, chosen]) / spread)
    return margins


def tokens_without_ties(model, keys):
    """Redraws the first token whose routing rounding could change, until there is none."""
    random = np.random.default_rng(0)
    tokens = random.integers(3, 320, TOKENS).tolist()
    chosen = keys.get("num_experts_per_tok", keys.get("top_k_experts"))
    while chosen and (tied := routing_margins(model, tokens, chosen) < ROUTING_MARGIN).any():
        tokens[tied.nonzero()[0].item()] = int(random.integers(3, 320))
    return tokens


def save_as_published(model, packed, folder):
    """With MXFP4 experts, and with a layer that predicts the token after the next."""
    model.to(torch.bfloat16).save_pretrained(folder)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    for name, (blocks, scales) in packed.items():
        del tensors[name]
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}

    tensors |= draft_heads.published_tensors(model, partial(seeded_tensor, model.config.model_type))
    safetensors.torch.save_file(tensors, folder / "model.safetensors")


def keep_folder(model, tokenizer, name):
    """With its tensors dealt at random into three shards."""
    folder = CONVERTED / name
    shutil.rmtree(folder, ignore_errors=True)
    tokenizer.save_pretrained(folder)
    model.to(torch.bfloat16).save_pretrained(folder, save_original_format=FOLDERS[name])
    common.write_json(
        folder / "tokenizer.json", json.loads((folder / "tokenizer.json").read_text())
    )
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    for unneeded in ("model.safetensors", "tokenizer.model", "generation_config.json"):
        (folder / unneeded).unlink(missing_ok=True)
    shards = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
    random = np.random.default_rng(0)
    places = {key: shards[random.integers(3)] for key in sorted(tensors)}
    for shard in shards:
        held = {key: tensor for key, tensor in tensors.items() if places[key] == shard}
        safetensors.torch.save_file(held, folder / shard, {"format": "pt"})
    common.write_json(folder / "model.safetensors.index.json", {"weight_map": places})


def chat_tokenizer(model_type: str, folder: Path) -> transformers.PreTrainedTokenizerBase:
    """Also saves it in `folder`."""
    if model_type.startswith(("gemma", "mixtral")):
        tokenizer = common.sentence_piece_tokenizer(folder, legacy=False)
        if model_type == "gemma4_text":
            (folder / "tokenizer.model").unlink()
    else:
        specials = ["<|endoftext|>", "[gMASK]", "<|user|>", "<|observation|>", "<|im_end|>"]
        tokenizer = common.byte_level_tokenizer("", specials, None)
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
    tokenizer.save_pretrained(folder)
    return tokenizer


def config_keys(name: str, tokenizer: transformers.PreTrainedTokenizerBase) -> dict:
    keys = SMALL | MODELS[name][1]
    if name == "qwen35moe":
        del keys["intermediate_size"]
    return keys | {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}


def write_model(name, llama_cpp, folder):
    model_type = MODELS[name][0]
    tokenizer = chat_tokenizer(model_type, folder)
    keys = config_keys(name, tokenizer)

    model, packed = seeded_model(model_type, keys)
    expected = common.expected_logits(model, tokens_without_ties(model, keys), POSITIONS)
    common.write_json(CONVERTED / f"{name}.json", expected)
    if name in FOLDERS:
        keep_folder(model, tokenizer, name)
    if not FOLDERS.get(name, True):
        return
    save_as_published(model, packed, folder)

    import conversion.base

    # transformers renames some published keys as it loads them, which the converter does not expect.
    config = model.config.to_dict() | keys
    if packed:
        config["quantization_config"] = {"quant_method": "mxfp4"}
    flags = ["--model-name", name] + ["--fuse-gate-up-exps"] * (name == "qwen35moe")
    with (
        mock.patch.object(conversion.base.ModelBase, "load_hparams", return_value=config),
        # As Qwen3.5's first files are. qwen4exp.gguf has both.
        mock.patch("conversion.qwen.Qwen3_5TextModel._SHARED_INPUT_MERGES", ()),
        mock.patch("gguf.GGUFWriter.add_recurrent_layers"),
    ):
        out = CONVERTED / f"{name}.gguf"
        common.convert_to_gguf(llama_cpp, folder, "qwen2", torch.bfloat16, out, flags)


def write_reconfigured(name, folder):
    original, changes = RECONFIGURED[name]
    shutil.copytree(common.FIXTURES / original, folder, dirs_exist_ok=True)
    config = json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    (folder / "config.json").write_text(config)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    expected = common.expected_logits(model, tokens_without_ties(model, {}), POSITIONS)
    common.write_json(CONVERTED / f"{name}.json", expected | {"config": config})


def write_apart(write: Callable[..., None], *args: object) -> None:
    """With a scratch folder, in a process of its own: the converter keeps state in its classes."""
    with tempfile.TemporaryDirectory() as scratch:
        child = multiprocessing.get_context("fork").Process(
            target=write, args=(*args, Path(scratch))
        )
        child.start()
        child.join()
    if child.exitcode:
        sys.exit(f"{args[0]} was not written")


def main():
    llama_cpp, *names = sys.argv[1:]
    sys.path.insert(0, llama_cpp)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    CONVERTED.mkdir(exist_ok=True)
    for name in names or [*MODELS, *RECONFIGURED]:
        if name in MODELS:
            write_apart(write_model, name, Path(llama_cpp))
        else:
            write_apart(write_reconfigured, name)


if __name__ == "__main__":
    main()

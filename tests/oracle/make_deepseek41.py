"""Writes converted/deepseek41.gguf, and what deepseek41_reference.py computes with its weights.

    python make_deepseek41.py LLAMA_CPP_CHECKOUT

It works as make_ablated.py does, and needs what that needs.
"""

import copy
import re
import sys
from pathlib import Path
from unittest import mock

import ablations
import deepseek41_ablations
import make_fixtures as common
import near_ties
import quantized
import safetensors.torch
import torch
from ablated_models import MODELS
from deepseek41_ngrams import NgramHash, token_map
from deepseek41_reference import Config, DeepseekV41
from make_converted import CONVERTED, POSITIONS, SMALL, TOKENS, chat_tokenizer, write_apart
from torch import Tensor

NAME = "deepseek41"
KEYS = (
    SMALL
    | MODELS["deepseek4"][1]
    | {
        "architectures": ["DeepseekV41ForCausalLM"],
        "num_hidden_layers": 7,
        "num_nextn_predict_layers": 0,
        "num_hash_layers": 0,
        # Layer 5 selects among layer 4's entries. Layers 3 and 6 borrow the selection too.
        "compress_ratios": [0, 2, 2, 2, 1, 1, 1],
        "kv_source_layer_ids": [1, 2, 4],
        "index_source_layer_ids": [1, 2, 4, 5],
        "candidate_source_layer_id": 4,
        "candidate_topk_blocks": 3,
        "candidate_block_size": 8,
        "head_dim": 32,
        "index_head_dim": 16,
        "qk_rope_head_dim": 8,
        "q_lora_rank": 16,
        "o_lora_rank": 16,
        "engram_layer_ids": [1, 4],
        "engram_max_ngram_size": 4,
        "engram_n_heads": 2,
        "engram_head_dim": 32,  # the least that the converter takes
        "engram_vocab_size": 11,
        "engram_pad_token_id": 320,
        "rope_scaling": MODELS["deepseek4"][1]["rope_scaling"] | {"beta_fast": 32, "beta_slow": 1},
    }
)
del KEYS["intermediate_size"]

# As in ablated_models.py.
STRENGTHS = {
    r"^embed\.weight": (16, 0),  # so that rounding does not grow much in seven layers
    r"engram\.embed\.weight": (8, 0),
    r"attn_sink": (2, 2),
    r"gate\.bias": (0.25, 0),
    r"wgate\.weight": (2, 0),
    r"hc_\w+_base": (3, 0),
    r"hc_\w+_scale": (0.5, 1),
}
TABLE_EXPONENT = -2  # of the scale of every row of an Engram table


def seeded_tensor(index: int, name: str, shape: torch.Size) -> Tensor:
    factor_like = re.search(r"norm\.weight|[qk]_weight", name)
    values = common.seeded_values(index, "norm" if factor_like else "", shape)
    for ending, (factor, offset) in STRENGTHS.items():
        if re.search(f"{ending}$", name):
            values = factor * values + offset
    weights = torch.from_numpy(values).bfloat16().float()
    if ".engram.embed." in name:
        return table_in_fp8(weights).float() * 2**TABLE_EXPONENT
    return quantized.nearest_mxfp4(weights) if ".experts." in name else weights


def table_in_fp8(weights: Tensor) -> Tensor:
    return (weights / 2**TABLE_EXPONENT).to(torch.float8_e4m3fn)


def as_published(model: DeepseekV41) -> dict[str, Tensor]:
    """Except that the matrices which are in FP8 there stay in bfloat16."""
    tensors = {}
    for name, weights in model.state_dict().items():
        scale = name.replace("weight", "scale")
        if ".experts." in name:
            tensors[name], tensors[scale] = quantized.packed_mxfp4(weights)
        elif ".engram.embed." in name:
            tensors[name] = table_in_fp8(weights)
            tensors[scale] = torch.full((len(weights), 1), 127 + TABLE_EXPONENT, dtype=torch.uint8)
        else:
            tensors[name] = weights if re.search("hc_|sink|bias", name) else weights.bfloat16()
    return tensors


def expected_of(model: DeepseekV41) -> dict:
    tokens = near_ties.clear_tokens(model, TOKENS)
    # Position 2 is the last that is padded. A block of candidates ends at 7 and starts at 8.
    positions = sorted({*POSITIONS, 2, *range(7, TOKENS, 8), *range(8, TOKENS, 24)})
    expected = common.expected_logits(model, tokens, positions)
    every = deepseek41_ablations.FEATURES | deepseek41_ablations.of_weights(model)
    return expected | {"ablations": ablations.shifts(every, model, expected)}


def seeded_model(folder: Path) -> tuple[DeepseekV41, dict]:
    """And its config. Leaves its tokenizer in `folder`."""
    tokenizer = chat_tokenizer(NAME, folder)
    # The token map must have a number for each row of the embedding.
    tokenizer.add_tokens([f"[PAD{row}]" for row in range(len(tokenizer), KEYS["vocab_size"])])
    tokenizer.save_pretrained(folder)
    config, numbers = Config(**KEYS), token_map(tokenizer)
    ngrams = {layer: NgramHash(config, layer, numbers) for layer in config.engram_layer_ids}
    model = DeepseekV41(config, ngrams)
    for index, (name, weights) in enumerate(sorted(model.state_dict().items())):
        weights.copy_(seeded_tensor(index, name, weights.shape))
    return model, KEYS | {
        "eos_token_id": tokenizer.eos_token_id,
        "engram_compressed_vocab_size": max(numbers) + 1,
        "engram_num_embeddings": [sum(each.buckets) for each in ngrams.values()],
    }


def write_gguf(model: DeepseekV41, keys: dict, llama_cpp: Path, folder: Path) -> None:
    from conversion.base import ModelBase

    safetensors.torch.save_file(as_published(model), folder / "model.safetensors")
    (folder / "config.json").write_text("{}")  # transformers cannot load the real one
    with mock.patch.object(ModelBase, "load_hparams", lambda *_, **__: copy.deepcopy(keys)):
        out, flags = CONVERTED / f"{NAME}.gguf", ("--model-name", NAME)
        common.convert_to_gguf(llama_cpp, folder, "qwen2", torch.bfloat16, out, flags)


def write_model(llama_cpp: Path, folder: Path) -> None:
    model, keys = seeded_model(folder)
    write_gguf(model, keys, llama_cpp, folder)
    common.write_json(CONVERTED / f"{NAME}.json", expected_of(model))


def main() -> None:
    (llama_cpp,) = sys.argv[1:]
    sys.path[:0] = [llama_cpp, f"{llama_cpp}/gguf-py"]
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    write_apart(write_model, Path(llama_cpp))


if __name__ == "__main__":
    main()

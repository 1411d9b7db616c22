"""Writes converted/'s models of the largest architectures, and what transformers computes.

    python make_ablated.py LLAMA_CPP_CHECKOUT [NAME...]

It works as make_converted.py does, with llama.cpp at f5e6915c2 or later. Each NAME.json also has
"ablations": how far the logits move without each feature and each kind of weight.

NAME-separate.gguf is NAME.gguf as earlier files have it, with no merged projections and no draft
head. mtp-NAME.gguf is the head of a model whose own file has none.
"""

import copy
import re
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import ablations
import draft_heads
import make_fixtures as common
import near_ties
import quantized
import safetensors.torch
import torch
from ablated_models import LONGER_TEXTS, MODELS, config_keys, seeded_model, seeded_tensor
from make_converted import CONVERTED, POSITIONS, TOKENS, chat_tokenizer, write_apart
from torch import Tensor
from torch.nn import Module

# What transformers does not name back as it saves.
DEEPSEEK4_NAMES = {"embed_tokens": "embed", "hc_head.hc": "hc_head", "attn.norm": "attn.kv_norm"}


def with_merged_qkv(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """As MiMo V2.5 is published."""
    merged = dict(tensors)
    for name in filter(re.compile(r"\.q_proj\.").search, tensors):
        parts = [merged.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        merged[name.replace("q_proj", "qkv_proj")] = torch.cat(parts)
    return merged


def as_deepseek4_is_published(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Except that the matrices which are in FP8 there stay in bfloat16."""
    published = {}
    for saved, weights in tensors.items():
        name = saved.removeprefix("model.")
        for ours, theirs in DEEPSEEK4_NAMES.items():
            name = name.replace(ours, theirs)
        if ".experts." in name:
            blocks, scales = quantized.packed_mxfp4(weights)
            published |= {name: blocks, name.replace("weight", "scale"): scales}
        else:
            published[name] = weights.float() if re.search(r"hc_|\.ape$", name) else weights
    return published


def write_files(name: str, model: Module, keys: dict, llama_cpp: Path, folder: Path) -> None:
    from conversion.base import ModelBase
    from conversion.deepseek import DeepseekV32Model
    from conversion.qwen4exp import Qwen4ExpTextModel

    # It insists on a setting of the tokenizer that transformers 5 drops as it loads one.
    DeepseekV32Model.set_vocab = DeepseekV32Model._set_vocab_gpt2

    def write(file: str, tensors: dict, *flags: str, kind: str = MODELS[name][0]) -> None:
        safetensors.torch.save_file(tensors, folder / "model.safetensors")
        # transformers renames layer types as it saves them, which the converter does not expect.
        config = keys | {"architectures": [kind]}
        with mock.patch.object(ModelBase, "load_hparams", lambda *_, **__: copy.deepcopy(config)):
            out, flags = CONVERTED / f"{file}.gguf", ("--model-name", name, *flags)
            common.convert_to_gguf(llama_cpp, folder, "qwen2", torch.bfloat16, out, flags)

    model.config.save_pretrained(folder)
    tensors = draft_heads.published_tensors(model, partial(seeded_tensor, name))
    tensors |= draft_heads.saved_tensors(model.to(torch.bfloat16))
    if name == "deepseek4":
        tensors = as_deepseek4_is_published(tensors)
    write(name, with_merged_qkv(tensors) if name == "mimo2" else tensors)
    if name in ("qwen4exp", "mimo2"):
        with mock.patch.object(Qwen4ExpTextModel, "_SHARED_INPUT_MERGES", ()):
            write(f"{name}-separate", tensors, "--no-mtp")
    if name == "deepseek2":  # of this architecture, only GLM-4.7-Flash's converter keeps the head
        write("mtp-deepseek2", tensors, "--mtp", kind="Glm4MoeLiteForCausalLM")
    if name == "deepseek4":
        write("mtp-deepseek4", tensors, "--mtp")


def expected_of(name: str, model: Module, eos: int) -> dict:
    length = LONGER_TEXTS.get(name, TOKENS)
    tokens = near_ties.clear_tokens(model, length, eos if name == "qwen4exp" else None)
    after_eos = [at for at in range(1, length) if tokens[at - 1] == eos]
    pool_ends = range(7, length, 8)
    later = range(TOKENS, length, 11)
    positions = sorted({*POSITIONS, *after_eos, *pool_ends, *later})
    expected = common.expected_logits(model, tokens, positions)
    all_ablations = ablations.FEATURES[name] | ablations.of_weights(model)
    return expected | {"ablations": ablations.shifts(all_ablations, model, expected)}


def write_model(name: str, llama_cpp: Path, folder: Path) -> None:
    eos = chat_tokenizer(name, folder).eos_token_id
    keys = config_keys(name, eos)
    model = seeded_model(name, keys)
    common.write_json(CONVERTED / f"{name}.json", expected_of(name, model, eos))
    write_files(name, model, keys, llama_cpp, folder)


def main() -> None:
    llama_cpp, *names = sys.argv[1:]
    sys.path[:0] = [llama_cpp, f"{llama_cpp}/gguf-py"]
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name in names or MODELS:
        write_apart(write_model, name, Path(llama_cpp))


if __name__ == "__main__":
    main()

"""Writes fixtures/: small seeded models, and what transformers computes with them.

    pip install torch transformers==5.27.1 sentencepiece protobuf
    python make_fixtures.py LLAMA_CPP_CHECKOUT SMOLLM2_135M_INSTRUCT_FOLDER

transformers saves each model and llama.cpp's converter makes its GGUF file, so spillway has no
part in either. Logits are computed in float64. Each expected.json also says how far transformers'
own float16 and bfloat16 runs stray from them, which is what the tests allow.
"""

import copy
import io
import json
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import sentencepiece
import tokenizers
import torch
import transformers
from tokenizers import normalizers, pre_tokenizers, processors

FIXTURES = Path(__file__).parent / "fixtures"
CORPUS = (Path(__file__).parents[3] / "shared/data/wikitext-2/wiki.test.raw").read_text()[:100_000]
TOKENS = 80  # more than a page of the KV cache
POSITIONS = [0, 1, 7, 30, 63, 64, 71, 72, 75, 79]

WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
WORDS += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
TEXTS = [
    "The other station was in the north, and it's there still.",
    " the  and   of\n\n\tin 2001 or 3333+777",
    "Việt 歪 🦙",
    "<s>the end</s> the other</s>and",
    "<|im_start|>user\nthe<think> and<|im_end|>",
]
PROMPTS = [
    "What is the capital of France?",
    "Write a Python function that reverses a string.",
    "What is 12 + 345? Explain each step.",
    "Translate into Spanish: the café opens at 7:30.",
    "Give me three tips for sleeping well.",
]

SMALL = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 328,  # more rows than tokens, as in Qwen
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-2,  # large enough to matter
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 48,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}


def byte_level_tokenizer(digits, specials, bos):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=bos is not None))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(WORDS % digits), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=320, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.add_special_tokens(specials)
    tokenizer.add_tokens([tokenizers.AddedToken("<think>", normalized=False)])
    if bos is None:
        tokenizer.normalizer = normalizers.NFC()
    else:
        template = processors.TemplateProcessing(
            single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=bos, eos_token=specials[-1]
    )


def sentence_piece_tokenizer(folder, legacy):
    """Leaves tokenizer.model in `folder` too, for the converter."""
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS.splitlines()),
        model_writer=trained,
        model_type="bpe",
        vocab_size=SMALL["vocab_size"],
        character_coverage=0.98,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(trained.getvalue())
    tokenizer = transformers.LlamaTokenizer.from_pretrained(folder, add_bos_token=True)
    if legacy:  # as Llama 2's tokenizer.json has it
        marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.backend_tokenizer.normalizer = normalizers.Sequence(marks)
        tokenizer.backend_tokenizer.pre_tokenizer = None
    return tokenizer


def make_tokenizer(kind, folder):
    if kind == "llama-bpe":
        return byte_level_tokenizer("{1,3}", ["<s>", "</s>"], "<s>")
    if kind == "qwen2":
        return byte_level_tokenizer("", ["<|endoftext|>", "<|im_start|>", "<|im_end|>"], None)
    return sentence_piece_tokenizer(folder, legacy=kind == "legacy")


# name: (model_type, tokenizer, type of the weights, what it adds to SMALL)
MODELS = {
    "llama3": (
        "llama",
        "llama-bpe",
        torch.bfloat16,
        {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True},
    ),
    "llama2-biased": (
        "llama",
        "legacy",
        torch.float16,
        {
            "rope_parameters": LINEAR_ROPE,
            "num_key_value_heads": 2,
            "attention_bias": True,
            "mlp_bias": True,
        },
    ),
    "mistral": (
        "mistral",
        "metaspace",
        torch.bfloat16,
        {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 12, "sliding_window": 128},
    ),
    "qwen2": ("qwen2", "qwen2", torch.float32, {"tie_word_embeddings": True, "rope_theta": 1e6}),
    "qwen3": ("qwen3", "qwen2", torch.bfloat16, {"head_dim": 64, "rope_theta": 1e3}),
}


def seeded_values(index, name, shape):
    """Uniform, and exact in bfloat16. seeded_model.cpp computes the same."""
    state = np.arange(np.prod(shape), dtype=np.uint64) + np.uint64(index << 32)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        state *= np.uint64(factor)
        state ^= state >> np.uint64(29)
    steps = (state >> np.uint64(56)).astype(np.float32).reshape(shape) - 128
    if "norm" in name:
        return 1 + np.floor(steps / 4) / 64
    # About 1 / sqrt(columns), so that a product is as large as its input.
    return steps / 2 ** (7 if len(shape) == 1 else 6 + shape[1].bit_length() // 2)


def seeded_model(config):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for index, (name, weights) in enumerate(sorted(model.named_parameters())):
        weights.copy_(torch.from_numpy(seeded_values(index, name, weights.shape)))
    return model


def logits_of(model, tokens, dtype):
    cast = copy.deepcopy(model)
    for weights in cast.parameters():  # the rotary frequencies keep their precision
        weights.data = weights.data.to(dtype)
    return cast(torch.tensor([tokens])).logits[0].double()


def expected_logits(model, tokens, positions):
    """For each position, the likeliest tokens and a spread of the others."""
    exact = logits_of(model, tokens, torch.float64)[positions]
    size = exact.shape[1]
    spread = (torch.arange(24) * size // 24 + torch.tensor(positions)[:, None]) % size
    ids = torch.cat([exact.topk(8).indices, spread], dim=1)
    rows = [
        {"position": at, "ids": row.tolist(), "logits": [round(x, 5) for x in values.tolist()]}
        for at, row, values in zip(positions, ids, exact.gather(1, ids), strict=True)
    ]
    expected = {"tokens": tokens, "rows": rows}
    for name in ("float16", "bfloat16"):
        rough = logits_of(model, tokens, getattr(torch, name))[positions]
        expected[f"{name}_error"] = round((rough - exact).abs().max().item(), 5)
    return expected


def random_tokens(size):
    return np.random.default_rng(0).integers(0, size, TOKENS).tolist()


def write_json(path, value):
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    path.write_text(text.replace("},{", "},\n{") + "\n")


def convert_to_gguf(llama_cpp, folder, family, dtype, out, flags=()):
    kind = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}[dtype]
    sys.path.insert(0, str(llama_cpp))
    import conversion.base

    # The converter knows a family only by a hash of its real vocabulary's output.
    conversion.base.TextModel.get_vocab_base_pre = lambda *_: family
    sys.argv = ["", str(folder), "--outtype", kind, "--outfile", str(out), *flags]
    runpy.run_path(str(llama_cpp / "convert_hf_to_gguf.py"), run_name="__main__")


def write_small_model(name, llama_cpp, scratch):
    model_type, family, dtype, changes = MODELS[name]
    folder = scratch / name
    folder.mkdir()
    tokenizer = make_tokenizer(family, folder)
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    model = seeded_model(transformers.AutoConfig.for_model(model_type, **SMALL | changes | ids))
    expected = expected_logits(model, random_tokens(320), POSITIONS)
    expected["texts"] = [{"text": text, "ids": tokenizer.encode(text)} for text in TEXTS]

    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
    tokenizer.save_pretrained(folder)
    model.to(dtype).save_pretrained(folder, max_shard_size="40KB" if name == "mistral" else "1GB")
    convert_to_gguf(llama_cpp, folder, family, dtype, folder / "model.gguf")
    (folder / "tokenizer.model").unlink(missing_ok=True)
    write_json(folder / "tokenizer.json", json.loads((folder / "tokenizer.json").read_text()))
    write_json(folder / "expected.json", expected)
    shutil.rmtree(FIXTURES / name, ignore_errors=True)
    shutil.copytree(folder, FIXTURES / name)


def write_default_model(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    answers = []
    for prompt in PROMPTS:
        chat = [{"role": "user", "content": prompt}]
        given = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        tokens = model.generate(torch.tensor([given]), max_new_tokens=32, do_sample=False)[0]
        tokens = [
            *given,
            *(t for t in tokens[len(given) :].tolist() if t != tokenizer.eos_token_id),
        ]
        positions = [len(given) - 1, len(given), len(tokens) - 1]
        answer = {"prompt": prompt, "prompt_tokens": len(given)}
        answer["answer"] = tokenizer.decode(tokens[len(given) :])
        answers.append(answer | expected_logits(model, tokens, positions))
    write_json(FIXTURES / "default-model.json", answers)

    seeded = seeded_model(model.config)
    tokens = random_tokens(model.config.vocab_size)
    write_json(FIXTURES / "default-shape.json", expected_logits(seeded, tokens, POSITIONS))


def main():
    llama_cpp, default_model = map(Path, sys.argv[1:])
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        for name in MODELS:
            write_small_model(name, llama_cpp, Path(scratch))
    write_default_model(default_model)


if __name__ == "__main__":
    main()

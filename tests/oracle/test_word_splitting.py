"""Each `tokenizer.ggml.pre` of the large models gives the ids of its publisher's rules.

The vocabulary is made from the text, with a token for every two characters that meet in it. So a
cut that is missing or spare changes the ids, which with a trained vocabulary it seldom would.
"""

import itertools
import json
import random
import subprocess
import unicodedata

import gguf
import pytest
import tiktoken
import tokenizers
from programs import command, run

ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"


def cased_words(less=""):
    upper = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}" + less + "]"
    lower = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}" + less + "]"
    return f"{LEAD}{upper}*{lower}+{ENDING}?|{LEAD}{upper}+{lower}*{ENDING}?"


GLM = {
    "patterns": [ENDING + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES],
    "ignore_merges": True,
}
# As in each publisher's tokenizer.json. MiMo has Qwen 2's.
RULES = {
    "qwen2": {
        "patterns": [ENDING + "|" + LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES],
        "nfc": True,
    },
    "qwen35": {
        "patterns": [
            ENDING + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + SPACES
        ],
        "nfc": True,
    },
    "glm4": GLM,
    "glm5": GLM,
    "deepseek-v3": {
        "patterns": [
            r"\p{N}{1,3}",
            "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
            r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
            r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*" + SPACES,
        ]
    },
    "minimax-m2": {
        "patterns": [cased_words() + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES],
        "nfc": True,
    },
}
# As in tokenization_kimi.py, which hands it to tiktoken.
KIMI = (
    r"[\p{Han}]+|"
    + cased_words(r"&&[^\p{Han}]")
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    + SPACES
)

PARTS = [
    *(" ", " ", " ", "  ", "\n", "\n", "\r\n", "\t", "\u00a0", "\u3000", "\u0085", "\u180e"),
    *("the", "The", "HTTP", "iPhone", "'s", "'LL", "'Ve", "'\u017f", "'", "/", "...", "_", "$"),
    *("7", "2026", "½", "\u0663", "Ⅷ", "é", "e\u0301", "\u0301", "\u212b", "ǅ", "ʰ", "\u200d"),
    *("汉字", "\u3007", "々", "。", "、", "「", "ー", "・", "かな", "カ", "한", "\u1100\u1161"),
    *("\u9fa6", "\u3400", "\U00020000", "\u2f00", "\uf900", "㈠", "हिंदी", "😀", "\x07", "\ue000"),
]


def varied_text(seed):
    """Its other characters are older than any Unicode tables that are still in use."""
    draw = random.Random(seed)
    old = [
        character
        for character in map(chr, range(1, 0xD800))
        if unicodedata.ucd_3_2_0.category(character) == unicodedata.category(character) != "Cn"
    ]
    rare = old[:8000] + draw.sample(old, 500)
    return "".join(draw.choice(PARTS if draw.random() < 0.8 else rare) for _ in range(12_000))


def spelled(token):
    """GPT-2's visible character for each byte."""
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return "".join(chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in token)


class Vocabulary:
    def __init__(self, text):
        both = text + unicodedata.normalize("NFC", text)
        pairs = [
            (code[:size], code[size : size + 1])
            for code in map(str.encode, dict.fromkeys(both))
            for size in range(1, len(code))
        ]
        neighbours = list(dict.fromkeys(itertools.pairwise(map(str.encode, both))))
        random.Random(0).shuffle(neighbours)
        pairs = list(dict.fromkeys(pairs + neighbours))
        # No merge makes these.
        words = [word.encode() for word in (" the", "the", "The", " HTTP", "202", "...")]
        tokens = [bytes([byte]) for byte in range(256)] + [b"".join(pair) for pair in pairs] + words
        self.ranks = {token: rank for rank, token in enumerate(tokens)}
        self.tokens = [spelled(token) for token in tokens]
        self.merges = [f"{spelled(left)} {spelled(right)}" for left, right in pairs]

    def spillways_ids(self, pre, text, folder):
        writer = gguf.GGUFWriter(folder / "vocabulary.gguf", "llama")
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre)
        writer.add_token_list(self.tokens)
        writer.add_token_merges(self.merges)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        words = command("tokenize", folder / "vocabulary.gguf", "-p", text)
        result = run(words, stdin=subprocess.DEVNULL)
        assert (result.returncode, result.stderr) == (0, "")
        return json.loads(result.stdout)

    def reference_ids(self, text, patterns, nfc=False, ignore_merges=False):
        steps = [
            {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}
            for regex in patterns
        ]
        unsplit = dict.fromkeys(["add_prefix_space", "trim_offsets", "use_regex"], False)
        settings = {
            "version": "1.0",
            "added_tokens": [],
            "normalizer": {"type": "NFC"} if nfc else None,
            "pre_tokenizer": {
                "type": "Sequence",
                "pretokenizers": [*steps, {"type": "ByteLevel", **unsplit}],
            },
            "model": {
                "type": "BPE",
                "ignore_merges": ignore_merges,
                "vocab": {token: rank for rank, token in enumerate(self.tokens)},
                "merges": [merge.split(" ") for merge in self.merges],
            },
        }
        return tokenizers.Tokenizer.from_str(json.dumps(settings)).compile().encode(text).ids


@pytest.mark.parametrize("pre", RULES)
def test_the_ids_are_those_of_the_tokenizers_package(pre, tmp_path):
    text = varied_text(1)
    vocabulary = Vocabulary(text)
    expected = vocabulary.reference_ids(text, **RULES[pre])
    assert vocabulary.spillways_ids(pre, text, tmp_path) == expected


def test_kimis_ids_are_those_of_tiktoken(tmp_path):
    text = varied_text(2)
    vocabulary = Vocabulary(text)
    reference = tiktoken.Encoding(
        "kimi", pat_str=KIMI, mergeable_ranks=vocabulary.ranks, special_tokens={}
    )
    assert vocabulary.spillways_ids("kimi-k2", text, tmp_path) == reference.encode(text)

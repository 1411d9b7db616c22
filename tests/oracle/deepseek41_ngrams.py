"""Which rows of DeepSeek V4.1's Engram tables a text reads.

The converter derives the same constants by its own code, and stores them in the GGUF file.
"""

import itertools
import re
import unicodedata
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase


def spelling(tokenizer: PreTrainedTokenizerBase, token: int) -> str:
    """Without case, accents or surrounding space."""
    text = tokenizer.backend_tokenizer.decode([token], skip_special_tokens=False)
    if "\N{REPLACEMENT CHARACTER}" in text:  # a part of a character
        return tokenizer.convert_ids_to_tokens(token)
    letters = [c for c in unicodedata.normalize("NFKD", text) if unicodedata.category(c)[0] != "M"]
    plain = re.sub("[ \t\r\n]+", " ", "".join(letters).lower())
    return plain if plain == " " else plain.strip() or text


def token_map(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """Tokens of one spelling share a number."""
    spellings = [spelling(tokenizer, token) for token in range(len(tokenizer))]
    distinct = list(dict.fromkeys(spellings))
    return [distinct.index(each) for each in spellings]


class NgramHash(nn.Module):
    """Of one layer. Each head of each length of n-gram has a prime number of rows to itself."""

    def __init__(self, config: SimpleNamespace, layer: int, numbers: list[int]) -> None:
        super().__init__()
        longest, self.heads = config.engram_max_ngram_size, config.engram_n_heads
        self.numbers = torch.tensor(numbers)
        self.padding = numbers[config.engram_pad_token_id]
        bound = (2**63 - 1) // (max(numbers) + 1) // 2  # so that no product overflows
        halves = np.random.default_rng(10007 * layer).integers(bound, size=longest)
        self.multipliers = (2 * halves + 1).tolist()
        sizes = itertools.count(config.engram_vocab_size)
        primes = (size for size in sizes if all(size % factor for factor in range(2, size)))
        count = (longest - 1) * self.heads
        taken = count * config.engram_layer_ids.index(layer)
        self.buckets = list(itertools.islice(primes, taken, taken + count))

    def forward(self, text: Tensor) -> Tensor:
        """batch x tokens x rows"""
        terms = [
            multiplier * nn.functional.pad(self.numbers[text], (age, 0), value=self.padding)
            for age, multiplier in enumerate(self.multipliers)
        ]
        hashes = itertools.accumulate((term[:, : text.shape[1]] for term in terms), Tensor.__xor__)
        by_head = torch.stack(list(hashes)[1:], -1).repeat_interleave(self.heads, -1)
        buckets = torch.tensor(self.buckets)
        return buckets.cumsum(0) - buckets + by_head % buckets

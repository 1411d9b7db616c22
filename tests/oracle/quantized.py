"""Weights that lose nothing in the formats that DeepSeek V4's converter insists on."""

import torch

BLOCK = 32
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def mxfp4_parts(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each weight's index into E2M1, and each block's exponent."""
    blocks = weights.float().unflatten(-1, (-1, BLOCK))
    exponents = blocks.abs().amax(-1, keepdim=True).log2().floor() - 2
    return ((blocks / exponents.exp2())[..., None] - E2M1).abs().argmin(-1), exponents


def nearest_mxfp4(weights: torch.Tensor) -> torch.Tensor:
    codes, exponents = mxfp4_parts(weights)
    return (E2M1[codes] * exponents.exp2()).flatten(-2)


def packed_mxfp4(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The bytes and the scales of a checkpoint."""
    assert torch.equal(nearest_mxfp4(weights), weights.float())
    codes, exponents = mxfp4_parts(weights)
    low, high = codes.flatten(-2).unflatten(-1, (-1, 2)).unbind(-1)
    return (low | high << 4).byte(), (exponents[..., 0] + 127).byte()


def exact_in_q8_0(weights: torch.Tensor) -> torch.Tensor:
    """Each block starts with 127 steps of a power of two, which becomes its scale."""
    step = weights.abs().max().log2().ceil().exp2() / 128
    steps = (weights / step).round().clamp(-127, 127)
    steps[:, ::BLOCK] = torch.where(steps[:, ::BLOCK] < 0, -127, 127)
    return steps * step

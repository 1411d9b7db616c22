"""Writes a real, tiny Llama whose weights make it recite a given answer.

Each piece of an answer is a token whose embedding is a unit vector, which the output matrix maps
to the next piece. Attention is uniform and carries one fact: whether the cue is in the context.
"""

import re

import gguf
import numpy as np

WIDTH = 64
ORDINARY, CUE, CUE_SEEN, FIRST_PIECE = range(4)  # dimensions of the residual
END_TOKEN = 2


class Control(str):
    """A piece that is a control token."""

    __slots__ = ()


def with_controls(text, marker=r"<\|\w+\|>"):
    """The pieces of a text in which each match of `marker` is a control token."""
    parts = re.split(f"({marker})", text)
    return [Control(part) if index % 2 else part for index, part in enumerate(parts) if part]


def write_scripted_model(path, template, answer, cue="\N{SNOWMAN}", cued_answer=("Cued.",)):
    """The answers are lists of pieces, each one token. A piece of bytes must be a single byte."""
    pieces = [*answer, *cued_answer]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", cue]
    kinds = [2, 3, 3, *[6] * 256, 1, 4]
    ids = []
    for piece in pieces:
        ids.append(3 + piece[0] if isinstance(piece, bytes) else len(tokens))
        if isinstance(piece, str):
            tokens.append(piece.replace(" ", "▁"))
            kinds.append(3 if isinstance(piece, Control) else 1)
    # A prompt gets the last token of each spelling, which must not lead into a script.
    controls = sorted({piece for piece in pieces if isinstance(piece, Control)})
    tokens += map(str, controls)
    kinds += [3] * len(controls)

    embedding = np.zeros((len(tokens), WIDTH), np.float32)
    embedding[:, ORDINARY] = 1
    embedding[tokens.index(cue), CUE] = 1
    embedding[ids] = np.eye(WIDTH)[FIRST_PIECE : FIRST_PIECE + len(ids)]

    output = np.zeros_like(embedding)
    for script in (ids[: len(answer)], ids[len(answer) :]):
        output[script[0], ORDINARY] = 8
        for token, following in zip(script, [*script[1:], END_TOKEN], strict=True):
            output[following, FIRST_PIECE + ids.index(token)] = 8
    # The cue lifts the whole of the second answer alike, which decides only where it starts.
    output[[*ids[len(answer) :], END_TOKEN], CUE_SEEN] = 8

    square = np.zeros((WIDTH, WIDTH), np.float32)
    value, attended = square.copy(), square.copy()
    value[0, CUE] = 1
    attended[CUE_SEEN, 0] = 8
    ones = np.ones(WIDTH, np.float32)
    layer = dict.fromkeys(["attn_q", "attn_k", "ffn_gate", "ffn_up", "ffn_down"], square)
    layer |= {"attn_v": value, "attn_output": attended, "attn_norm": ones, "ffn_norm": ones}
    tensors = {"token_embd": embedding, "output_norm": ones, "output": output}
    tensors |= {f"blk.0.{name}": tensor for name, tensor in layer.items()}
    _write_gguf(path, tokens, kinds, template, tensors)
    return path


def write_failing_model(path, cue):
    """Answers "Fine.", but gives logits that are NaN once the cue is in the context."""
    write_scripted_model(path, "unused", ["Fine."], cue)
    (embedding,) = (t for t in gguf.GGUFReader(path, "r+").tensors if t.name == "token_embd.weight")
    embedding.data[embedding.data[:, CUE] == 1] = np.nan
    return path


def _write_gguf(path, tokens, kinds, template, tensors):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("scripted")
    writer.add_block_count(1)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_add_space_prefix(False)
    writer.add_chat_template(template)
    for name, tensor in tensors.items():
        writer.add_tensor(f"{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

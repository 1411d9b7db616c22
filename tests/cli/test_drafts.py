import json

import gguf
import numpy as np
import pytest
from programs import STORY_PROMPT, command, greedy_story, run, story_model
from scripted_model import write_scripted_model

TREE = ["--set", "policies.draft.nodes=32", "-t", "0", "--json"]


def write_padded(source, path, extra):
    """The same model with `extra` unused tokens, as makers add to round a vocabulary up."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, "llama")
    padding = {
        "tokenizer.ggml.tokens": [f"[PAD{i}]" for i in range(extra)],
        "tokenizer.ggml.scores": [0.0] * extra,
        "tokenizer.ggml.token_type": [int(gguf.TokenType.UNUSED)] * extra,
    }
    for name, field in reader.fields.items():
        if name in padding:
            writer.add_array(name, field.contents() + padding[name])
        elif name.startswith(("llama.", "tokenizer.")):
            writer.add_key_value(name, field.contents(), field.types[0])
    for tensor in reader.tensors:
        widened = tensor.name in ("token_embd.weight", "output.weight")
        writer.add_tensor(
            tensor.name, np.pad(tensor.data, ((0, extra), (0, 0))) if widened else tensor.data
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("padded_one", ["model", "draft"])
def test_a_draft_that_differs_only_in_padding_is_accepted(tmp_path, padded_one):
    models = {"model": story_model(), "draft": story_model(), padded_one: tmp_path / "padded.gguf"}
    write_padded(story_model(), models[padded_one], 8)
    flags = ["--draft-model", models["draft"], *TREE, "-n", 60, "-p", STORY_PROMPT]
    answer = json.loads(run(command("run", models["model"], *flags)).stdout)
    assert len(answer["tokens"]) == 60
    assert greedy_story().startswith(answer["text"])
    assert answer["stats"]["passes"] < 15


def test_a_draft_that_runs_past_the_end_of_the_turn_adds_nothing(tmp_path):
    write_scripted_model(tmp_path / "model.gguf", "", [b"a", b"b", b"c"])
    ending = json.loads(run(command("run", tmp_path / "model.gguf", *TREE, "-p", "x")).stdout)
    assert (ending["text"], ending["stats"]["passes"]) == ("abc", 4)

    # The lookup draft finds the answer in the prompt, with its end and what came after that.
    prompt = "xabc</s>xabc</s>x"
    flags = ["--set", "policies.draft.plugin=draft-lookup", "--raw", "--special", "-p", prompt]
    drafted = json.loads(run(command("run", tmp_path / "model.gguf", *TREE, *flags)).stdout)
    assert (drafted["tokens"], drafted["finish_reason"]) == (ending["tokens"], "stop")
    assert drafted["stats"]["passes"] == 1

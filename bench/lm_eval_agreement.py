"""Scores a small multiple-choice task with lm-eval, through the server and through transformers.

Usage: lm_eval_agreement.py --lm-eval PROGRAM FOLDER -- build/bin/spillway serve [FLAG...]

FOLDER is a model in Hugging Face's layout, and PROGRAM is lm-eval with its `api` and `hf` extras.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from loopback_server import running_server

# The first choice is the right one.
QUESTIONS = [
    ("What colour is a ripe banana?", ["yellow", "blue", "black and white"]),
    ("How many legs does a spider have?", ["eight", "six", "two"]),
    ("What do bees make?", ["honey", "milk", "paper money"]),
    ("Which is the largest planet?", ["Jupiter", "Mars", "the Moon"]),
    ("What is 7 times 8?", ["56", "54", "78"]),
    ("Which city lies on the Rhine?", ["Köln", "São Paulo", "Kraków"]),
    ("What does water become below zero?", ["It turns to ice.", "It boils.", "It burns."]),
    ("Which of these is a mammal?", ["a whale", "a shark", "a trout"]),
    ("What is the opposite of early?", ["late", "soon", "first"]),
    ("Which tool drives a nail?", ["a hammer", "a saw", "a paintbrush"]),
    ("Which month follows April?", ["May", "March", "June"]),
    ("What does len([1, 2, 3]) return in Python?", ["3", "2", "[1, 2, 3]"]),
]


def write_task(folder: Path) -> None:
    data = folder / "questions.jsonl"
    data.write_text("".join(json.dumps({"q": q, "choices": c}) + "\n" for q, c in QUESTIONS))
    task = {
        "task": "made_up",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(folder / "cache")},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{q}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }
    (folder / "made_up.yaml").write_text(json.dumps(task))


def evaluate(lm_eval: str, folder: Path, back_end: str, arguments: str) -> list[float]:
    """Prints the accuracy, and returns the log-likelihood of each choice."""
    output = folder / back_end
    words = [lm_eval, "--model", back_end, "--model_args", arguments, "--device", "cpu"]
    words += ["--tasks", "made_up", "--include_path", str(folder)]
    words += ["--log_samples", "--output_path", str(output)]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "no_proxy": "*"}
    subprocess.run(words, env=offline, stdout=subprocess.DEVNULL, check=True)
    (path,) = output.rglob("samples_*.jsonl")
    samples = sorted(map(json.loads, path.read_text().splitlines()), key=lambda s: s["doc_id"])
    print(f"{back_end}: {sum(sample['acc'] for sample in samples):.0f} of {len(samples)} right")
    return [float(choice[0]) for sample in samples for choice in sample["filtered_resps"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lm-eval", default="lm-eval")
    parser.add_argument("model")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_task(folder)
        with running_server([*options.command, "-m", options.model]) as (_, port):
            url = f"http://127.0.0.1:{port}/v1/completions"
            arguments = f"model={options.model},base_url={url}"
            ours = evaluate(options.lm_eval, folder, "local-completions", arguments)
        theirs = evaluate(
            options.lm_eval, folder, "hf", f"pretrained={options.model},dtype=float32"
        )
    differences = [abs(one - other) for one, other in zip(ours, theirs, strict=True)]
    print(f"largest difference in {len(differences)} log-likelihoods: {max(differences):.4f}")


if __name__ == "__main__":
    main()

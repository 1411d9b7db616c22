"""Models in a store that is laid out as Ollama's source lays it out."""

import hashlib
import json

import pytest
from programs import SPILLWAY, STORY_PROMPT, command, greedy_story, run, story_model

LIBRARY = "registry.ollama.ai/library"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / ".ollama/models"))
    (tmp_path / ".ollama/models/blobs").mkdir(parents=True)
    return tmp_path / ".ollama/models"


def layer(store, kind, content):
    digest = hashlib.sha256(content).hexdigest()
    (store / f"blobs/sha256-{digest}").write_bytes(content)
    media_type = f"application/vnd.ollama.image.{kind}"
    return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(content)}


def add(store, path, layers):
    manifest = store / "manifests" / path
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"schemaVersion": 2, "layers": layers}))


def story_from(name):
    return run(command("run", name, "-t", 0, "-n", 8, "-p", STORY_PROMPT))


@pytest.mark.parametrize(
    ("path", "name"),
    [
        (f"{LIBRARY}/stories/latest", "stories"),
        (f"{LIBRARY}/stories/260k-q8_0", "Library/Stories:260K-Q8_0"),
        ("registry.ollama.ai/ann/stories/v1.5", "ann/stories:v1.5"),
        ("hf.co/acme/Stories-GGUF/Q8_0", "hf.co/acme/Stories-GGUF:Q8_0"),
        ("models.test:5000/team/stories/latest", "models.test:5000/team/stories"),
    ],
)
def test_a_model_runs_in_place_and_the_store_stays_as_it_was(store, path, name):
    add(store, f"{LIBRARY}/stories/other", [layer(store, "model", b"another")])
    add(
        store,
        path,
        [layer(store, "license", b"MIT"), layer(store, "model", story_model().read_bytes())],
    )
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    result = story_from(f"ollama:{name}")
    assert len(result.stdout) > 10 and greedy_story().startswith(result.stdout.rstrip("\n"))
    assert "Modelfile" not in result.stderr
    assert {path: path.stat().st_mtime_ns for path in store.rglob("*")} == before


def test_the_users_store_needs_no_variable_and_unused_settings_are_told(
    store, monkeypatch, tmp_path
):
    monkeypatch.delenv("OLLAMA_MODELS")
    layers = [layer(store, "model", story_model().read_bytes()), layer(store, "system", b"Rhyme.")]
    add(store, f"{LIBRARY}/stories/latest", layers)
    (tmp_path / "pipeline.yaml").write_text("model: ollama:stories")
    result = run([SPILLWAY, "tokenize", "--config", tmp_path / "pipeline.yaml", "-p", "A"])
    assert result.returncode == 0
    assert "Modelfile" in result.stderr


def test_what_cannot_run_is_listed_and_refused_with_the_reason(store):
    model = layer(store, "model", b"GGUF")
    cases = {
        "adapter": ([model, layer(store, "adapter", b"lora")], "LoRA"),
        "tensors": ([layer(store, "tensor", b"t")], "single tensors"),
        "cloud": (None, "no weights"),
        "twice": ([model, model], "several files"),
        "missing": ([model | {"digest": "sha256:" + "0" * 64}], "missing"),
        "short": ([model | {"size": 5}], "not of the size"),
        "astray": ([model | {"digest": "sha256:" + "../" * 21 + "a"}], "64 hexadecimal"),
        "damaged": ("layers", "layers"),
    }
    add(store, f"{LIBRARY}/fine/latest", [model])
    for name, (layers, _) in cases.items():
        add(store, f"{LIBRARY}/{name}/latest", layers)
    listing = json.loads(run([SPILLWAY, "models", "list", "--json"]).stdout)
    rows = {row["name"]: row for row in listing["models"]}
    assert (rows["ollama:fine:latest"]["state"], rows["ollama:fine:latest"]["bytes"]) == (
        "ready",
        4,
    )
    for name, (_, reason) in cases.items():
        assert rows[f"ollama:{name}:latest"]["state"] == "unusable"
        result = story_from(f"ollama:{name}")
        assert result.returncode == 2
        assert reason in result.stderr


def test_a_name_that_is_not_there_gets_the_nearest(store):
    assert "set OLLAMA_MODELS" in story_from("ollama:qwen3").stderr
    add(store, f"{LIBRARY}/qwen3/30b", [layer(store, "model", b"GGUF")])
    for name in ("qwen3", "", "../../blobs"):
        assert "The nearest is ollama:qwen3:30b" in story_from(f"ollama:{name}").stderr

"""`models list` and `rm`, on caches that huggingface_hub has the last word on."""

import hashlib
import json
import os

import pexpect
import pytest
from huggingface_hub import scan_cache_dir
from huggingface_hub.utils import WeakFileLock
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store
from programs import SPILLWAY, run

OLD, NEW, TAGGED = "a" * 40, "b" * 40, "c" * 40
Q4, Q8 = b"4" * 4000, b"8" * 8000


class Cache:
    def __init__(self, folder):
        self.root = folder / "hub"
        self.root.mkdir()
        self.variables = os.environ | {
            "HF_HUB_CACHE": str(self.root),
            "HF_HUB_OFFLINE": "1",
            "OLLAMA_MODELS": str(folder / "none"),
        }

    def folder(self, repository="acme/tiny"):
        return self.root / f"models--{repository.replace('/', '--')}"

    def blob(self, content, repository="acme/tiny"):
        return self.folder(repository) / "blobs" / hashlib.sha256(content).hexdigest()

    def add(self, files, commit=NEW, reference="main", repository="acme/tiny"):
        folder = self.folder(repository)
        for name, content in files.items():
            blob, link = self.blob(content, repository), folder / "snapshots" / commit / name
            for path in (blob, link):
                path.parent.mkdir(parents=True, exist_ok=True)
            blob.write_bytes(content)
            link.symlink_to(os.path.relpath(blob, link.parent))
        if reference:
            (folder / "refs").mkdir(exist_ok=True)
            (folder / "refs" / reference).write_text(commit)

    def models(self, *words):
        return run([SPILLWAY, "models", *words], env=self.variables, input="y\n")

    def json(self, *words):
        result = self.models(*words, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def rows(self):
        return {(row["name"], row["bytes"], row["state"]) for row in self.json("list")["models"]}

    def stored_bytes(self):
        files = (path for path in self.root.rglob("*") if path.is_file() and not path.is_symlink())
        return sum(path.stat().st_size for path in files if len(path.name.split(".")[0]) == 64)

    def remove(self, *words):
        """The bytes freed. What stays must be sound."""
        freed = self.json("rm", "--yes", *words)["freed_bytes"]
        assert scan_cache_dir(self.root).warnings == []
        return freed

    def files(self):
        revisions = (each for repo in scan_cache_dir(self.root).repos for each in repo.revisions)
        return {(each.commit_hash, file.file_name) for each in revisions for file in each.files}


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path)


def test_the_list_names_every_model_and_adds_up_as_huggingface_hub_does(cache):
    shards = {f"UD/Big-UD-Q2_K_XL-0000{n}-of-00002.gguf": bytes([n]) * 500 for n in (1, 2)}
    half = {"Big-Q8_0-00001-of-00002.gguf": b"h" * 70}
    extras = {"mmproj-F16.gguf": b"p" * 9, "README.md": b"read"}
    cache.add(shards | half | extras, repository="acme/Big-GGUF")
    folder = {"config.json": b"{ }", "tokenizer.json": b"{}", "model.safetensors": b"s" * 100}
    cache.add(folder, repository="acme/plain")
    cache.add({"tiny-Q4_K_M.gguf": b"older", "tiny-Q8_0.gguf": Q8}, OLD, None)
    cache.add({"tiny-Q4_K_M.gguf": Q4, "tiny-Q8_0.gguf": Q8})
    cache.add({"tiny-Q4_K_M.gguf": Q4}, TAGGED, "v1")
    assert cache.rows() == {
        ("hf:acme/Big-GGUF:UD-Q2_K_XL", 1000, "ready"),
        ("hf:acme/Big-GGUF:Q8_0", 70, "incomplete"),
        ("hf:acme/Big-GGUF:mmproj-F16", 9, "ready"),
        ("hf:acme/Big-GGUF", 4, "other"),
        ("hf:acme/plain", 105, "ready"),
        ("hf:acme/tiny:Q4_K_M", 4000, "ready"),
        ("hf:acme/tiny:Q8_0", 8000, "ready"),
        ("hf:acme/tiny@v1:Q4_K_M", 4000, "ready"),
        (f"hf:acme/tiny@{OLD}:Q4_K_M", 5, "ready"),
    }
    listing = cache.json("list")
    assert listing["cache_bytes"] == scan_cache_dir(cache.root).size_on_disk
    for row in listing["models"]:
        if row["state"] == "ready":
            assert cache.json("pull", row["name"])["path"] == row["path"]
    assert "hf:acme/tiny:Q8_0" in cache.models().stdout


def test_an_absent_cache_is_an_empty_one(cache):
    cache.root.rmdir()
    assert cache.rows() == set()
    assert not cache.root.exists()


def test_only_the_named_model_goes_and_a_blob_goes_with_its_last_user(cache):
    files = {"tiny-Q4_K_M.gguf": Q4, "Q8/tiny-Q8_0.gguf": Q8, "README.md": b"read"}
    cache.add(files | {"copy-Q5_0.gguf": Q8})
    cache.add({"tiny-Q4_K_M.gguf": Q4}, OLD, None)
    cache.add({"tiny-Q4_K_M.gguf": Q4}, TAGGED, "v1")
    assert cache.remove("hf:acme/tiny:q4_k_m") == 0
    assert cache.remove("hf:acme/tiny:Q8_0") == 0
    assert cache.files() == {
        (NEW, "README.md"),
        (NEW, "copy-Q5_0.gguf"),
        (TAGGED, "tiny-Q4_K_M.gguf"),
    }
    assert cache.remove("hf:acme/tiny@v1:Q4_K_M") == 4000
    assert "other files" in cache.models("rm", "-y", "hf:acme/tiny").stderr
    assert cache.remove("hf:acme/tiny:Q5_0") == 8000
    assert cache.files() == {(NEW, "README.md")}
    assert cache.stored_bytes() == 4
    assert cache.remove("hf:acme/tiny", "--all") == 4
    assert not cache.folder().exists()


def test_a_folder_goes_without_the_gguf_file_beside_it(cache):
    index = json.dumps({"weight_map": {"a": "model-1.safetensors"}}).encode()
    folder = {"config.json": b"{ }", "tokenizer.json": b"{}", "model.safetensors.index.json": index}
    cache.add(folder | {"model-1.safetensors": b"s" * 100, "tiny-Q8_0.gguf": Q8})
    assert cache.remove("hf:acme/tiny") == 105 + len(index)
    assert cache.files() == {(NEW, "tiny-Q8_0.gguf")}


def test_a_blob_stays_for_a_link_from_another_repository(cache):
    cache.add({"tiny-Q8_0.gguf": Q8})
    link = cache.root / "datasets--acme--data/snapshots" / NEW / "weights"
    link.parent.mkdir(parents=True)
    link.symlink_to(cache.blob(Q8))
    assert cache.remove("hf:acme/tiny", "--all") == 0
    assert link.read_bytes() == Q8


def test_what_lies_outside_the_cache_stays(cache, tmp_path):
    cache.add({"tiny-Q8_0.gguf": Q8})
    outside = tmp_path / "mine"
    outside.mkdir()
    for name in ("moved", "tiny-Q4_0.gguf"):
        (outside / name).write_bytes(Q8)
    cache.blob(Q8).unlink()
    cache.blob(Q8).symlink_to(outside / "moved")
    (cache.folder() / "snapshots" / NEW / "tiny-Q4_0.gguf").symlink_to(outside / "tiny-Q4_0.gguf")
    (cache.folder() / "snapshots" / NEW / "folder").symlink_to(outside)
    (cache.folder() / "snapshots" / OLD).symlink_to(outside)
    assert cache.remove("hf:acme/tiny", "--all") == 0
    assert [path.read_bytes() for path in outside.iterdir()] == [Q8, Q8]


def test_a_blob_that_repositories_share_goes_with_the_last_of_them(cache):
    shared = cache.root / "blobs/ee" / ("e" * 64)
    for repository in ("acme/tiny", "other/tiny"):
        cache.add({"tiny-Q8_0.gguf": Q8}, repository=repository)
        blob = str(cache.blob(Q8, repository))
        assert publish_blob_to_shared_store(
            blob_path=blob, xet_hash=shared.name, cache_dir=cache.root, expected_size=len(Q8)
        )
    assert cache.json("list")["cache_bytes"] == 8000
    assert cache.remove("hf:acme/tiny:Q8_0") == 0
    assert cache.rows() == {("hf:other/tiny:Q8_0", 8000, "ready")}
    assert cache.remove("hf:other/tiny:Q8_0") == 8000
    assert [path.suffix for path in shared.parent.iterdir()] == [".lock"]


def test_without_links_the_snapshot_holds_the_file(cache):
    cache.add({"tiny-Q8_0.gguf": Q8})
    cache.blob(Q8).replace(cache.folder() / "snapshots" / NEW / "tiny-Q8_0.gguf")
    assert cache.remove("hf:acme/tiny") == 8000
    assert not cache.folder().exists()


def test_unfinished_downloads_go_only_when_named_and_not_while_they_run(cache):
    cache.add({"tiny-Q8_0.gguf": Q8, "tiny-Q4_0.gguf": Q4})
    cache.blob(b"first shard").write_bytes(b"first shard")
    begun = cache.blob(b"second shard")
    begun.with_suffix(".incomplete").write_bytes(b"sec")
    assert ("hf:acme/tiny", 14, "unfinished") in cache.rows()
    locks = cache.root / ".locks" / cache.folder().name
    locks.mkdir(parents=True)
    with WeakFileLock(locks / f"{begun.name}.lock"):
        for flag in ("--unfinished", "--all"):
            assert "a download is using" in cache.models("rm", "-y", "acme/tiny", flag).stderr
        assert cache.remove("hf:acme/tiny:Q4_0") == 4000
    assert "could mean the model" in cache.models("rm", "-y", "hf:acme/tiny").stderr
    assert cache.stored_bytes() == 8014
    assert cache.remove("hf:acme/tiny", "--unfinished") == 14
    assert cache.rows() == {("hf:acme/tiny:Q8_0", 8000, "ready")}
    assert cache.remove("hf:acme/tiny") == 8000


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["hf:acme/tiny:Q8_0"], "give --yes"),
        (["-y", "hf:acme/tiny"], "could mean several"),
        (["-y", "hf:acme/tiny:Q4_K"], "hf:acme/tiny:Q4_K_M"),
        (["-y", "hf:acme/tiny@v2:Q8_0"], "not in the cache"),
        (["-y", "hf:acme/tin"], "not in the cache"),
        (["-y", "--all", "hf:acme/tin"], "nothing to remove"),
        (["-y", "--all", "hf:acme/tiny:Q8_0"], "no quant"),
        (["-y", "--all", "hf:../hub"], "no model's name"),
        (["-y", "ollama:tiny"], "ollama rm tiny"),
        (["-y"], "name a model"),
    ],
)
def test_a_removal_that_is_in_doubt_is_refused(cache, words, message):
    cache.add({"tiny-Q4_K_M.gguf": Q4, "tiny-Q8_0.gguf": Q8})
    result = cache.models("rm", *words)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(cache.files()) == 2


@pytest.mark.parametrize(("answer", "left"), [("y", 0), ("", 8000), ("no", 8000), (None, 8000)])
def test_on_a_terminal_it_asks_first(cache, answer, left):
    cache.add({"tiny-Q8_0.gguf": Q8})
    with pexpect.spawn(SPILLWAY, ["models", "rm", "acme/tiny"], env=cache.variables) as terminal:
        terminal.expect(r"Remove hf:acme/tiny:Q8_0, which frees 8.0 .B\? \[y/N\] ")
        terminal.sendeof() if answer is None else terminal.sendline(answer)
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == (1 if left else 0)
    assert cache.stored_bytes() == left

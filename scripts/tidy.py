"""Usage: tidy.py BUILD [FOLDER...]

Runs clang-tidy over a build's C and C++. Most of its time goes into library headers, so the files
of a folder that share their flags are checked as one. A group that passed is not checked again
until its preprocessed text or the checks change.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent


class Group(NamedTuple):
    folder: Path
    suffix: str
    compiler: str
    flags: tuple[str, ...]


def find_groups(build: Path, folders: list[Path]) -> dict[Group, set[Path]]:
    groups: dict[Group, set[Path]] = defaultdict(set)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if source.suffix in (".c", ".cpp") and any(map(source.is_relative_to, folders)):
            compiler, *words = shlex.split(entry["command"])
            flags = tuple(words[: words.index("-o")])
            groups[Group(source.parent, source.suffix, compiler, flags)].add(source)
    return groups


def check(group: Group, sources: set[Path], cache: Path) -> bool:
    text = "".join(f'#include "{source}"\n' for source in sorted(sources))
    name = hashlib.sha256((text + str(group.flags)).encode()).hexdigest()[:16]
    unit = cache / (name + group.suffix)
    unit.write_text(text)

    checks = ROOT / ".clang-tidy"
    # Comments are kept, since NOLINT lives in them.
    preprocess = [group.compiler, *group.flags, "-E", "-C", str(unit)]
    expanded = subprocess.run(preprocess, capture_output=True, check=False).stdout
    passed = cache / hashlib.sha256(expanded + checks.read_bytes()).hexdigest()
    if passed.exists():
        return True

    command = ["clang-tidy", "--quiet", f"--config-file={checks}", str(unit), "--", *group.flags]
    result = subprocess.run([*command, "-w"], capture_output=True, text=True, check=False)
    if result.returncode == 0:
        passed.touch()
    else:
        print(f"clang-tidy on {group.folder}:\n{result.stdout}{result.stderr}", flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    groups = find_groups(build, [Path(name).resolve() for name in sys.argv[2:]] or [ROOT])
    if not groups:
        print(f"{build} compiles none of these folders: configure it again")
        return 1
    cache = build / "tidy"
    cache.mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda group: check(group, groups[group], cache), groups))
    print(f"clang-tidy: {sum(results)} of {len(results)} groups are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Plugins that were built for revision 1 keep working. revision1/ holds its headers: never edit them."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from plugin_helpers import STORY_FLAGS, THREE_TIERS, check_plugin, succeeded, tell_story
from programs import ROOT, SPILLWAY, TEST_PLUGINS, run, story_model

FROZEN = Path(__file__).with_name("revision1")
CURRENT = ROOT / "sdk/include"
PLUGINS = TEST_PLUGINS / "revision1"


def print_statements(headers):
    source = re.sub(r"/\*.*?\*/", "", "".join(map(Path.read_text, headers)), flags=re.DOTALL)
    for struct, body in re.findall(r"struct (\w+) \{(.*?)\}", source, re.DOTALL):
        fields = [" ".join(part.split()) for part in body.split(";")[:-1]]
        if fields[0] != "uint32_t size":
            yield f'printf("{struct}: %zu bytes\\n", sizeof({struct}));'
        for field in fields:
            name = re.search(r"(?<=\(\*)\w+|\w+(?=(\[\d+\])?$)", field)[0]
            yield f'printf("{struct} +%zu: {field}\\n", offsetof({struct}, {name}));'
    for body in re.findall(r"enum \{(.*?)\}", source, re.DOTALL):
        for name in re.findall(r"SPW_\w+", body):
            yield f'printf("{name} = %d\\n", {name});'
    for name, value in re.findall(r'#define (SPW_\w+) ("[^"]*"|\w+)\n', source):
        yield f'puts("{name} = {value.strip(chr(34))}");'


def describe_interface(include, folder):
    headers = sorted(include.glob("spillway/*.h"))
    includes = "".join(f"#include <spillway/{header.name}>\n" for header in headers)
    body = "\n".join(print_statements(headers))
    program = f"#include <stdio.h>\n{includes}int main(void) {{\n{body}\n}}\n"
    compiler = ["cc", "-std=c11", "-pedantic-errors", f"-I{include}", "-xc", "-"]
    subprocess.run([*compiler, "-o", folder / "describe"], input=program, text=True, check=True)
    return set(subprocess.check_output(folder / "describe", text=True).splitlines())


def test_no_field_or_constant_has_moved(tmp_path):
    frozen = describe_interface(FROZEN, tmp_path)
    assert "spw_operand: 40 bytes" in frozen
    assert sorted(frozen - describe_interface(CURRENT, tmp_path)) == []


def test_each_header_compiles_alone_as_c():
    for header in CURRENT.glob("spillway/*.h"):
        flags = ["-std=c99", "-pedantic-errors", "-fsyntax-only", f"-I{CURRENT}", "-xc"]
        subprocess.run(["cc", *flags, header], check=True)


@pytest.mark.parametrize("name", ["unruly", "storage_pread"])
def test_they_pass_their_suites(name):
    assert ", 0 failed" in succeeded(check_plugin(PLUGINS / f"{name}.so")).stdout


def test_they_fill_every_slot_and_keep_the_answer():
    slots = {
        "kernels.device": "kernels_census",
        "tiers.storage": "storage_pread",
        "tiers.host": "unruly",
        "policies.prefetch": "unruly",
        "policies.draft": "unruly",
    }
    flags = [f"--set={slot}.plugin={PLUGINS / name}.so" for slot, name in slots.items()]
    flags.append("--ram=1GiB")  # unruly has no more to give
    done = succeeded(
        run([SPILLWAY, "run", "-m", story_model(), *STORY_FLAGS, *THREE_TIERS, *flags])
    )
    assert json.loads(done.stdout)["logits_hash"] == tell_story()[0]["logits_hash"]
    assert all(
        name in done.stderr for name in ("kernels-census:", "storage-pread read", "unruly advised")
    )
    assert "skipping" in tell_story(f"--set=policies.skip.plugin={PLUGINS}/unruly.so")[1]

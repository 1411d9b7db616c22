"""The C interface is what plugins were compiled against. revision1.txt holds it.

After adding a field at a struct's end, or a constant, `python test_layouts.py` prints the new list.
"""

import re
import subprocess
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "sdk/include"
HEADERS = sorted((INCLUDE / "spillway").glob("*.h"))


def print_statements():
    source = re.sub(r"/\*.*?\*/", "", "".join(map(Path.read_text, HEADERS)), flags=re.DOTALL)
    for struct, body in re.findall(r"struct (\w+) \{(.*?)\}", source, re.DOTALL):
        yield f'printf("{struct}: %zu bytes\\n", sizeof({struct}));'
        for field in (" ".join(part.split()) for part in body.split(";")[:-1]):
            name = re.search(r"(?<=\(\*)\w+|\w+(?=(\[\d+\])?$)", field)[0]
            yield f'printf("{struct} +%zu: {field}\\n", offsetof({struct}, {name}));'
    for body in re.findall(r"enum \{(.*?)\}", source, re.DOTALL):
        for name in re.findall(r"SPW_\w+", body):
            yield f'printf("{name} = %d\\n", {name});'
    for name, value in re.findall(r'#define (SPW_\w+) ("[^"]*"|\d+)', source):
        yield f'puts("{name} = {value.strip(chr(34))}");'


def describe_interface(folder):
    includes = "".join(f"#include <spillway/{header.name}>\n" for header in HEADERS)
    body = "\n".join(print_statements())
    program = f"#include <stdio.h>\n{includes}int main(void) {{\n{body}\n}}\n"
    compiler = ["cc", "-std=c11", "-pedantic-errors", f"-I{INCLUDE}", "-xc", "-"]
    subprocess.run([*compiler, "-o", folder / "describe"], input=program, text=True, check=True)
    return subprocess.check_output(folder / "describe", text=True).splitlines()


def test_layouts_and_constants_are_those_of_the_revision(tmp_path):
    pinned = set(Path(__file__).with_name("revision1.txt").read_text().splitlines())
    found = set(describe_interface(tmp_path))
    assert sorted(pinned - found) == []
    # A new constant moves nothing, but no struct or field may go unpinned.
    assert [line for line in sorted(found - pinned) if " = " not in line] == []


def test_each_header_compiles_alone_as_c():
    for header in HEADERS:
        flags = ["-std=c99", "-pedantic-errors", "-fsyntax-only", f"-I{INCLUDE}", "-xc"]
        subprocess.run(["cc", *flags, header], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("\n".join(describe_interface(Path(scratch))))

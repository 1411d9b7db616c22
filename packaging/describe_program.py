"""Usage: describe_program.py PROGRAM FOLDER

Writes the man page and the shells' completions from the program's own --help.
"""

import sys
from pathlib import Path

from completions import bash_script, fish_script, zsh_script
from help_pages import read_manual
from man_page import man_page

WRITERS = {
    "man/man1/spillway.1": man_page,
    "bash-completion/completions/spillway": bash_script,
    "zsh/site-functions/_spillway": zsh_script,
    "fish/vendor_completions.d/spillway.fish": fish_script,
}


def main(program: str, folder: str) -> None:
    manual = read_manual(program)
    for name, write in WRITERS.items():
        file = Path(folder, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(write(manual), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])

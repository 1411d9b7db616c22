"""Writes the completion scripts of bash, zsh and fish."""

import re
from collections.abc import Iterable
from shlex import quote

from help_pages import Flag, Manual, Page

BASH = """\
_spillway() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}} page=${{COMP_WORDS[1]}}
  local flags='' files='' folders='' texts='' choices=''
  # Bash makes three words of --flag=value.
  [[ $word == = ]] && word=''
  [[ $before == = ]] && before=${{COMP_WORDS[COMP_CWORD - 2]}}
  if ((COMP_CWORD == 1)) || [[ $page == -* ]]; then page={default}; fi
  ((COMP_CWORD > 2)) && page+=" ${{COMP_WORDS[2]}}"
  case "$page " in
{cases}
  esac
  ((COMP_CWORD == 1)) && choices={commands}
  COMPREPLY=()
  if [[ " $files " == *" $before "* ]]; then
    compopt -o default
  elif [[ " $folders " == *" $before "* ]]; then
    compopt -o dirnames
  elif [[ " $texts " == *" $before "* ]]; then
    return
  elif [[ $word == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$flags" -- "$word")
  elif [[ -n $choices ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
  else
    compopt -o default
  fi
}}
complete -F _spillway spillway
"""

ZSH = """\
#compdef spillway

if ((CURRENT == 2)) && [[ $PREFIX != -* ]]; then
  local -a choices=({commands})
  _describe command choices
  return
fi
local page={default}
if [[ $words[2] != -* ]]; then
  page=$words[2]
  shift words
  ((CURRENT--))
fi
((CURRENT > 2)) && page+=" $words[2]"
case "$page " in
{cases}
esac
"""

FISH = """\
# Whether the line starts with these words. A line that starts with a flag means {default}.
function __spillway_in
    set -l words (commandline -opc)[2..]
    string match -q -- '-*' (string join ' ' -- $words (commandline -ct))
    and set words {default}
    string match -q -- "$argv *" "$words "
end

# Whether the line has these words and no more.
function __spillway_after
    set -l words (commandline -opc)[2..]
    test "$words" = "$argv"
end

"""


def actions_first(manual: Manual) -> list[Page]:
    """A shell's `case` takes the first pattern that matches."""
    return sorted(manual.pages, key=lambda page: -len(page.words))


def last_words(pages: list[Page]) -> str:
    return " ".join(page.words[-1] for page in pages)


def names_of(flags: Iterable[Flag]) -> str:
    return " ".join(name for flag in flags for name in flag.names)


def bash_case(page: Page) -> str:
    variables = {
        "flags": names_of(page.flags),
        "files": names_of(flag for flag in page.flags if flag.takes_file),
        "folders": names_of(flag for flag in page.flags if flag.takes_folder),
        "texts": names_of(flag for flag in page.flags if flag.value),
        "choices": last_words(page.actions),
    }
    settings = "".join(f"      {key}={quote(words)}\n" for key, words in variables.items() if words)
    return f"    '{page.name} '*)\n{settings}      ;;"


def bash_script(manual: Manual) -> str:
    return BASH.format(
        default=manual.default.name,
        commands=quote(last_words(manual.commands)),
        cases="\n".join(map(bash_case, actions_first(manual))),
    )


def zsh_specs(flag: Flag) -> list[str]:
    help_text = re.sub(r"([][\\:])", r"\\\1", flag.help)
    action = "_files" if flag.takes_file else "_files -/" if flag.takes_folder else " "
    if not flag.value:
        return [f"{name}[{help_text}]" for name in flag.names]
    return [
        f"*{name}{'=' if name.startswith('--') else '+'}[{help_text}]:{flag.value}:{action}"
        for name in flag.names
    ]


def zsh_case(page: Page) -> str:
    specs = [spec for flag in page.flags for spec in zsh_specs(flag)]
    specs.append(f"1:action:({last_words(page.actions)})" if page.actions else "*:file:_files")
    arguments = " \\\n      ".join(["_arguments", *map(quote, specs)])
    return f"  '{page.name} '*)\n    {arguments}\n    ;;"


def zsh_script(manual: Manual) -> str:
    return ZSH.format(
        default=manual.default.name,
        commands=" ".join(quote(f"{page.name}:{page.summary}") for page in manual.commands),
        cases="\n".join(map(zsh_case, actions_first(manual))),
    )


def fish_line(condition: str, arguments: str, help_text: str) -> str:
    escaped = re.sub(r"(['\\])", r"\\\1", help_text)
    return f"complete -c spillway -n '{condition}' {arguments} -d '{escaped}'\n"


def fish_flag(page: Page, flag: Flag) -> str:
    words = [f"-l {name[2:]}" if name.startswith("--") else f"-s {name[1]}" for name in flag.names]
    if flag.takes_folder:
        words.append("-x -a '(__fish_complete_directories)'")
    elif flag.value:
        words.append("-r -F" if flag.takes_file else "-x")
    return fish_line(f"__spillway_in {page.name}", " ".join(words), flag.help)


def fish_script(manual: Manual) -> str:
    script = FISH.format(default=manual.default.name)
    for page in manual.pages:
        *before, word = page.words
        script += fish_line(" ".join(["__spillway_after", *before]), f"-f -a {word}", page.summary)
        script += "".join(fish_flag(page, flag) for flag in page.flags)
    return script

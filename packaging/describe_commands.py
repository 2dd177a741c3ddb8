"""Writes the man page and the shell completions from the program's own --help.

Usage: describe_commands.py PROGRAM SHARE_FOLDER
"""

import dataclasses
import gzip
import re
import shlex
import subprocess
import sys
from pathlib import Path


@dataclasses.dataclass
class Entry:
    """An operand, option or command, as one row of the help."""

    form: str
    purpose: str

    @property
    def name(self) -> str:
        return self.form.split()[0].split(",")[-1]


@dataclasses.dataclass
class Command:
    words: list[str]
    purpose: str
    usage: str
    example: str
    sections: dict[str, list[Entry]]

    def entries(self, *sections: str) -> list[Entry]:
        return [entry for section in sections for entry in self.sections.get(section, [])]

    @property
    def choices(self) -> list[Entry]:
        """What may be typed next."""
        return self.entries("Subcommands", "Options", "Common options")


def read_help(program: str, words: list[str]) -> Command:
    text = subprocess.check_output([program, *words, "--help"], text=True)
    purpose, usage = text.splitlines()[:2]
    sections = {}
    # A row with a long form has its purpose on the next line.
    for title, body in re.findall(r"^(\w[\w ]*):\n((?:  .*\n)+)", text, re.M):
        rows = re.sub(r"\n {10,}", "  ", body).splitlines()
        cells = (re.split(r" {2,}", row.strip(), maxsplit=1) + [""] for row in rows)
        sections[title] = [Entry(row[0].removesuffix(" REQUIRED"), row[1]) for row in cells]
    example = "\n".join(entry.form for entry in sections.pop("Example", []))
    return Command(words, purpose, usage.removeprefix("Usage: "), example, sections)


def read_commands(program: str, words: list[str]) -> list[Command]:
    command = read_help(program, words)
    below = (read_commands(program, [*words, each.name]) for each in command.entries("Subcommands"))
    return [command, *(each for commands in below for each in commands)]


def roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")


def roff_list(entries: list[Entry]) -> list[str]:
    return [f".TP\n\\fB{roff(entry.form)}\\fR\n{roff(entry.purpose)}"
            for entry in entries if entry.name != "--help"]


def man_page(commands: list[Command]) -> str:
    top = commands[0]
    lines = [".TH GPU-RUNNER 1", ".SH NAME", f"gpu-runner \\- {top.purpose}", ".SH SYNOPSIS",
             roff(top.usage), ".SH OPTIONS", *roff_list(top.entries("Options", "Common options")),
             ".SH COMMANDS"]
    for command in commands[1:]:
        lines += [f".SS {roff(command.usage)}", roff(command.purpose) + ".",
                  *roff_list(command.entries("Positionals", "Options"))]
        if command.example:
            lines += [".PP", ".EX", roff(command.example), ".EE"]
    lines += [".SH EXIT STATUS", "0 for success, 1 if a job or operation failed, 2 for wrong "
              "usage, settings or workflows.", ".SH FILES",
              *roff_list([Entry("/etc/gpu-runner/config.toml", "The settings"),
                          Entry("/var/lib/gpu-runner", "Everything stored"),
                          Entry("/usr/share/doc/gpu-runner", "The manual")])]
    return "\n".join(lines) + "\n"


def shell_function(commands: list[Command], typed: str, finish: str) -> str:
    """For bash and zsh: finds the command among the typed words, and sets `choices`."""
    known = "|".join(shlex.quote(" " + " ".join(each.words)) for each in commands[1:])
    cases = "".join(
        f"    {shlex.quote(''.join(' ' + word for word in each.words))}) "
        f"choices='{' '.join(entry.name for entry in each.choices)}' ;;\n" for each in commands)
    return f"""_gpu_runner() {{
  local command='' word choices
  for word in {typed}; do
    case "$command $word" in {known}) command="$command $word" ;; esac
  done
  case $command in
{cases}  esac
  {finish}
}}
"""


def bash_completion(commands: list[Command]) -> str:
    finish = ("[[ $2 == -* ]] || choices=${choices%%--*}\n"
              '  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$2")')
    function = shell_function(commands, '"${COMP_WORDS[@]:1:COMP_CWORD-1}"', finish)
    return function + "complete -o default -F _gpu_runner gpu-runner\n"


def zsh_completion(commands: list[Command]) -> str:
    finish = "compadd -- ${=choices}; [[ -z $command ]] || _files"
    function = shell_function(commands, '"${(@)words[2,CURRENT-1]}"', finish)
    return f"#compdef gpu-runner\n{function}_gpu_runner\n"


def fish_completion(commands: list[Command]) -> str:
    lines = []
    for command in commands:
        seen = "; and ".join(f"__fish_seen_subcommand_from {word}" for word in command.words)
        for entry in command.choices:
            what = f"-l {entry.name[2:]}" if entry.name[0] == "-" else f"-f -a {entry.name}"
            lines.append(f"complete -c gpu-runner -n '{seen or '__fish_use_subcommand'}' {what} "
                         f"-d {shlex.quote(entry.purpose)}\n")
    return "".join(lines)


def main() -> None:
    commands = read_commands(sys.argv[1], [])
    files = {"man/man1/gpu-runner.1.gz": gzip.compress(man_page(commands).encode(), mtime=0),
             "bash-completion/completions/gpu-runner": bash_completion(commands).encode(),
             "zsh/site-functions/_gpu-runner": zsh_completion(commands).encode(),
             "fish/vendor_completions.d/gpu-runner.fish": fish_completion(commands).encode()}
    for name, content in files.items():
        path = Path(sys.argv[2]) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


if __name__ == "__main__":
    main()

"""The command line with its flag files read in and `~` expanded, before any flag is parsed."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags

from basar_experiments.messages import terminal
from basar_experiments.messages.errors import describe

FLAG = re.compile(r"--?(?P<name>\w+)(?:=(?P<value>.*))?", re.DOTALL)
# `~` or `~user` where a path begins: at the start, after a victim's KIND: or after a comma.
HOME = re.compile(r"(^|^[\w-]+:|,)(~[^/:,]*)(?=/|$)")
NAMES = ("clips", "gif", "reject", "split", "target")  # flags whose values are not paths


def expanded(arguments: Sequence[str]) -> list[str]:
    """The arguments as the flags' parser takes them. A shell leaves the `~` in `--out=~/x`."""
    words = list(_with_flag_files(arguments, ()))
    return [_with_home(word, before) for before, word in zip(["", *words], words, strict=False)]


def _with_home(word: str, before: str) -> str:
    if flag := FLAG.fullmatch(word):
        name, value = flag["name"], flag["value"] or ""
    else:  # a positional argument, or the value in `--name value`
        name, value = before.lstrip("-") if before.startswith("-") else "", word
    return word if name in NAMES else word.removesuffix(value) + _home(value)


def _home(value: str) -> str:
    # Unlike `Path.expanduser`, this leaves a `~name` alone if there is no such user.
    return HOME.sub(lambda found: found[1] + os.path.expanduser(found[2]), value)  # noqa: PTH111


def _with_flag_files(arguments: Sequence[str], within: tuple[Path, ...]) -> Iterator[str]:
    """absl would read flag files itself, but in the locale's encoding."""
    words = iter(arguments)
    for word in words:
        flag = FLAG.fullmatch(word)
        if word == "--":
            yield from (word, *words)
        elif not flag or flag["name"] != "flagfile":
            yield word
        elif not (name := next(words, "") if flag["value"] is None else flag["value"].strip()):
            raise flags.Error("--flagfile needs a file")
        elif (path := Path(_home(name))).resolve() in within:
            terminal.warn(f"--flagfile={path} includes itself, and is read once")
        else:
            yield from _with_flag_files(_lines(path), (*within, path.resolve()))


def _lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise flags.Error(f"--flagfile={describe(error)}") from error
    if "\0" in text:
        raise flags.Error(f"--flagfile={path} is UTF-16, or not text: save it as UTF-8")
    lines = map(str.strip, text.split("\n"))
    return [line for line in lines if line and not line.startswith(("#", "//"))]

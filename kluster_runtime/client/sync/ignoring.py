"""git's rules for ignored files. They hold here without git, and without a repository."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

_TOKEN = re.compile(r"(?:^|(?<=/))\*\*(?:/|$)|\*+|\?|\\.|\[[!^]?.[^\]]*\]|.")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".+", "?": "[^/]"}
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


class _Rule(NamedTuple):
    folder: Path
    pattern: re.Pattern[str]
    ignores: bool
    only_folders: bool

    def matches(self, path: Path, is_folder: bool) -> bool:
        applies = (is_folder or not self.only_folders) and self.folder in path.parents
        return applies and bool(self.pattern.fullmatch(path.relative_to(self.folder).as_posix()))


class Ignored:
    """Tells what is ignored in and below `root`. The caller skips an ignored folder's contents."""

    def __init__(self, root: Path) -> None:
        upwards = [root, *root.parents]
        repositories = [it for it in upwards if (it / ".git").exists()]
        projects = (it for it in upwards if any((it / name).exists() for name in _PROJECT_FILES))
        self._top = repositories[0] if repositories else next(projects, root)
        self._upwards = upwards
        self._rules = cache(self._read)

    def __call__(self, path: Path, is_folder: bool) -> bool:
        for rule in reversed(self._rules(path.parent)):
            if rule.matches(path, is_folder):
                return rule.ignores
        return False

    def _read(self, folder: Path) -> list[_Rule]:
        if not folder.is_relative_to(self._top):
            return []
        is_top = folder == self._top
        rules = [] if is_top else [*self._rules(folder.parent)]
        for name in (*[".git/info/exclude"] * is_top, ".gitignore"):
            with suppress(OSError):
                for line in (folder / name).read_text("utf-8-sig", "replace").splitlines():
                    rules += _parsed(folder, line)
        # The root itself is wanted, as is a project in a home whose repository ignores all.
        return [it for it in rules if not (folder in self._upwards and it.matches(folder, True))]


def _parsed(folder: Path, line: str) -> list[_Rule]:
    line = re.sub(r"(?<!\\) +$", "", line)
    text = line.removeprefix("!").removesuffix("/")
    if not text or line.startswith("#"):
        return []
    anywhere = "" if "/" in text else _WILDCARDS["**/"]
    try:
        pattern = re.compile(anywhere + _TOKEN.sub(_translated, text.removeprefix("/")))
    except re.error:  # Such as [z-a], which matches nothing for git either.
        return []
    return [_Rule(folder, pattern, not line.startswith("!"), line.endswith("/"))]


def _translated(found: re.Match[str]) -> str:
    token = found[0]
    is_whole = found.string[found.start() - 1 : found.start()] in ("", "/")
    ends_a_name = token.endswith("/") or found.end() == len(found.string)
    if token == "?" or (token in _WILDCARDS and is_whole and ends_a_name):
        return _WILDCARDS[token]
    if token.startswith("*"):
        return "[^/]*"
    if token.startswith("[") and len(token) > 1:
        return "(?!/)[" + re.sub(r"^!", "^", token[1:]).replace("[", r"\[")
    return re.escape(token[-1])

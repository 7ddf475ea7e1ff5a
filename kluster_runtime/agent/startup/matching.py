"""Gives a build the client's packages, as far as this platform and its indexes have them.

The client's versions go in as they are, with no resolving: they may well conflict, and work there.
Only what they need beyond that, on this platform, is resolved.
"""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from .installer import Installer, UvFailed, without_secrets
from .versions import project_name, release

_DASK = ("dask", "distributed")
_LOG = "unmatched.log"
_LONGEST_NOTE = 1500


class Matching:
    """`installed` has the keys of the spec's `Installed`."""

    def __init__(self, uv: Installer, installed: Mapping[str, Any], dask: str) -> None:
        self._uv, self._dask, self._needs = uv, dask, installed.get("needs", [])
        self._versions: dict[str, str] = dict(installed.get("versions", {}))
        self._urls: dict[str, str] = dict(installed.get("urls", {}))
        # An index may have a stranger's package under one of these names.
        self._own = {"kluster-runtime", *installed.get("as_code", ())}
        self._lines: dict[str, str] = {}
        """By package: the requirement that it was installed by."""
        self._matched: dict[str, str] = {}
        self._unmet: list[str] = []
        self._errors: list[str] = []

    def install(self) -> None:
        uv = self._uv
        self._install_dask()
        for name, url in self._urls.items():
            if name not in _DASK:
                self._try(name, f"{name} @ {url}")
        pins = {
            f"{name}=={version}": name
            for name, version in self._versions.items()
            if name not in (*_DASK, *self._urls)
        }
        refused = self._refused(pins, lambda lines: uv.install(lines, "--no-deps"))
        self._lines |= {name: line for line, name in pins.items() if line not in refused}
        for name in map(pins.__getitem__, refused):
            for limits, *flags in _nearest(self._versions[name]):
                if self._try(name, name + limits, *flags):
                    self._lines[name] = f"{name}=={self._present()[name]}"
                    break

        kept = list(self._lines.values())
        absent = sorted(self._own | self._versions.keys() - self._lines.keys())
        complete = partial(uv.install, overrides=kept, excludes=absent)
        self._unmet = self._refused([*kept, *self._needs], complete)
        # Dask must start before any of the client's code comes.
        uv.install([self._lines[it] for it in _DASK], overrides=kept)
        if self._errors:
            self._check_index()
        self._matched = self._present()

    def not_named(self, lines: Iterable[str]) -> list[str]:
        """The client's own packages, but for those that these lines ask for."""
        return sorted(self._own - set(map(project_name, lines)))

    def notes(self) -> list[str]:
        """What differs from the client's, in words. `{build}` stands for the build's folder."""
        present, ours = self._present(), self._versions
        absent = [name for name in ours if name not in present]
        other = [name for name in ours if name in present and not self._is_same(name, present)]
        asked = [it for it in other if it in _DASK or present[it] != self._matched.get(it)]

        def replaced(name: str) -> str:
            return f"{self._described(name)} as {present[name]}"

        found = {
            "left out, since no index of the jobs' has a release that installs there": [
                self._described(it) for it in absent if it not in self._urls
            ],
            "left out, since jobs cannot install from where you did": [
                self._described(it) for it in absent if it in self._urls
            ],
            "in the nearest version that installs": [
                replaced(it) for it in other if it not in asked
            ],
            "as the environment's other keys ask": list(map(replaced, asked)),
            "without all that they require": [without_secrets(it) for it in self._unmet],
            "added, since your packages require them there": [
                f"{name} {version}"
                for name, version in self._matched.items()
                if name not in (*ours, *_DASK)
            ],
        }
        notes = [
            f"{what}: {part}"
            for what, names in found.items()
            for part in textwrap.wrap(", ".join(names), _LONGEST_NOTE, break_on_hyphens=False)
        ]
        if self._errors and notes:
            (self._uv.env / _LOG).write_text("\n".join(self._errors) + "\n")
            notes.append(
                f"{{build}}/{_LOG} has the causes. If tasks need one of these, name another "
                "release or source in packages, or a private index as UV_INDEX in env; to try "
                "again, remove that folder"
            )
        return notes

    def _install_dask(self) -> None:
        for name in _DASK:
            is_ours = name in self._urls and release(self._versions[name]) == release(self._dask)
            if not (is_ours and self._try(name, f"{name} @ {self._urls[name]}")):
                self._lines[name] = f"{name}=={self._dask.partition('+')[0]}"
        self._uv.install(self._lines.values(), "--no-deps")

    def _try(self, name: str, line: str, *flags: str) -> bool:
        try:
            self._uv.install([line], "--no-deps", *flags)
        except UvFailed as error:
            self._errors.append(f"{without_secrets(line)}: {error.said}")
            return False
        self._lines[name] = line
        return True

    def _refused(self, lines: Iterable[str], install: Callable[[list[str]], None]) -> list[str]:
        """Install all that can be, and return the others. uv stops at the first fault."""
        refused, batches = [], [list(lines)]
        while batches:
            try:
                if batch := batches.pop():
                    install(batch)
            except UvFailed as error:
                if not error.is_refusal:
                    self._check_index()
                if len(batch) == 1:
                    refused += batch
                    self._errors.append(f"{without_secrets(batch[0])}: {error.said}")
                    continue
                # The names in uv's message only shorten the search.
                words = set(map(project_name, re.findall(r"\w[\w.-]*", error.said)))
                named = [it for it in batch if project_name(it) in words]
                part = named if 0 < len(named) < len(batch) else batch[: len(batch) // 2]
                batches += [part, [it for it in batch if it not in part]]
        return sorted(refused)

    def _check_index(self) -> None:
        """Raise in an outage, which must not pass for missing packages: the build is kept."""
        self._uv.install(["distributed"], "--no-deps", "--reinstall", "--dry-run")

    def _present(self) -> dict[str, str]:
        folders = sorted(self._uv.env.glob("lib/*/site-packages/*.dist-info"))
        pairs = (it.stem.partition("-")[::2] for it in folders)
        return {project_name(name): version for name, version in pairs}

    def _is_same(self, name: str, present: Mapping[str, str]) -> bool:
        """Whether the client's own line installed it, and nothing has replaced it since."""
        own = (
            f"{name} @ {url}"
            if (url := self._urls.get(name))
            else f"{name}=={self._versions[name]}"
        )
        return self._lines.get(name) == own and present[name] == self._matched.get(name)

    def _described(self, name: str) -> str:
        source = f" from {without_secrets(url)}" if (url := self._urls.get(name)) else ""
        return f"{name} {self._versions[name]}{source}"


def _nearest(version: str) -> Iterator[tuple[str, ...]]:
    """Limits on a version, nearest first, each with uv's flags. Only wheels, which run no code."""
    public, (major, minor, _) = version.partition("+")[0], release(version)
    if public != version:
        yield (f"=={public}",)
    # A large first number counts years, or steps that are as small.
    span = 2 if major >= 10 else 0
    for within in (f"=={major}.{minor}.*", f">={major - span},<{major + span + 1}"):
        yield f"<{public},{within}", "--only-binary=:all:"
        yield f">{public},{within}", "--only-binary=:all:", "--resolution=lowest"

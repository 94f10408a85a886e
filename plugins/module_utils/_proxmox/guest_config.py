# SPDX-License-Identifier: GPL-3.0-or-later
"""A Proxmox container's config file."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

HOLD_TAG = "gpu-hold"
_PENDING_HEADER = "[pve:pending]"
_MOST_NESTING = 4


@dataclass(frozen=True)
class GuestConfig:
    """The lines of a container config's live section, and its pending changes."""

    entries: tuple[tuple[str, str], ...] = ()  # raw lxc.* keys repeat
    pending: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> GuestConfig:
        """Parse the live section and the pending section.

        Other sections are snapshots, and `#` lines the description.
        """
        entries = []
        pending = []
        section = ""
        for line in map(str.strip, text.split("\n")):
            match = re.fullmatch(r"([a-z][\w.-]*)\s*[:=]\s*(.*)", line)
            if line.startswith("["):
                section = line.lower()
            elif match and not section:
                entries.append((match.group(1), match.group(2)))
            elif match and section == _PENDING_HEADER:
                pending.append(line)
        return cls(tuple(entries), tuple(pending))

    def with_includes(self, read: Callable[[str], str], depth: int = _MOST_NESTING) -> GuestConfig:
        """Return the config with the included lines after each `lxc.include`.

        `read` gives the text of an included file or directory.
        """
        entries = []
        for key, value in self.entries:
            entries.append((key, value))
            if key == "lxc.include" and depth:
                entries += GuestConfig.parse(read(value)).with_includes(read, depth - 1).entries
        return GuestConfig(tuple(entries), self.pending)

    def with_pending(self) -> GuestConfig:
        """Return the config as the next start would make it."""
        changes = GuestConfig.parse("\n".join(self.pending))
        deleted = {key.lstrip("!") for key in parse_tags(changes.get("delete"))}
        outdated = deleted | {key for key, _value in changes.entries}
        unchanged = [(key, value) for key, value in self.entries if key not in outdated]
        changed = [(key, value) for key, value in changes.entries if key != "delete"]
        return GuestConfig((*unchanged, *changed))

    def get(self, key: str) -> str:
        return next((value for name, value in reversed(self.entries) if name == key), "")

    def name(self, vmid: int) -> str:
        return self.get("hostname") or f"CT{vmid}"

    def matching(self, pattern: str) -> list[tuple[str, str]]:
        return [(key, value) for key, value in self.entries if re.fullmatch(pattern, key)]

    @property
    def tags(self) -> frozenset[str]:
        return parse_tags(self.get("tags"))

    @property
    def passed_devices(self) -> dict[str, str]:
        """Return the `devN` lines, by the device's path on the node."""
        return {main_value(value, "path"): f"{key}: {value}" for key, value in self.matching(r"dev\d+")}

    @property
    def bind_mounts(self) -> list[tuple[str, bool, str]]:
        """Return, for each raw bind mount, its source, whether it is optional, and its line."""
        mounts = []
        for key, value in self.matching(r"lxc\.mount\.entry"):
            source, *rest = value.split() or [""]
            options = set(rest[2].split(",")) if rest[2:] else set()
            if source.startswith("/") and options & {"bind", "rbind"}:
                mounts.append((source.replace("\\040", " "), "optional" in options, f"{key}: {value}"))
        return mounts

    @property
    def bound_devices(self) -> dict[str, str]:
        passed = self.passed_devices
        return {
            path: line for path, _optional, line in self.bind_mounts if path.startswith("/dev/") and path not in passed
        }

    @property
    def device_lines(self) -> dict[str, str]:
        return {**self.bound_devices, **self.passed_devices}

    @property
    def device_rules(self) -> list[str]:
        return [f"{key}: {value}" for key, value in self.matching(r"lxc\.cgroup2?\.devices\.(allow|deny)")]

    def hooks(self, phases: str) -> list[tuple[str, str]]:
        """Return the program and the line of each raw hook of these phases.

        A hook with an empty value clears the earlier hooks of its phase.
        """
        hooks: list[tuple[str, str]] = []
        for key, value in self.matching(rf"lxc\.hook\.({phases})"):
            first_word = re.match(r"""\s*(?:"([^"]*)"|'([^']*)'|(\S+))""", value)
            if first_word:
                hooks.append((first_word[first_word.lastindex or 0], f"{key}: {value}"))
            else:
                hooks = [(program, line) for program, line in hooks if not line.startswith(f"{key}:")]
        return hooks

    @property
    def search_path(self) -> str:
        """Return the PATH that the config gives the container's programs, as for an OCI image, or an empty text."""
        raw = [value for _key, value in self.matching(r"lxc\.environment(\.runtime)?")]
        variables = dict(entry.partition("=")[::2] for entry in (*raw, *self.get("env").split("\0")))
        return variables.get("PATH", "")

    @property
    def nvidia_hook(self) -> str:
        return next((program for program, _line in self.hooks("mount") if program.endswith("/nvidia")), "")

    @property
    def hook_cards(self) -> frozenset[str]:
        """Return the cards that the NVIDIA hook is told to pass: `all`, indexes or lower-case UUIDs."""
        variables = dict(value.partition("=")[::2] for _key, value in self.matching(r"lxc\.environment(\.hooks)?"))
        visible = variables.get("NVIDIA_VISIBLE_DEVICES", "") if self.nvidia_hook else ""
        arguments = " ".join(line for program, line in self.hooks("mount") if program == self.nvidia_hook)
        named = " ".join([visible, *re.findall(r"--devices?[= ](\S+)", arguments)])
        return frozenset(re.findall(r"[\w-]+", named.lower())) - {"none", "void"}


def parse_tags(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^;,\s]+", text.lower()))


def main_value(text: str, key: str) -> str:
    """Return the unnamed value of a text such as `a,b=c`. That value may also be written as `key=a`."""
    for part in text.split(","):
        if "=" not in part or part.startswith(f"{key}="):
            return part.removeprefix(f"{key}=")
    return ""

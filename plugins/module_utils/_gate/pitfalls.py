# SPDX-License-Identifier: GPL-3.0-or-later
"""Set-ups in which root can use the cards, while Docker or another user cannot. They lead only to warnings."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from .._target import files

NO_PERSISTENCE = (
    "persistence mode is off, so each first client waits 1 to 3 s for each card; "
    "on the node: systemctl enable --now nvidia-persistenced"
)
_TOOLKIT = "/etc/nvidia-container-runtime/config.toml"
_PEOPLES_UIDS = range(1000, 60000)


def of_container(devices: Sequence[str], *, privileged: bool) -> list[str]:
    """Return the warnings about a container's set-up. Pass this function to `Target.call`."""
    people = [name for uid, (name, _home) in files.accounts().items() if uid in _PEOPLES_UIDS]
    closed = [name for name in devices if _is_for_root_alone(os.stat(f"/dev/{name}"))]
    warnings = []
    if docker_warning := of_docker(files.small_file(_TOOLKIT, 1 << 16), privileged=privileged):
        warnings.append(docker_warning)
    if closed and people:
        warnings.append(
            f"only root may open /dev/{closed[0]}, and not {people[0]}; "
            "add `,mode=0666` or `,gid=GROUP` to each devN line of the container's config, and restart it"
        )
    return warnings


def _is_for_root_alone(device: os.stat_result) -> bool:
    is_open_to_others = device.st_mode & 0o006 == 0o006
    return not is_open_to_others and device.st_uid == 0 and device.st_gid == 0


def of_docker(toolkit_config: str, *, privileged: bool) -> str:
    """Return what is wrong with the config of NVIDIA's container toolkit, or an empty text.

    The toolkit may set device rules only in a privileged container, and must do so there.
    """
    settings = dict(re.findall(r"""^[ \t]*([\w-]+)[ \t]*=[ \t]*["']?([\w-]+)""", toolkit_config, re.MULTILINE))
    if not toolkit_config or settings.get("mode") == "cdi" or (settings.get("no-cgroups") == "true") != privileged:
        return ""
    if privileged:
        return f"Docker gets `Unknown Error` from NVML in a privileged container; set no-cgroups = false in {_TOOLKIT}"
    return (
        "`docker run --gpus` fails on bpf_prog_query in an unprivileged container; "
        f"set no-cgroups = true in {_TOOLKIT}, or use CDI"
    )

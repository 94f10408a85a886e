# SPDX-License-Identifier: GPL-3.0-or-later
"""The roles' variables. Most are the modules' options under a prefix, and the others are declared here.

A setting is a variable's name without its prefix: `grace` for gpu_reset_grace, and `launch_user` for gpu_launch_user.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ...module_utils._request import options
from ...module_utils._request.option import BOOL, DICT, INT, RAW, TEXT, Group, Option, OptionKind

PREFIX = "gpu_reset_"

# These kinds exist only on the controller.
PATH = OptionKind("path", "path")
SHARE = OptionKind("share", "raw")  # a number of nodes, or a percentage of them
PERCENT = OptionKind("percent", "raw")
MAPPING = OptionKind("mapping", "raw")  # a mapping, which -e gives as text


def _settings(*groups: Group, prefix: str = "", without: Collection[str] = ()) -> dict[str, Option]:
    """Return the public options of these groups, by the names of their settings."""
    return {
        prefix + name: option
        for group in groups
        for name, option in group.items()
        if not name.startswith("_") and name not in ("vmid", *without)
    }


_TARGETS: Group = {
    **_settings(options.PROXMOX, options.CARDS, options.JOBS, options.STACKS),
    "via": Option(
        TEXT,
        "How a container of the inventory is reached. V(node) is as root on its node, and V(container) is from inside. "
        "V(auto) is from inside only if there are credentials and the node is not in the inventory. With V(host), the "
        "inventory host itself has the cards, as a VM or a machine without Proxmox.",
        default="auto",
        choices=("auto", "node", "container", "host"),
    ),
    "node": Option(
        TEXT,
        "For a container of the inventory, the host by which its node is reached, if that is not named like "
        "C(proxmox_node).",
    ),
    "confirm": Option(
        INT,
        "The number of containers in which live jobs are to be ended. It is needed if that is more than one. Under "
        "C(serial) or C(free) in a play of your own, it is a ceiling, and is needed for one container too.",
    ),
    "canary": Option(
        SHARE,
        "The nodes in the first batch of C(reset_fleet.yml), as a number or a share such as V(5%). "
        "V(0) means no canary.",
        default=1,
    ),
    "batch": Option(SHARE, "The nodes in each later batch, as a number or a share such as V(25%).", default=32),
    "max_fail_percent": Option(
        PERCENT,
        "No further batch starts once more than this share of the containers tried so far has failed.",
        default=25,
    ),
}

_RESET: Group = {
    **_settings(options.RESET, options.RELEASE, options.ENDING, options.RESTART),
    "notify": Option(RAW, "Apprise URLs to which the controller sends a message about each event. They are secrets."),
    "notify_users": Option(
        MAPPING,
        "Apprise URLs by the name of a container's user, who gets the messages about their own jobs. They are secrets.",
    ),
}

_PURGE: Group = {
    "purge": options.PURGE["purge"]._replace(choices=(*options.PURGE["purge"].choices, "never")),
    **_settings(options.PURGE, prefix="purge_", without=("purge", "timeout")),
}

_VERIFY: Group = {
    **_settings(options.CHECKS, options.CLAIM, options.CLAIM_SECONDS),
    **_settings(options.VERIFY, prefix="verify_"),
}

_LAUNCH: Group = {
    **_settings(options.LAUNCH, options.SAME, prefix="launch_", without=("name", "env", "retries")),
    "launch_env": options.LAUNCH["env"]._replace(kind=MAPPING),
    "launch_retries": options.LAUNCH["retries"]._replace(
        description=f"{options.LAUNCH['retries'].description} If you set it on C(watchdog.yml) instead, it applies to "
        "every run that was launched without one. Without either, it is 0."
    ),
    "launch_baseline": Option(
        DICT,
        "The artifact C(gpu_baseline) of an earlier job. If it is given, a run starts only in the containers that it "
        "lists as ready, on their cards and under their claim.",
    ),
    "launch_together": Option(
        BOOL, "For C(relaunch.yml). The chosen containers run one job together, as the parts of one run.", default=False
    ),
    # Any type passes, because a user may have registered a result under the name gpu_run.
    "run": options.LAUNCH["name"]._replace(kind=RAW),
    "run_state": options.RUN["state"],
}

_STATUS: Group = {
    "fail_on_broken": Option(
        BOOL,
        "Fail the status for a card that is lost or unfit, and for a container that a restart left down. An unreadable "
        "card and an unreachable node always fail it.",
        default=False,
    ),
    **_settings(options.HISTORY, prefix="history_", without=("name",)),
}

_REPORT: Group = {
    "report": Option(PATH, "A path on the controller for the JSON report."),
    "html_report": Option(PATH, "A path on the controller for the report as one HTML page."),
    "metrics": Option(PATH, "A path on the controller for the result in Prometheus' text format."),
    "busy_ok": Option(
        BOOL,
        "The reasons V(busy) and V(claimed) do not fail C(reset_fleet.yml). Those containers are still not ready.",
        default=False,
    ),
}

ROLES: dict[str, Group] = {
    "gpu_targets": _TARGETS,
    "gpu_reset": _RESET,
    "cache_purge": _PURGE,
    "gpu_verify": _VERIFY,
    "gpu_launch": _LAUNCH,
    "gpu_status": _STATUS,
    "gpu_report": _REPORT,
}
DECLARED: Group = {setting: option for settings in ROLES.values() for setting, option in settings.items()}


def variable_of(setting: str) -> str:
    return ("gpu_" if setting.startswith(("launch_", "run")) else PREFIX) + setting


def _role_default(option: Option) -> Any:
    """Return a variable's value as the role's defaults file has it, before any templating."""
    if option.default is not None and option.environment:
        return f"{{{{ lookup('env', '{option.environment}') | default({_literal(option.default)}, true) }}}}"
    if option.in_playbooks:  # a template tells our default from the same value of the user's
        return f"{{{{ {_literal(option.default)} }}}}"
    return option.default


def _literal(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else repr(value)


ROLE_DEFAULTS = {setting: _role_default(option) for setting, option in DECLARED.items()}

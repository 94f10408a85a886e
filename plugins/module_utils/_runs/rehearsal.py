# SPDX-License-Identifier: GPL-3.0-or-later
"""All that can be known to stand against a launch, checked with the user's own rights before anything is ended."""

from __future__ import annotations

import os
import posixpath
import re
import stat
import time
from collections.abc import Sequence
from dataclasses import replace

from .._linux import paths, store
from .._model.advice import Advice, extra_vars
from .._model.errors import bad_input
from .._model.text import shortened
from .._nvidia.devices import device_nodes
from .._request.request import LaunchOptions
from .._target import files
from .._target.target import LOOK_SECONDS, Target
from .record import Recipe

_LOGIN_SHELLS = ("bash", "sh", "dash", "ash", "zsh", "ksh")
_TOOLS = ("setsid", "prlimit", "setpriv")
_ROOM_FOR_A_NUMBER = 8  # which an earlier log gets behind its name


def recipe_of(target: Target, options: LaunchOptions) -> Recipe:
    if not options.command:
        advice: Advice = [
            "give it as in ",
            extra_vars(gpu_launch_command="python train.py"),
            "; in a relaunch, ",
            extra_vars(gpu_launch_same="true"),
            " takes that of the job that runs",
        ]
        raise bad_input("gpu_launch_command is empty", advice)
    rows = target.call(lambda: files.table("/etc/passwd", 7))
    row = next((row for row in rows if options.user in (row[0], row[2]) and row[3].isdecimal()), None)
    if row is None:
        raise bad_input(f"gpu_launch_user: /etc/passwd there has no user {shortened(options.user, 40)}")
    name, _password, uid, gid, _comment, home, shell = row[:7]
    usable = posixpath.basename(shell) in _LOGIN_SHELLS and target.call(lambda: os.access(shell, os.X_OK))
    folder = _resolved(options.chdir or "~", home, home)
    recipe = Recipe(options.command, name, int(uid), int(gid), home, folder, shell if usable else "/bin/sh")
    return with_options(recipe, options)


def with_options(recipe: Recipe, options: LaunchOptions) -> Recipe:
    log = _resolved(options.log, recipe.folder, recipe.home) if options.log else recipe.log
    return replace(recipe, log=log, env={**recipe.env, **options.env})


def new_log(recipe: Recipe) -> str:
    return recipe.log or posixpath.join(recipe.home, f"gpu-launch-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.log")


def rehearse(target: Target, recipe: Recipe, minors: Sequence[int] = ()) -> list[str]:
    """Refuse what cannot work on these cards, or without `minors` on any. Return the paths of the tools."""
    target.require_right_to_launch()
    store.require_room()
    log = new_log(recipe)

    def check() -> list[str]:
        tools = [path for tool in _TOOLS if (path := files.find_program(tool))]
        if len(tools) < len(_TOOLS):
            raise bad_input(f"a launch needs {', '.join(_TOOLS)}", "install util-linux there")
        become(recipe)
        if not (os.path.isdir(recipe.folder) and os.access(recipe.folder, os.X_OK)):
            raise bad_input(f"gpu_launch_chdir: {recipe.folder} is no folder that {recipe.user} can enter")
        _require_log_folder(log, recipe)
        _require_plain_log(log, recipe)
        _require_cards(recipe, minors)
        return tools

    tools = target.call(check)
    _require_working_tools(target, recipe, tools)
    return tools


def rights(recipe: Recipe) -> list[str]:
    """Return the options with which setpriv gives the run its user and groups."""
    user = [f"--reuid={recipe.uid}", f"--regid={recipe.gid}"]
    if recipe.inherited is None:
        return [*user, "--init-groups"]
    groups = f"--groups={','.join(map(str, recipe.groups))}" if recipe.groups else "--clear-groups"
    return [*user, groups, "--no-new-privs"] if recipe.no_new_privileges else [*user, groups]


def become(recipe: Recipe) -> None:
    """Take on the rights that the run will have. Only ever done in a child."""
    files.become(recipe.uid, None if recipe.inherited is None else (recipe.gid, recipe.groups))


def _resolved(path: str, base: str, home: str) -> str:
    return posixpath.join(base, re.sub("^~(?=/|$)", lambda _: home, path))


def _require_working_tools(target: Target, recipe: Recipe, tools: Sequence[str]) -> None:
    """Try the options that the launch will use. BusyBox has programs of the same names, which lack them."""
    setsid, _prlimit, setpriv = tools
    ran = target.run([setpriv, *rights(recipe), setsid, "-f", "--version"], LOOK_SECONDS)
    if ran.status:  # silence proves nothing, as the job that is to be ended may be its cause
        complaint = shortened(ran.output.strip().partition("\n")[0], 200)
        raise bad_input(f"{setpriv} and {setsid} cannot start a run there: {complaint}", "install util-linux there")


def _require_log_folder(log: str, recipe: Recipe) -> None:
    parent, name = posixpath.split(log)
    if not (os.path.isdir(parent) and os.access(parent, os.W_OK | os.X_OK)):
        raise bad_input(f"gpu_launch_log: {parent} is no folder in which {recipe.user} can write")
    if paths.trace(parent).steered_by not in (0, recipe.uid):
        raise bad_input(f"gpu_launch_log: {parent} leads through a link that another user has made")
    longest = min(os.pathconf(parent, "PC_NAME_MAX"), os.pathconf(parent, "PC_PATH_MAX") - len(os.fsencode(parent)) - 2)
    if len(os.fsencode(name)) > longest - _ROOM_FOR_A_NUMBER:
        raise bad_input("gpu_launch_log: its name is too long", f"use at most {longest - _ROOM_FOR_A_NUMBER} bytes")


def _require_plain_log(log: str, recipe: Recipe) -> None:
    if os.path.lexists(log):
        old = os.lstat(log)
        shared = os.stat(posixpath.dirname(log)).st_mode & stat.S_ISVTX
        if (
            not stat.S_ISREG(old.st_mode)
            or not os.access(log, os.W_OK)
            or (shared and recipe.uid not in (0, old.st_uid))
        ):
            raise bad_input(f"gpu_launch_log: {log} is no plain file that {recipe.user} can write")


def _require_cards(recipe: Recipe, minors: Sequence[int]) -> None:
    devices = {name: node for name, node in device_nodes().items() if node.major is not None}
    cards = [name for name, node in devices.items() if node.card is not None and (not minors or node.card in minors)]
    needed = [*cards, *devices.keys() & {"nvidiactl", "nvidia-uvm"}]
    denied = [name for name in needed if not os.access(f"/dev/{name}", os.R_OK | os.W_OK)]
    if denied and recipe.uid != 0:  # what keeps root out is the verification's to explain
        status = os.stat(f"/dev/{denied[0]}")
        raise bad_input(
            f"gpu_launch_user: {recipe.user} may not open /dev/{denied[0]}, "
            f"which has mode {stat.S_IMODE(status.st_mode):04o} and group {status.st_gid}",
            f"add `,mode=0666` or `,gid={recipe.gid}` to each devN line of the container's config, and restart it",
        )

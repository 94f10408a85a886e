# SPDX-License-Identifier: GPL-3.0-or-later
"""Starting a run as its user and detached from us, below a shell that stays to tell its exit status."""

from __future__ import annotations

import glob
import os
import posixpath
import re
import shlex
import signal
import socket
import struct
import subprocess
from collections.abc import Mapping, Sequence

from .._jobs.shell import operators
from .._linux import children, procfs, state
from .._model.errors import Reason, Refusal
from .._model.programs import LAUNCH_MARK, LAUNCH_PREFIX
from .._target import files
from .._target.target import Target
from . import login, members, records, rehearsal
from .endings import is_cut_short
from .record import Recipe, Run

# As root. First it shows us its pid, and waits until we have put that into the run's cgroup.
_GATE = "echo >&2 && read -r go <&2 || exit; exec 2>&1; "
# Then the limits, of which one that the kernel refuses is skipped as by PAM, and then the change of user.
_LIMITS = 'for limit in $2; do "$1" --pid $$ "$limit"; done 2>/dev/null; shift 2; exec "$@"'
# As the user. Its input has one line to run before the shell, and then the script for that shell.
_KEEPER = """exec 3>&1 4<&0 </dev/null; set -C; exec >"$3" || exit; exec 2>&1
trap 'echo signalled >&3' INT TERM; IFS= read -r line <&4; eval "$line"; echo started >&3
"$1" $2 'exec >&5 2>&1 5>&-; eval "$(cat <&4)"' 5>&1 >/dev/null 2>&1; echo "exit $?" >&3"""
# For bash, before a line that has background jobs. It names them, reports the foreground's status at once, and then
# stays to report each job that fails. A `wait` for all would forget their statuses, so it reports them first.
# It also serves a line with `| head`, which must do without pipefail: a signal in its last pipe is then its status.
_HEAR = r"""unset CLEANSLATE_GPU_HEAR; exec {_gpu_reports}>&0 </dev/null 3>&-; declare -A _gpu_jobs
_gpu_say() { (echo "$1" >&"$_gpu_reports") 2>/dev/null || :; }
_gpu_note() {
  [ -n "${!:-}" ] && [ -z "${_gpu_jobs[$!]+noted}" ] || return 0
  _gpu_jobs[$!]=; [ "${#_gpu_jobs[@]}" -gt 50 ] || _gpu_say "job $!"
}
_gpu_failed() {
  _gpu_failures=$((${_gpu_failures:-0} + 1))
  [ "$_gpu_failures" -gt 50 ] || _gpu_say "background $1"
}
_gpu_collect() {
  local job; _gpu_note
  for job in $(jobs -p); do : "${_gpu_jobs[$job]=}"; done
  for job in "${!_gpu_jobs[@]}"; do
    [ -n "${_gpu_jobs[$job]}" ] || kill -0 "$job" 2>/dev/null ||
      { _gpu_jobs[$job]=heard; builtin wait "$job" 2>/dev/null || _gpu_failed "$? $job"; }
  done
}
_gpu_await() {
  local job; _gpu_collect
  for job in $(jobs -p); do builtin wait -n || _gpu_failed $?; done
  _gpu_collect
}
wait() { [ $# -gt 0 ] || _gpu_await; builtin wait "$@"; }
_gpu_exit() {
  set +ex; local own=$1 piped
  if [ "$own" = 0 ] && [ $# -gt 2 ]; then
    for piped; do [ "$piped" -le 128 ] || [ "$piped" = 141 ] || own=$piped; done
  fi
  [ -z "$(jobs -pr)" ] || sleep 1
  _gpu_collect; _gpu_say "exit $own"; _gpu_await; exit "$own"
}
trap '_gpu_say signalled; exit 143' TERM
trap '_gpu_note "$_"' DEBUG; trap '_gpu_exit $? "${PIPESTATUS[@]}"' EXIT"""
_EXPORT_CONDA = (
    'for f in $(compgen -A function); do case $f in *conda*|*mamba*|module|_module*) export -f "$f";; esac; done'
)
# A login may have replaced PATH. The image's goes in again, behind whatever the user has put before the system's.
_RESTORE_PATH = """own=":$PATH:"
for usual in {usual}; do case $own in *":$usual:"*) own="${{own%%":$usual:"*}}:";; esac; done
PATH="${{own#:}}"{image}":$PATH"; export PATH"""
_FUNCTION = re.compile(r"BASH_FUNC_.+")  # as bash exports one
# The container never has the file itself, with which it could fill the node's disk.
_LISTENER = ("dd", "bs=1", "count=4096", "status=none")
_MOST_BYTES = 1 << 16
_GATE_SECONDS = 60
_CREDENTIALS = struct.Struct("iII")


def set_log_aside(target: Target, run: Run) -> str | None:
    """Rename an earlier run's log, if there is one, and return its new name."""

    def rename() -> str | None:
        rehearsal.become(run.recipe)
        if not os.path.lexists(run.attempt.log):
            return None
        name = next(name for n in range(1, 1 << 31) if not os.path.lexists(name := f"{run.attempt.log}.{n}"))
        os.rename(run.attempt.log, name)
        return name

    return target.call(rename)


def start(target: Target, run: Run, tools: Sequence[str], variables: Mapping[str, str]) -> None:
    """Save the record, and then start the run. Killed in between, we leave the record of a run that has crashed."""
    recipe = run.recipe
    setsid, prlimit, setpriv = tools
    if recipe.inherited is None:
        # The shell is interactive, as conda's set-up is read only then.
        first_line, limits = _login(target, recipe)
        flags = "-lic"
        names = {"HOME": recipe.home, "USER": recipe.user, "LOGNAME": recipe.user, "SHELL": recipe.shell}
    else:
        first_line = ""
        limits = recipe.limits
        flags = "-c"
        names = {}
    wrapper = LAUNCH_PREFIX + run.name
    argv = [setsid, "-f", "/bin/sh", "-c", _GATE + _LIMITS, "sh", prlimit, " ".join(limits)]
    argv += [setpriv, *rehearsal.rights(recipe)]
    argv += ["/bin/sh", "-c", _KEEPER, wrapper, recipe.shell, flags, run.attempt.log]
    # Through a file in memory, as variables may be secrets and a command line is public.
    feed = os.fsencode("\n".join([first_line, *_script(recipe, variables, target.config.search_path)]))
    gate, far_end = socket.socketpair()
    with gate:
        gate.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        with far_end, open(_start_listener(run), "wb") as reports:
            records.replace_with(run)
            command = target.as_root(argv, {**names, LAUNCH_MARK: wrapper})
            children.start(command, feed, stdout=reports, stderr=far_end, preexec_fn=_heed_signals)
        _place(run, _pid_at(gate))
        records.replace_with(run)
        gate.sendall(b"\n")


def _pid_at(gate: socket.socket) -> int:
    """Return the node's pid of the shell that waits at the gate. The kernel vouches for it."""
    gate.settimeout(_GATE_SECONDS)
    said = b""
    while True:
        text, control, _flags, _address = gate.recvmsg(_MOST_BYTES, socket.CMSG_SPACE(_CREDENTIALS.size))
        if text == b"\n":
            return int(_CREDENTIALS.unpack(control[0][2])[0])
        said += text
        if not text or len(said) > _MOST_BYTES:
            raise Refusal(
                Reason.LAUNCH_FAILED, f"the run could not be started: {said.decode(errors='replace').strip()[-300:]}"
            )


def _place(run: Run, pid: int) -> None:
    head = procfs.stat(pid)
    if head is None or procfs.cgroup(pid)[0] != run.vmid:
        raise Refusal(Reason.LAUNCH_FAILED, "the run's shell has ended before its start", "run again")
    run.attempt.heads = [[pid, head.start]]
    run.attempt.cgroup = members.make_cgroup(run.vmid, run.name, pid)


def _heed_signals() -> None:
    """Undo what `nohup` or `&` has done to our own caller. No shell can."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)


def _start_listener(run: Run) -> int:
    """Start the node's process that writes down what the keeper says, and return the pipe to it."""
    run.attempt.status_file = records.status_path(run)
    heard, said = os.pipe()
    with open(heard, "rb") as source, state.new_file(run.attempt.status_file) as file:
        pid = children.start(_LISTENER, b"", stdin=source, stdout=file, stderr=subprocess.DEVNULL).pid
    stat = procfs.stat(pid)
    run.attempt.listener = [pid, stat.start if stat else 0]
    return said


def _login(target: Target, recipe: Recipe) -> tuple[str, list[str]]:
    """Return a line that sets a login's variables, and the options that set its limits."""

    def read() -> tuple[str, str, list[str], bool]:
        def texts(*paths: str) -> str:
            return "\n".join(files.small_file(path, _MOST_BYTES) for path in paths)

        rows = files.table("/etc/group", 4)
        groups = [row[0] for row in rows if int(row[2]) == recipe.gid or recipe.user in row[3].split(",")]
        limits = texts("/etc/security/limits.conf", *sorted(glob.glob("/etc/security/limits.d/*.conf")))
        return texts("/etc/environment", "/etc/default/locale"), limits, groups, os.path.exists("/etc/debian_version")

    environment, limits, groups, on_debian = target.call(read)
    wanted = login.configured_limits(limits, recipe.user, recipe.uid, groups, on_debian=on_debian)
    of_init = login.limits_in_proc(procfs.text(f"/proc/{target.init}/limits"))
    options = login.prlimit_options(wanted, of_init, may_raise=not target.id_map())
    exports = _exports(login.variables(environment))
    if image_path := target.config.search_path:
        exports.append(f'export PATH={shlex.quote(image_path)}:"$PATH"')
    return "; ".join(exports), options


def _script(recipe: Recipe, variables: Mapping[str, str], image_path: str) -> list[str]:
    lines = ["exec 4<&-", f"cd {shlex.quote(recipe.folder)} || exit"]
    if recipe.inherited is not None:
        lines += [
            f"umask {recipe.umask}",
            "unset PATH OLDPWD",
            *_exports({**recipe.inherited, **recipe.env, **variables}),
        ]
        # No shell can export a name such as these, and a shell line may need them, as for `conda activate`.
        functions = [f"{name}={body}" for name, body in recipe.inherited.items() if _FUNCTION.fullmatch(name)]
        through_env = shlex.join(["/usr/bin/env", *functions]) if functions else ""
        return [*lines, f"exec {through_env} {recipe.command} 3>&-"]
    if image_path:
        usual = children.SEARCH_PATH.replace(":", " ")
        lines.append(_RESTORE_PATH.format(usual=usual, image=shlex.quote(image_path)))
    if recipe.shell.endswith("/bash"):
        lines.append(_EXPORT_CONDA)
    return [
        *lines,
        *_exports({**recipe.env, **variables}),
        *_lines_that_run(recipe),
    ]


def _lines_that_run(recipe: Recipe) -> list[str]:
    """Return the lines that run the command, so that neither a pipe nor `&` hides a failure."""
    shell = shlex.quote(recipe.shell)
    command = recipe.command
    ends = operators(command)
    plain = f"exec {shell} -c {shlex.quote(command)} 3>&-"
    if not ends & {"|", "&"}:
        return [plain]
    if "|" in ends and not is_cut_short(command):
        command = f"set -o pipefail; {command}"
    if posixpath.basename(recipe.shell) in ("zsh", "ksh"):
        return [f"exec {shell} -c {shlex.quote(command)} 3>&-"]
    # Any line for sh is one for bash too, and only bash can do both.
    bash = shell if recipe.shell.endswith("/bash") else "/bin/bash"
    heard = shlex.quote(f'eval "$CLEANSLATE_GPU_HEAR"; {command}')
    # The way for its reports goes in as its input, as a login bash lets no program inherit a higher descriptor.
    in_bash = (
        f"CLEANSLATE_GPU_HEAR={shlex.quote(_HEAR)} exec {bash} -c {heard} 0>&3"
        if "&" in ends or is_cut_short(command)
        else f"exec {bash} -c {shlex.quote(command)} 3>&-"
    )
    return [f"[ ! -x {bash} ] || {in_bash}", plain]


def _exports(variables: Mapping[str, str]) -> list[str]:
    named = ((name, value) for name, value in variables.items() if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name))
    return [f"export {name}={shlex.quote(value)}" for name, value in named if name != LAUNCH_MARK]

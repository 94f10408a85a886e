# SPDX-License-Identifier: GPL-3.0-or-later
"""How the parts of a run on several machines find each other: at the first container's address, on a free port."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import secrets
import signal
import socket
import struct
from collections.abc import Mapping, Sequence

from .._linux import children
from .._model.errors import bad_input
from .._model.row_types import Together
from .._model.runs import Offer
from .._target.target import LOOK_SECONDS, Target

_LISTENING_SECONDS = 120
_CONNECT_SECONDS = 5
_NOWHERE = ("192.0.2.1", 9)  # reserved for documentation; it only makes the kernel choose a route, and nothing is sent
_SIOCGIFADDR = 0x8915


def variables_of(together: Together, given: Mapping[str, str]) -> dict[str, str]:
    """Return the variables by which launchers find the other machines. `given` may set the address and the port."""
    plain = {
        "NNODES": str(len(together["parts"])),
        "NODE_RANK": str(together["rank"]),
        "MASTER_ADDR": together["address"],
        "MASTER_PORT": str(together["port"]),
    }
    found = {**plain, **{f"PET_{name}": value for name, value in plain.items()}}
    return {name: value for name, value in found.items() if name not in given or name.endswith("NODE_RANK")}


def offer(target: Target, name: str, taken_names: Sequence[str], given: Mapping[str, str]) -> Offer:
    """Find the container's address and a free port, and answer on another port for a while, for the others to try."""
    token = secrets.token_hex(16)

    def inside() -> tuple[str, int, int]:
        target.join_network()
        with socket.socket() as free:
            free.bind(("", 0))
            listener = socket.create_server(("", 0))
            _answer_for_a_while(listener, token)
            return _own_address(), free.getsockname()[1], listener.getsockname()[1]

    address, port, probe_port = children.call_all([inside], LOOK_SECONDS)[0]
    given_port = given.get("MASTER_PORT") or given.get("PET_MASTER_PORT") or str(port)
    if not given_port.isdecimal():
        raise bad_input("gpu_launch_env: MASTER_PORT is no number")
    return {
        "name": name,
        "taken_names": list(taken_names),
        "address": given.get("MASTER_ADDR") or given.get("PET_MASTER_ADDR") or address,
        "port": int(given_port),
        "probe_port": probe_port,
        "token": token,
    }


def _own_address() -> str:
    """Return the IPv4 address of the default route, or else that of the first interface which has one."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        with contextlib.suppress(OSError):
            probe.connect(_NOWHERE)
            return str(probe.getsockname()[0])
        for _index, name in socket.if_nameindex():
            if not name.startswith(("lo", "docker", "virbr", "br-")):
                with contextlib.suppress(OSError):
                    return socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))[20:24])
    return ""


def _answer_for_a_while(listener: socket.socket, token: str) -> None:
    """Leave a process behind that sends the token to each caller. It reads nothing."""
    if os.fork():
        return
    try:
        os.setsid()
        children.drop_descriptors_but([listener.fileno()])
        signal.alarm(_LISTENING_SECONDS)
        while True:
            with contextlib.suppress(OSError), listener.accept()[0] as connection:
                connection.sendall(token.encode())
    finally:
        os._exit(0)


def require_reach(target: Target, first: Offer) -> None:
    """Refuse unless the container gets the first part's token at the first part's address."""
    address = _resolved(target, first["address"])

    def ask() -> bytes:
        target.join_network()
        with socket.create_connection((address, first["probe_port"]), _CONNECT_SECONDS) as connection:
            return connection.recv(len(first["token"]))

    try:
        is_the_first = children.call_all([ask], LOOK_SECONDS)[0] == first["token"].encode()
        problem = "" if is_the_first else "another machine answers there"
    except OSError as error:
        problem = error.strerror or "no answer came"
    if problem:
        advice = (
            f"look at its route ({target.vantage.command('ip', 'route', 'get', address)}) and at the firewalls of both "
            "containers, which must let any port through between them; or set MASTER_ADDR in gpu_launch_env"
        )
        raise bad_input(f"it cannot reach the first part at {first['address']}: {problem}", advice)


def _resolved(target: Target, name: str) -> str:
    """Return the address for a name, as the container's own programs would find it."""
    if re.fullmatch(r"[0-9.]+", name):
        return name
    found = re.match(r"[0-9.]{7,15}", target.run_program(["getent", "ahostsv4", "--", name], LOOK_SECONDS).output)
    if found is None:
        raise bad_input(f"it cannot look up the name {name}", "give an IPv4 address as MASTER_ADDR in gpu_launch_env")
    return found[0]

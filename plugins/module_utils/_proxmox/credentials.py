# SPDX-License-Identifier: GPL-3.0-or-later
"""API credentials: complete, or absent, and never half-given."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._model.errors import bad_input

_IDENTIFYING = ("api_host", "api_user", "api_password", "api_token_id", "api_token_secret", "api_otp")
_LAST_PORT = 65535


@dataclass(frozen=True)
class Credentials:
    """Where the API is, and how to log in."""

    host: str
    port: int
    user: str
    token_id: str
    secret: str = field(repr=False)  # the token's secret, or without a token the password
    otp: str = field(repr=False)
    validate_certs: bool
    ca_path: str
    ca_text: str  # the content of the file at ca_path, as the controller has it
    timeout: float

    @property
    def identity(self) -> str:
        return f"{self.user}!{self.token_id}" if self.token_id else self.user


def parse_credentials(options: Mapping[str, Any], ca_text: str = "") -> Credentials | None:
    given = {name: str(options.get(name) or "").strip() for name in _IDENTIFYING}
    if not any(given.values()):
        return None
    # People paste the whole `user@realm!name` that Proxmox shows.
    token_user, _mark, token_id = given["api_token_id"].rpartition("!")
    if token_user and given["api_user"] not in ("", token_user):
        raise bad_input("api_token_id names another user than api_user", "give the token's bare name")
    user = token_user or given["api_user"] or "root@pam"
    _require_complete(given, user, token_id)
    host, port = _address(given["api_host"], options.get("api_port") or 8006)
    password = str(options.get("api_password") or "")  # as in community.proxmox, a password wins over a token
    return Credentials(
        host=host,
        port=port,
        user=user,
        token_id="" if password else token_id,
        secret=password or given["api_token_secret"],
        otp=given["api_otp"],
        validate_certs=options.get("validate_certs") is not False,
        ca_path=options.get("ca_path") or "",
        ca_text=ca_text,
        timeout=options.get("api_timeout") or 5,
    )


def _require_complete(given: Mapping[str, str], user: str, token_id: str) -> None:
    missing = {
        "api_host": not given["api_host"],
        "api_token_id": given["api_token_secret"] and not token_id,
        "api_token_secret": token_id and not given["api_token_secret"],
        "a token or api_password": not (token_id or given["api_token_secret"] or given["api_password"]),
    }
    if any(missing.values()):
        raise bad_input(
            f"the Proxmox credentials lack {' and '.join(name for name, lacking in missing.items() if lacking)} "
            f"(given: {', '.join(name for name, value in given.items() if value)})",
            "complete them, or unset them all (the PROXMOX_* variables too) to act as root on the node",
        )
    if not re.fullmatch(r"[^\s@!]\S*@[\w.-]+", user):
        raise bad_input(f"api_user '{user}' has no realm", "write it like ci@pve")
    if not re.fullmatch(r"[!-~]*", token_id + given["api_token_secret"]):
        # Unchecked, the HTTP library would refuse the header and quote it in its error.
        raise bad_input("api_token_id or api_token_secret has a space or a control character in it", "copy it again")


def _address(text: str, default_port: int) -> tuple[str, int]:
    if re.fullmatch(r"[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]*", text):
        text = f"[{text}]"
    match = re.fullmatch(r"(?:https://)?([\w.-]+|\[[0-9a-fA-F:]+\])(?::([0-9]{1,5}))?(?:/|/api2/json/?)?", text)
    port = int(match.group(2) or default_port) if match else 0
    if not match or not 0 < port <= _LAST_PORT:
        raise bad_input("api_host and api_port do not make an HTTPS address", "write it like pve1 or pve1:8006")
    return match.group(1), port

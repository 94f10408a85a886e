# SPDX-License-Identifier: GPL-3.0-or-later
"""The Proxmox API over HTTPS, with each failure turned into its cause and its cure."""

from __future__ import annotations

import os
import re
from http import HTTPStatus
from typing import Any

from .._linux import libraries
from .._model.errors import Reason, Refusal, bad_input
from .._model.text import shortened
from .backend import AnswerLost, Backend, InternalError, Status, Unanswered
from .credentials import Credentials
from .tasks import ProxmoxTask, Upid, find_upid

# Status 595 means that the request was not forwarded to the node. The statuses that lose an answer come from a proxy,
# or from a later stage of the forwarding.
_ERRORS = {500: InternalError, 595: Unanswered, **dict.fromkeys((502, 503, 504, 596, 597), AnswerLost)}
_RESET_PRIVILEGES = ("VM.Audit", "VM.PowerMgmt")
_CLUSTER_CA = "/etc/pve/pve-root-ca.pem"


class Https(Backend):
    """Proxmox with a token or a password."""

    def __init__(self, credentials: Credentials, node: str = "") -> None:
        self.identity = credentials.identity
        self.node = node
        self._credentials = credentials
        self._address = f"{credentials.host}:{credentials.port}"
        self._verify = _trust(credentials)
        # We load requests first, because proxmoxer calls sys.exit when requests is missing.
        self._requests = libraries.load("requests", Reason.API_ERROR)
        self._proxmoxer = libraries.load("proxmoxer", Reason.API_ERROR)
        self._api: Any = None
        self._login_failure: Refusal | None = None

    def authorize(self, vmid: int, *, to_change: bool) -> Status:
        self.require_privileges(vmid, to_change=to_change)
        return self.status(vmid)

    def require_privileges(self, vmid: int, *, to_change: bool) -> None:
        self.require(vmid, *(_RESET_PRIVILEGES if to_change else ["VM.Audit"]))

    def require(self, vmid: int, *privileges: str) -> None:
        path = f"/vms/{vmid}"
        granted = self._get("access/permissions", path=path).get(path, {})  # a key is a grant, whatever its value
        lacking = [privilege for privilege in privileges if privilege not in granted]
        if lacking:
            raise self._forbidden(path, " and ".join(lacking))

    def request(self, vmid: int, action: str) -> Upid:
        upid = find_upid(str(self._call("post", f"nodes/{self.node}/lxc/{vmid}/status/{action}")))
        if upid is None:
            raise AnswerLost(Reason.API_ERROR, f"the API answered the {action} without naming a task")
        return upid

    def read_status(self, vmid: int) -> Status:
        return Status.parse(self._get(f"nodes/{self.node}/lxc/{vmid}/status/current"))

    def guests(self) -> dict[int, tuple[str, str]]:
        # Only the node and the type of these rows are current; the rest can be stale or absent.
        return {int(row["vmid"]): (row["node"], row["type"]) for row in self._get("cluster/resources", type="vm")}

    def pending(self, vmid: int) -> list[str]:
        return [
            f"delete: {row['key']}" if row.get("delete") else f"{row['key']}: {row['pending']}"
            for row in self._get(f"nodes/{self.node}/lxc/{vmid}/pending")
            if row.get("delete") or "pending" in row
        ]

    def has_quorum(self) -> bool | None:
        """Tell whether the cluster has quorum. Return None without Sys.Audit, which the least-privilege token lacks."""
        if "Sys.Audit" not in self._get("access/permissions", path="/").get("/", {}):
            return None
        return all(row.get("quorate") for row in self._get("cluster/status") if row["type"] == "cluster")

    def task(self, upid: Upid) -> ProxmoxTask:
        path = f"nodes/{upid.node}/tasks/{upid}"
        answer = self._get(f"{path}/status")
        if answer["status"] == "running":
            return ProxmoxTask(upid)
        status = answer.get("exitstatus", "unexpected status")
        log = [] if status == "OK" else self._get(f"{path}/log", limit=0)  # the default is the first 50 lines
        return ProxmoxTask(upid, status, tuple(line["t"] for line in log))

    def tasks(self, vmid: int, source: str = "all") -> list[Upid]:
        rows = self._get(f"nodes/{self.node}/tasks", vmid=vmid, source=source)
        return sorted(upid for row in rows if (upid := find_upid(row["upid"])))

    def hang_up(self) -> None:
        if self._api:
            self._api._store["session"].close()  # proxmoxer has no close of its own

    def _get(self, route: str, **parameters: Any) -> Any:
        answer = self._call("get", route, **parameters)
        if not isinstance(answer, (dict, list)) or "errors" in answer:
            raise Unanswered(Reason.API_ERROR, f"{self._address} does not answer like a Proxmox API", "check api_host")
        return answer

    def _call(self, method: str, route: str, **parameters: Any) -> Any:
        if self._login_failure:  # each refused login costs 3 s
            raise self._login_failure
        try:
            self._api = self._api or self._connect()
            return getattr(self._api, method)(route, **parameters)
        except self._proxmoxer.AuthenticationError:
            raise self._refused_login() from None
        except self._proxmoxer.ResourceException as error:
            raise self._refused(error.status_code, str(error.content)) from None
        except self._requests.exceptions.SSLError as error:
            raise self._untrusted(str(error)) from None
        except (OSError, ValueError, KeyError) as error:  # requests' own errors are OSErrors
            never_sent = re.search("NewConnectionError|ConnectTimeout|NameResolution|ProxyError", repr(error))
            cause = re.search(r"\[Errno -?\d+\] ([\w ]+)|(timed out)|(Connection aborted)", str(error))
            raise (Unanswered if never_sent else AnswerLost)(
                Reason.API_ERROR,
                f"the Proxmox API at {self._address} does not answer: "
                + (cause.group(cause.lastindex or 0) if cause else type(error).__name__),
                "check api_host and api_port; on the node: systemctl status pveproxy",
            ) from None

    def _connect(self) -> Any:
        credentials = self._credentials
        login = (
            {"token_name": credentials.token_id, "token_value": credentials.secret}
            if credentials.token_id
            else {"password": credentials.secret, "otp": credentials.otp or None}
        )
        return self._proxmoxer.ProxmoxAPI(
            credentials.host,
            port=credentials.port,
            user=credentials.user,
            verify_ssl=self._verify,
            timeout=credentials.timeout,
            **login,
        )

    def _refused(self, code: int, text: str) -> Refusal:
        if code == HTTPStatus.UNAUTHORIZED:
            return self._refused_login()
        denial = re.search(r"\((/\S*), (\S+)\)", text)
        if code == HTTPStatus.FORBIDDEN and denial:
            return self._forbidden(*denial.groups())
        kind = _ERRORS.get(code, Refusal)
        return kind(Reason.API_ERROR, f"the Proxmox API answered {code}: {shortened(text, 300)}", "pvecm status")

    def _refused_login(self) -> Refusal:
        credentials = self._credentials
        self._login_failure = Refusal(
            Reason.API_ERROR,
            f"Proxmox refused {self.identity}: "
            + ("the token is unknown or expired, or its secret is wrong" if credentials.token_id else "wrong login"),
            f"pveum user token list {credentials.user}"
            if credentials.token_id
            else "check api_user, api_password and api_otp",
        )
        return self._login_failure

    def _forbidden(self, path: str, privileges: str) -> Refusal:
        """Return a refusal for missing privileges, with the commands that grant them."""
        credentials = self._credentials
        # A token with separated privileges gets only what both it and its user have.
        grantees = f"--users {credentials.user}" + (f" --tokens '{self.identity}'" if credentials.token_id else "")
        # Further privileges get a role of their own, as other users may have the role GpuReset too.
        further = [name for name in re.findall(r"\w+\.[\w.]+", privileges) if name not in _RESET_PRIVILEGES]
        role = "Gpu" + ("".join(further).replace(".", "") or "Reset")
        return Refusal(
            Reason.API_ERROR,
            f"{self.identity} lacks {privileges} on {path}",
            f"pveum role add {role} --privs {','.join(further or _RESET_PRIVILEGES)}; "
            f"pveum acl modify {path} --roles {role} {grantees}",
        )

    def _untrusted(self, text: str) -> Refusal:
        """Return a refusal for a failure of TLS, with its cause."""
        last_resort = "validate_certs=false turns the check off, and exposes the credentials"
        if "key usage" in text:
            return Unanswered(
                Reason.API_ERROR,
                "the cluster's CA certificate has no key usage extension, which Python 3.13 and later demand",
                "give the node an ACME or company certificate, or make the cluster's CA anew; or, on the node, "
                f"leave the credentials out; {last_resort}",
            )
        cause = re.search(r"certificate verify failed: ([^(]+)|(hostname .* doesn't match)|\] ([^(]+)", text)
        return (Unanswered if "certificate" in text.lower() else AnswerLost)(
            Reason.API_ERROR,
            f"the certificate of {self._address} is not trusted: "
            + (cause.group(cause.lastindex or 0).strip() if cause else "TLS failed"),
            f"set ca_path (PROXMOX_CA_PATH) to the cluster's {_CLUSTER_CA} and use a name that the certificate "
            f"has as api_host; {last_resort}",
        )


def _trust(credentials: Credentials) -> bool | str:
    """Return the value for requests' `verify`: whether to check certificates, or the path of the CA's file."""
    if not credentials.validate_certs or not credentials.ca_path:
        return credentials.validate_certs
    if os.path.exists(credentials.ca_path):
        return credentials.ca_path
    if credentials.ca_text:
        return libraries.in_memory(credentials.ca_text.encode())
    raise bad_input(f"ca_path {credentials.ca_path} does not exist", f"on a node, the cluster's CA is {_CLUSTER_CA}")

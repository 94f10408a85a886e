# SPDX-License-Identifier: GPL-3.0-or-later
"""Turning the hosts' requests into their calls: which containers, reached how, with which settings.

A "word" is what a host asks a node for: a container's id, a container's name, or ALL. A "key" is what a row is filed
under: the container's id once that is known, and else the word.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...module_utils._model.advice import limit_to
from ...module_utils._model.errors import NotATarget, Reason, Refusal, bad_input
from ...module_utils._model.row_types import Row
from ...module_utils._model.text import listing
from .._input.request import ALL, HostRequest
from .._input.settings import Settings
from . import rows
from .inventory import Inventory

LOCAL = "local"  # in place of an id, where a module works on the machine where it runs


@dataclass
class Call:
    """The containers that one execution of a module serves, and the rows that have come of it."""

    caller: str  # the inventory host whose task makes the call
    host: str  # where the module runs: the node, or the container itself
    node: str
    settings: Settings
    settings_of: str = ""  # the inventory host whose settings these are
    inside: bool = False
    on_host: bool = False  # besides `inside`: the host is no container of the inventory, and has no id
    has_credentials: bool = False
    names_live_jobs: bool = False
    asks_every_node: bool = False
    owners: dict[str, list[str]] = field(default_factory=dict)  # the inventory hosts that ask for each id, name or ALL
    names: dict[str, str] = field(default_factory=dict)
    exclude: list[str] = field(default_factory=list)
    cluster: str = ""  # set when a container is followed to another node
    ruled_out: bool = False  # by the inventory alone, so that no module is called
    identity: str = ""  # from inside: who looked the container up
    earlier: dict[str, Row] = field(default_factory=dict)  # from the role before
    rows: dict[str, Row] = field(default_factory=dict)
    answered: bool = False

    @property
    def vmids(self) -> list[str]:
        return [ALL] if ALL in self.owners else list(self.owners)

    @property
    def asks_the_api(self) -> bool:
        """Tell whether the API is asked about the container. A plain host is no guest, whatever credentials are set."""
        return self.has_credentials and not self.on_host

    def key_on_target(self, key: str) -> str:
        """Return the key by which the module knows a row. From inside, a container does not know its id."""
        return LOCAL if self.inside else key

    def owners_of(self, key: str) -> list[str]:
        """Return the inventory hosts that have asked for the row with this key."""
        if key != ALL and key in self.owners:
            return self.owners[key]
        return [host for word, hosts in self.owners.items() if key == ALL or not word.isdigit() for host in hosts]

    def blank_row(self, key: str, refusal: Refusal | None = None) -> Row:
        row = rows.blank(self.node, int(key) if key.isdigit() else None, refusal)
        return self.adopt(row if key.isdigit() or key == ALL else {**row, "name": key})

    def unreached_row(self, key: str, why: str, advice: str = "") -> Row:
        refusal = Refusal(Reason.CANNOT_VERIFY, f"not reached; {why}" if why else "not reached", advice)
        return {**self.blank_row(key, refusal), "unreached": True}

    def adopt(self, row: Row) -> Row:
        """Return the row with its place. From inside, a container knows neither its id nor its node."""
        if self.on_host:
            return {**row, "host": self.host, "node": self.host, "vmid": None, "name": LOCAL, "backend": "host"}
        placed: Row = {**row, "host": self.host}
        if self.inside:
            placed.update({"node": self.node, "vmid": int(self.vmids[0]), "backend": "inside"})
        if self.identity:
            placed["identity"] = self.identity
        return {**placed, "name": row.get("name") or self.names.get(str(placed["vmid"]), "")}

    def rule_out(self, key: str, refusal: Refusal, *, skipped: bool = False) -> None:
        """Answer the call with a refusal right away, so that no module is called."""
        self.ruled_out = True
        self.rows[key] = {**self.blank_row(key, refusal), "skipped": skipped}


def make_calls(
    requests: Mapping[str, HostRequest], inventory: Inventory, *, shared: bool, launches: bool
) -> list[Call]:
    """Return the calls that serve all requests.

    With `shared`, hosts with equal settings share one call to a node. Without it, each host makes its own call.
    `launches` says that the calls are going to start runs, which is impossible from inside a container.
    """
    ids = _ids_by_name(requests)
    calls: dict[str, Call] = {}
    served: dict[str, dict[str, Call]] = {}  # by the host where the module runs, then by id, name or ALL
    # Containers first: their own settings outrank those of a node that lists them too.
    for host, request in sorted(requests.items(), key=lambda pair: not pair[1].is_container):
        draft, words = _draft(host, request, inventory, ids, launches=launches)
        for word in words:
            earlier_call = served.setdefault(draft.host, {}).get(word)
            settings = earlier_call.settings if earlier_call else draft.settings
            identity = json.dumps([draft.host, draft.inside, settings, request.login, shared or host])
            new_call = replace(
                draft, settings=settings, settings_of=(earlier_call or draft).settings_of, owners={}, names={}
            )
            call = earlier_call if earlier_call and shared else calls.setdefault(identity, new_call)
            served[draft.host].setdefault(word, call)
            call.owners.setdefault(word, []).append(host)
            call.names.update(draft.names)

    # The node of these containers is unknown, so no node's `all` may impose other settings on them.
    unplaced = [request for request in requests.values() if request.unplaced and request.vmid]
    for call in calls.values():
        if ALL in call.owners:
            _exclude_others(call, served[call.host], unplaced)
    return list(calls.values())


def _exclude_others(call: Call, served: Mapping[str, Call], unplaced: Sequence[HostRequest]) -> None:
    """Keep a call for ALL away from the containers that another call serves, or that have other settings."""
    call.exclude = [word for word, other in served.items() if word.isdigit() and other is not call]
    call.exclude += [request.vmid for request in unplaced if request.settings != call.settings]


def _ids_by_name(requests: Mapping[str, HostRequest]) -> dict[str, tuple[str, str]]:
    """Return the node and the id for each name in `vmid` that the inventory knows. Refuse an ambiguous name."""
    places: dict[str, set[tuple[str, str]]] = {}
    for host, request in requests.items():
        name = (request.name or host).lower()
        if request.vmid and name in (request.vmids or ()):
            places.setdefault(name, set()).add((request.node, request.vmid))
    for name, namesakes in places.items():
        if len(namesakes) > 1:
            raise ambiguous(name, sorted(f"{node}/{vmid}" for node, vmid in namesakes))
    return {name: namesakes.pop() for name, namesakes in places.items()}


def ambiguous(name: str, places: Sequence[str]) -> Refusal:
    return bad_input(f"containers {listing(places)} are all named {name}", ["give the id, or choose with ", limit_to()])


def _draft(
    host: str, request: HostRequest, inventory: Inventory, ids: Mapping[str, tuple[str, str]], *, launches: bool
) -> tuple[Call, list[str]]:
    """Return the call that a host would make on its own, and the words that it asks for."""
    call = Call(host, host, host, request.settings, host, has_credentials=request.has_credentials)
    call.names_live_jobs = request.names_live_jobs
    call.asks_every_node = request.asks_every_node and bool(request.vmids)
    if request.settings["via"] == "host":
        return _on_host(call, request), [LOCAL]
    asked = request.vmids or []
    if not request.is_container:
        return call, _words_for_node(host, asked, ids)

    word = request.vmid or host.lower()
    wanted = asked in ([], [ALL]) or word in asked or (request.name or host).lower() in asked
    call.node = request.node
    call.names = {word: request.name} if request.name else {}
    call.asks_every_node &= word in asked
    try:
        _find_way(call, word, request, inventory, launches=launches)
    except Refusal as refusal:
        call.rule_out(word, refusal, skipped=not wanted)
        return call, [word]
    return call, [word] if wanted and (request.matches or not call.inside) else []


def _on_host(call: Call, request: HostRequest) -> Call:
    if request.vmids:
        raise bad_input("gpu_reset_via=host means the host itself, so vmid cannot choose a container", "leave one out")
    if request.settings["restart"] == "always":
        raise bad_input("gpu_reset_restart is always, but a host is never restarted", "reboot it yourself")
    return replace(call, inside=True, on_host=True)


def _words_for_node(host: str, asked: Sequence[str], ids: Mapping[str, tuple[str, str]]) -> list[str]:
    """Return the words to ask a node for. If the inventory knows a name, only that container's node is asked."""
    return [ids[word][1] if word in ids else word for word in asked if _is_home(host, ids.get(word))]


def _find_way(call: Call, word: str, request: HostRequest, inventory: Inventory, *, launches: bool) -> None:
    """Have the call reach its container through the node, or from inside."""
    if request.unplaced:
        raise bad_input(request.unplaced["message"], request.unplaced["advice"])
    settings = request.settings
    node_host = settings["node"] or inventory.find_node(request.node, call.caller)
    has_only_the_api = not node_host and call.has_credentials
    call.inside = settings["via"] == "container" or (settings["via"] == "auto" and has_only_the_api)
    call.host = call.caller if call.inside else node_host or request.node
    call.owners = {word: []}
    if call.inside and (settings["claim"] or launches):
        message = "claims and launches work only from the node"
        call.rule_out(word, bad_input(message, f"put {request.node} in the inventory, with root's ssh to it"))
    elif call.inside and (problem := request.ruled_out):
        call.rule_out(word, NotATarget(Reason(problem["reason"]), problem["message"], problem["advice"]))


def _is_home(host: str, place: tuple[str, str] | None) -> bool:
    """Tell whether the host may be the node of a container whose node and id are `place`, or unknown."""
    return place is None or host.partition(".")[0] == place[0]

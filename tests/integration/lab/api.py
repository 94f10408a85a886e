"""The stand-in Proxmox API of one cluster, over real HTTPS on loopback: here, and inside each node."""

import contextlib
import ctypes
import datetime
import ipaddress
import json
import os
import re
import secrets
import socket
import ssl
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

OPERATOR = ("VM.Audit", "VM.PowerMgmt")


class Refused(Exception):
    def __init__(self, status, message, errors=None, body=True):
        self.status = status
        self.message = message
        self.errors = errors
        self.body = body


class Api:
    def __init__(self, cluster, ca_key_usage=True):
        self.cluster = cluster
        self.ca_path = cluster.directory / "ca.pem"
        self.requests = []
        self.interceptors = []  # called with (method, path); "lose" drops the answer, and Refused is sent
        self.resources_hook = lambda rows: rows
        self._logins = {}
        self._tickets = {}
        self._context = _tls_context(self.ca_path, ca_key_usage)
        self._servers = []
        self.port = self._serve(socket.create_server(("127.0.0.1", 0)))
        for node in cluster.nodes:
            self._serve(_listen_in(node.pid, self.port))

    def token(self, privileges=OPERATOR, path="/", identity="ops@pve!gpu"):
        """Module options for a new token, or for a password if the identity names none."""
        secret = str(uuid.uuid4())
        self._logins[identity] = (secret, path, privileges)
        user, _, name = identity.partition("!")
        login = {"api_token_id": name, "api_token_secret": secret} if name else {"api_password": secret}
        return {"api_host": "127.0.0.1", "api_port": self.port, "api_user": user, "ca_path": str(self.ca_path), **login}

    def close(self):
        for server in self._servers:
            with contextlib.suppress(OSError):
                server.socket.shutdown(socket.SHUT_RDWR)
            server.shutdown()
            server.server_close()
        self._servers = []

    def _serve(self, listener):
        server = ThreadingHTTPServer(None, _Handler, bind_and_activate=False)
        server.socket.close()
        server.socket = self._context.wrap_socket(listener, server_side=True, do_handshake_on_connect=False)
        server.api = self
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._servers.append(server)
        return listener.getsockname()[1] if listener.fileno() >= 0 else server.socket.getsockname()[1]

    def answer(self, method, path, parameters, headers):
        if (method, path) == ("POST", "/access/ticket"):
            return self._log_in(parameters)
        user = self._authenticate(method, headers)
        if path == "/version":
            return {"version": "9.2.11", "release": "9.2", "repoid": "lab"}
        if path == "/access/permissions":
            return {parameters["path"]: dict.fromkeys(self._privileges(user, parameters["path"]), 0)}
        if path == "/cluster/resources":
            return self.resources_hook([row for row in self.cluster.resources() if self._may_see(user, row)])
        if path == "/cluster/status":
            self._require(user, "/", "Sys.Audit")
            return [{"type": "cluster", "name": self.cluster.name, "quorate": int(self.cluster.quorate)}]
        if path == "/nodes":
            return [{"node": node.short_name, "type": "node", "status": "online"} for node in self.cluster.nodes]
        if path == "/pools":
            return []
        return self._forward(method, path, parameters, user)

    def _forward(self, method, path, parameters, user):
        if guest := re.search(r"/lxc/(\d+)/", path):
            self._require(user, f"/vms/{guest[1]}", "VM.Audit" if method == "GET" else "VM.PowerMgmt")
        name = path.split("/")[2] if path.startswith("/nodes/") else ""
        if "/tasks/" in path and path.split(":")[-2] != user:
            self._require(user, f"/nodes/{name}", "Sys.Audit")
        node = next((node for node in self.cluster.nodes if node.short_name == name), None)
        if node is None:
            raise Refused(595, "Connection refused", body=False)
        answer = json.loads(node.run("lab-api", json.dumps([method, path, parameters, user])))
        if answer["status"] != 200:
            raise Refused(answer["status"], answer["message"], answer["errors"])
        return [row for row in answer["data"] if self._may_see(user, row)] if path.endswith("/lxc") else answer["data"]

    def _log_in(self, parameters):
        user = parameters.get("username")
        if self._logins.get(user, [None])[0] != parameters.get("password"):
            raise Refused(401, "authentication failure")
        ticket = f"PVE:{user}:{secrets.token_hex(8)}"
        self._tickets[ticket] = user
        return {"username": user, "ticket": ticket, "CSRFPreventionToken": ticket[-16:]}

    def _authenticate(self, method, headers):
        if token := re.fullmatch(r"PVEAPIToken=(.+)=(.*)", headers.get("Authorization", "")):
            if self._logins.get(token[1], [None])[0] != token[2]:
                raise Refused(401, "Authentication failed!", body=False)
            return token[1]
        ticket = unquote(headers.get("Cookie", "").partition("PVEAuthCookie=")[2])
        if ticket not in self._tickets:
            raise Refused(401, "No ticket", body=False)
        if method != "GET" and headers.get("CSRFPreventionToken") != ticket[-16:]:
            raise Refused(401, "Permission denied - invalid csrf token", body=False)
        return self._tickets[ticket]

    def _privileges(self, user, path):
        _, granted_on, privileges = self._logins[user]
        return privileges if f"{path}/".startswith(granted_on.rstrip("/") + "/") else ()

    def _may_see(self, user, row):
        return "VM.Audit" in self._privileges(user, f"/vms/{row['vmid']}")

    def _require(self, user, path, privilege):
        if privilege not in self._privileges(user, path):
            raise Refused(403, f"Permission check failed ({path}, {privilege})")

    def once(self, method, suffix, effect):
        """Lose the answer to, delay (seconds) or refuse the next such request."""

        def interceptor(seen_method, path):
            if (seen_method, path.endswith(suffix)) != (method, True):
                return None
            self.interceptors.remove(interceptor)
            if isinstance(effect, Refused):
                raise effect
            return effect if effect == "lose" else time.sleep(effect)

        self.interceptors.append(interceptor)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        api = self.server.api
        url = urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        path = unquote(url.path).removeprefix("/api2/json")
        api.requests.append((self.command, path))
        try:
            effects = [intercept(self.command, path) for intercept in list(api.interceptors)]
            data = api.answer(self.command, path, dict(parse_qsl(f"{url.query}&{form}")), self.headers)
            status = 200
            reason = "OK"
            body = {"data": data}
        except Refused as refused:
            effects = []
            status = refused.status
            reason = refused.message
            errors = {"errors": refused.errors} if refused.errors else {}
            body = {"data": None, "message": reason + "\n" * (status != 501), **errors} if refused.body else None
        self.close_connection = status != 200 or "lose" in effects
        if "lose" not in effects:
            content = json.dumps(body).encode() if body else b""
            self.send_response(status, reason)
            self.send_header("Content-Type", "application/json;charset=UTF-8")
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Connection", "close" if self.close_connection else "Keep-Alive")
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def _listen_in(pid, port):
    def listen():
        namespace = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        if ctypes.CDLL(None).setns(namespace, 0):
            raise OSError("setns")
        os.close(namespace)
        return socket.create_server(("127.0.0.1", port))

    with ThreadPoolExecutor(1) as thread:  # a network namespace belongs to a thread
        return thread.submit(listen).result()


def _tls_context(ca_path, ca_key_usage):
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now = datetime.datetime.now(datetime.timezone.utc)

    def certificate(name, subject_key, *extensions):
        def named(text):
            return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

        builder = x509.CertificateBuilder(
            named("Lab CA"), named(name), subject_key.public_key(), x509.random_serial_number()
        )
        builder = builder.not_valid_before(now - datetime.timedelta(1)).not_valid_after(now + datetime.timedelta(2))
        for extension in (x509.SubjectKeyIdentifier.from_public_key(subject_key.public_key()), *extensions):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    usage = [x509.KeyUsage(*[False] * 5, True, True, False, False)] * ca_key_usage
    ca_path.write_bytes(certificate("Lab CA", ca_key, x509.BasicConstraints(True, None), *usage))
    server = certificate(
        "pve",
        key,
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
    )
    plain = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    ca_path.with_name("server.pem").write_bytes(server + key.private_bytes(*plain))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ca_path.with_name("server.pem"))
    return context

"""Real servers on loopback for Apprise to send to: a webhook and a mail server."""

import asyncio
import email
import email.policy
import http.server
import json
import socket
import threading
import time

from aiosmtpd.smtp import SMTP


class Inbox(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.messages = []
        self.status = 200
        self.delay = 0  # seconds before it answers
        self.requests = 0
        self.url = f"json://127.0.0.1:{self.server_port}/hook-with-a-secret"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def titles(self):
        return [message["title"].partition(": ")[2] for message in self.messages]


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests += 1
        if self.server.status == 200:
            self.server.messages.append(message)
        time.sleep(self.server.delay)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


class MailServer:
    """An SMTP server that knows every address but those that begin with `gone`."""

    def __init__(self):
        self.mails = []
        listener = socket.create_server(("127.0.0.1", 0))
        self._port = listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        serving = self._loop.create_server(lambda: SMTP(self, hostname="lab", loop=self._loop), sock=listener)
        self._server = self._loop.run_until_complete(serving)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        self._loop.close()

    def url(self, *addresses):
        return f"mailto://127.0.0.1:{self._port}?from=gpu@example.org&to={','.join(addresses)}"

    def to(self, address):
        return [mail for mail in self.mails if address in mail["To"]]

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address.startswith("gone"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

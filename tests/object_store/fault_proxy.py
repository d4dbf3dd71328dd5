"""An HTTP proxy in front of the S3 server. It notes every request, and spoils those that a test chooses."""

import contextlib
import http.client
import re
import socket
import ssl
import struct
import sys
import threading
import traceback
from dataclasses import dataclass
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"
DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied.</Message></Error>"


class Kind(Enum):
    THROTTLE = auto()  # 503 SlowDown.
    DENY = auto()  # 403 AccessDenied.
    RESET = auto()  # The server never gets the request.
    LOSE_REPLY = auto()  # The server does what is asked, and then the connection is reset.
    CUT = auto()  # Half of the reply's body arrives.
    STALL = auto()  # Nothing happens until the client gives up.


@dataclass
class Fault:
    kind: Kind
    pattern: str
    times: int
    every: int
    matched: int = 0
    fired: int = 0

    def fires_on(self, request: str) -> bool:
        if self.fired == self.times or not re.search(self.pattern, request):
            return False
        self.matched += 1
        if self.matched % self.every != 0:
            return False
        self.fired += 1
        return True


class FaultProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, server_port: int, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.socket.getsockname()[1]}"
        self.upstream_port = server_port
        self.lock = threading.Lock()
        self.faults: list[Fault] = []
        self.requests: list[str] = []  # Such as "GET /bucket/key?query".
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def inject(self, kind: Kind, pattern: str = "", times: int = -1, every: int = 1) -> Fault:
        """Spoils every nth request in which `pattern` is found, at most `times` times."""
        fault = Fault(kind, pattern, times, every)
        with self.lock:
            self.faults.append(fault)
        return fault

    def clear(self) -> None:
        """Forgets the faults and the requests."""
        with self.lock:
            self.faults, self.requests = [], []

    def seen(self, pattern: str) -> list[str]:
        with self.lock:
            return [request for request in self.requests if re.search(pattern, request)]

    def fault_for(self, request: str) -> Kind | None:
        with self.lock:
            self.requests.append(request)
            return next((fault.kind for fault in self.faults if fault.fires_on(request)), None)

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), OSError):  # Clients are killed, and give up.
            traceback.print_exc()


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: FaultProxy

    def relay(self) -> None:
        body = self.read_body()
        fault = self.server.fault_for(f"{self.command} {unquote(self.path)}")
        if fault in (Kind.THROTTLE, Kind.DENY):
            status, content = (503, SLOW_DOWN) if fault is Kind.THROTTLE else (403, DENIED)
            self.reply(status, [("Content-Type", "application/xml")], content)
        elif fault is Kind.STALL:
            self.rfile.read(1)
            self.close_connection = True
        elif fault is Kind.RESET:
            self.reset()
        elif fault is Kind.LOSE_REPLY:
            self.ask_server(body)
            self.reset()
        else:
            self.reply(*self.ask_server(body), cut=fault is Kind.CUT)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def read_body(self) -> bytes:
        """As it was sent, since it is signed."""
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        pieces = []
        while True:
            line = self.rfile.readline()
            size = int(line.strip() or b"0", 16)
            pieces += [line, self.rfile.read(size + 2)]
            if size == 0:
                return b"".join(pieces)

    def ask_server(self, body: bytes) -> tuple[int, list[tuple[str, str]], bytes]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)) as server:
            server.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
            for name, value in self.headers.items():
                if name.lower() != "expect":
                    server.putheader(name, value)
            server.endheaders(body)
            response = server.getresponse()
            return response.status, response.getheaders(), response.read()

    def reply(self, status: int, headers: list[tuple[str, str]], content: bytes, cut: bool = False) -> None:
        fields = {name.lower(): value for name, value in headers}
        fields.pop("transfer-encoding", None)
        fields.setdefault("content-length", str(len(content)))
        self.send_response_only(status)
        for name, value in fields.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if cut else content)
        self.close_connection |= cut

    def reset(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True

    def log_message(self, format: str, *args: object) -> None:
        pass

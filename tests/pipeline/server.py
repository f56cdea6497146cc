"""A file server on loopback that honours byte ranges, counts the bytes that it sends, and can fail."""

import itertools
import re
import socket
import ssl
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_CHUNK_BYTES = 16_384
_BYTES_BEFORE_DISCONNECTION = 100_000

DISCONNECTION = "disconnection"
"""A failure in the middle of a response's body. Every other failure is an HTTP status."""


def fail_periodically(period, failures=(503, DISCONNECTION, 500, 429)):
    """Return a `choose_failure` that fails one request in `period`, with each of `failures` in turn."""
    outcomes = itertools.cycle(
        [outcome for failure in failures for outcome in [failure] + [None] * (period - 1)]
    )
    return lambda _name: next(outcomes)


class _RangeRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = unquote(urlsplit(self.path).path).rpartition("/")[2]
        path = self.server.directory / name
        self.server.authorization_headers.append(self.headers["Authorization"])
        failure = self.server.choose_failure(name)
        self.server.failure_count += failure is not None
        if failure not in (None, DISCONNECTION):
            self.send_error(failure)
            return
        if not path.is_file():
            self.send_error(404)
            return
        size = path.stat().st_size
        range_match = re.fullmatch(r"bytes=(?P<first>\d+)-(?P<last>\d*)", self.headers["Range"] or "")
        range_match = range_match if self.server.accepts_ranges else None
        start = int(range_match["first"]) if range_match else 0
        end = min(int(range_match["last"] or size) + 1, size) if range_match else size
        if range_match and start >= size:
            self.send_error(416)
            return
        self.send_response(206 if range_match else 200)
        self.send_header("Content-Length", str(end - start))
        if range_match:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
        self.end_headers()
        # htslib requests open-ended ranges and disconnects early. A small buffer and a limited rate keep
        # the bytes sent close to the bytes read.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _CHUNK_BYTES)
        if failure == DISCONNECTION:
            end = start + min((end - start) // 2, _BYTES_BEFORE_DISCONNECTION)
        with path.open("rb") as file, suppress(OSError):
            file.seek(start)
            for offset in range(start, end, _CHUNK_BYTES):
                chunk = file.read(min(_CHUNK_BYTES, end - offset))
                self.wfile.write(chunk)
                self.server.bytes_sent[name] += len(chunk)
                time.sleep(0.001)

    def log_message(self, *_):
        pass


@contextmanager
def serve_http(directory, tls_context=None):
    """Yield a server with its `url`, the `bytes_sent` of each file, and all `authorization_headers`.

    Its `choose_failure` takes the name of a requested file, and returns how to fail or None.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _RangeRequestHandler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        server.directory = directory
        server.choose_failure = lambda _name: None
        server.failure_count = 0
        server.accepts_ranges = True
        server.bytes_sent = Counter()
        server.authorization_headers = []
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http{'s' if tls_context else ''}://{server.host}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serve_https(directory):
    """Yield a TLS server, with an `environment` in which htslib trusts its certificate."""
    certificate = directory / "certificate.pem"
    key = directory / "key.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate, key)
    with serve_http(directory, tls_context) as server:
        server.environment = {"CURL_CA_BUNDLE": str(certificate)}
        yield server


@contextmanager
def serve_s3(directory):
    """Yield a mock S3 bucket. It has no TLS, since htslib's S3 client accepts no custom certificate."""
    with serve_http(directory) as server:
        server.url = "s3+http://bucket"
        server.environment = {
            "HTS_S3_HOST": server.host,
            "HTS_S3_ADDRESS_STYLE": "path",
            "AWS_ACCESS_KEY_ID": "the-tasks-key",
            "AWS_SECRET_ACCESS_KEY": "the-tasks-secret",
        }
        yield server

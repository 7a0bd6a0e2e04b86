"""A small S3 server in memory, which counts requests and has the faults that a test asks for."""

import hashlib
import threading
import time
from collections.abc import Callable
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

_Answer = tuple[int, bytes, dict[str, Any]]


class FakeBucket:
    """`fault(method, key)` may return a status, "drop" (before acting) or "forget" (after it).

    The conditions in `ignored` have no effect. `spell` turns an ETag into what If-Match must hold.
    """

    def __init__(self) -> None:
        self.objects: dict[str, tuple[bytes, float]] = {}
        self.seen: list[tuple[str, str]] = []
        self.ignored: set[str] = set()
        self.fault: Callable[[str, str], int | str | None] = lambda method, key: None
        self.spell: Callable[[str], str] = lambda etag: etag
        self.turn = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), type("Own", (_Handler,), {"s3": self}))
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def close(self) -> None:
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    s3: FakeBucket
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        s3, url = self.s3, urlsplit(self.path)
        key = unquote(url.path).lstrip("/").partition("/")[2]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        s3.seen.append((self.command, url.path))
        fault = s3.fault(self.command, key)
        if fault in (None, "forget"):
            with s3.turn:
                answer = self._act(s3, key, body, parse_qs(url.query))
        if isinstance(fault, str):
            self.close_connection = True
            return
        status, content, headers = _error(fault, "Fault") if fault else answer
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_DELETE = do_GET

    def log_message(self, *arguments: Any) -> None:
        pass

    def _act(self, s3: FakeBucket, key: str, body: bytes, query: dict[str, list[str]]) -> _Answer:
        content, written = s3.objects.get(key, (None, 0))
        if "list-type" in query:
            prefix = query.get("prefix", [""])[0]
            names = {k[len(prefix) :].split("/")[0] for k in s3.objects if k.startswith(prefix)}
            entries = "".join(f"<Contents><Key>{prefix}{n}</Key></Contents>" for n in names)
            return 200, f"<ListBucketResult>{entries}</ListBucketResult>".encode(), {}
        if self.command == "DELETE":
            s3.objects.pop(key, None)
            return 204, b"", {}
        if self.command == "PUT":
            asked = {n: v for n, v in self.headers.items() if n not in s3.ignored}
            taken = "If-None-Match" in asked and content is not None
            wanted = content is not None and s3.spell(_etag(content))
            if taken or asked.get("If-Match", wanted) != wanted:
                return _error(412, "PreconditionFailed")
            s3.objects[key] = (body, time.time())
            return 200, b"", {"ETag": _etag(body)}
        if content is None:
            return _error(404, "NoSuchKey")
        first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
        headers = {"ETag": _etag(content), "Last-Modified": formatdate(written, usegmt=True)}
        return 200, content[int(first) : int(last) + 1 if last else None], headers


def _etag(content: bytes) -> str:
    return f'"{hashlib.md5(content).hexdigest()}"'


def _error(status: int, code: str) -> _Answer:
    return status, f"<Error><Code>{code}</Code></Error>".encode(), {}

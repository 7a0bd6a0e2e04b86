import asyncio
import contextlib
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading

import pytest
import uvloop

from sim_core.child_process import free_port
from sim_core.llm.faults import Fault
from sim_core.llm.http import HttpClient
from tests.support.experiments import model_game

PLAIN = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"


def post_twice(answer, tls=None, verify=True):
    """Return the responses and the connections. A full stop ends `answer` by hanging up."""
    connections = []

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            while await reader.readuntil(b"body"):
                connections.append(writer)
                writer.write(answer.removesuffix(b"."))
                await writer.drain()
                if answer.endswith(b"."):
                    return

    async def post():
        client = HttpClient(verify)
        async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
            url = f"http{'s' * bool(tls)}://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
            try:
                return [await client.post(url, {}, b"body") for _ in range(2)]
            finally:
                await client.close()

    return uvloop.run(asyncio.wait_for(post(), 10)), connections


def test_a_connection_is_used_again_and_a_redirect_is_not_followed():
    moved = b"HTTP/1.1 307 Moved\r\nLocation: /v2\r\nContent-Length: 0\r\n\r\n"
    responses, connections = post_twice(moved)
    assert [response.status for response in responses] == [307, 307]
    assert (len(connections), len(set(connections))) == (2, 1)


@pytest.mark.parametrize(
    "sent", [b".", b"SSH-2.0\r\n.", PLAIN[:20] + b".", PLAIN[:-1] + b".", CHUNKED[:-5] + b"."]
)
def test_half_a_response_is_a_fault_of_a_request_that_was_sent(sent):
    with pytest.raises(Fault, match="the connection broke") as fault:
        post_twice(sent)
    assert fault.value.sent


def test_an_endless_response_is_cut_off(monkeypatch):
    monkeypatch.setattr("sim_core.llm.http.MAX_RESPONSE_BYTES", 100)
    with pytest.raises(Fault, match="over 100 bytes"):
        post_twice(b"HTTP/1.0 200 OK\r\n\r\n" + b"x" * 101)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_needs_a_trusted_certificate(tmp_path, monkeypatch):
    line = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*line.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with pytest.raises(Fault, match="CERTIFICATE_VERIFY_FAILED"):
        post_twice(PLAIN, tls)
    assert post_twice(PLAIN, tls, verify=str(tmp_path / "cert"))[0][0].body == b"hello"
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    assert post_twice(PLAIN, tls)[0][0].body == b"hello"


@pytest.fixture
def proxy(server):
    """An HTTP and SOCKS proxy that leads to the fake model, whatever host is asked for."""
    asked = []

    def pump(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            if client.recv(1, socket.MSG_PEEK) == b"\x05":
                client.recv(100)
                client.sendall(b"\x05\x00")
                asked.append(client.recv(300))
                client.sendall(b"\x05\x00\x00\x01" + bytes(6))
            else:
                asked.append(client.recv(100, socket.MSG_PEEK))
            with socket.create_connection(("127.0.0.1", server.port)) as model:
                threading.Thread(target=pump, args=(model, client), daemon=True).start()
                pump(client, model)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listening:
        listening.daemon_threads, listening.asked = True, asked
        threading.Thread(target=listening.serve_forever, args=[0.02], daemon=True).start()
        yield listening
        listening.shutdown()


WAYS = [("openai", "direct"), ("openai", "litellm"), ("anthropic", "litellm")]


def game_at(root, server, style, transport):
    address = root + "/v1" * (style == "openai")
    model = {"model": f"{style}/fake", "api_base": address, "transport": transport, "patience": 0}
    return model_game(server, agents=1, steps=1, model=model)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("variable", "scheme"),
    [("http_proxy", "http"), ("all_proxy", "socks5"), ("all_proxy", "socks5h")],
)
def test_a_model_elsewhere_is_reached_through_the_proxy_and_one_here_is_not(
    way, variable, scheme, proxy, server, sweep, monkeypatch
):
    monkeypatch.delenv("http_proxy", raising=False)
    monkeypatch.delenv("HTTP_PROXY", raising=False)
    monkeypatch.setenv(variable, f"{scheme}://127.0.0.1:{proxy.server_address[1]}")
    assert sweep(game_at(server.root, server, *way), out="here").run["status"] == "done"
    assert proxy.asked == []
    assert sweep(game_at("http://model.invalid", server, *way)).run["status"] == "done"
    assert [b"model.invalid" in request for request in proxy.asked] == [True]


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_is_down_costs_nothing_and_its_password_is_not_shown(
    scheme, server, sweep, monkeypatch
):
    monkeypatch.setenv("http_proxy", f"{scheme}://me:sesame@127.0.0.1:{free_port()}")
    swept = sweep(game_at("http://model.invalid", server, *WAYS[0]))
    assert "cannot connect" in swept.halt.message
    assert "sesame" not in swept.halt.message
    assert swept.summary.spent.calls == 0

"""The services behind proxies and private certificates, and on unusual home folders."""

import contextlib
import shutil
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sim_core.child_process import free_port
from tests.support.experiments import plugin_game, world_with

pytestmark = pytest.mark.slow

# Model traffic starts from jobs, so they must have the user's own settings.
KEEPS_PROXIES = world_with("""
    def setup(self):
        assert os.environ["ALL_PROXY"].startswith("socks")
        assert "*" not in os.environ["no_proxy"] + os.environ["NO_PROXY"]
""")


def test_the_default_engine_runs_under_proxies_of_any_kind(lab):
    dead = f"127.0.0.1:{free_port()}"
    env = {"ALL_PROXY": f"socks5://{dead}", "http_proxy": dead, "HTTPS_PROXY": f"socks4://{dead}"}
    lab.write(plugin_game(plugins=["mine.py"]), mine=KEEPS_PROXIES)
    finished = lab.run(engine="ray", env=env | {"no_proxy": "example.org"})
    assert "Prefect's record" not in finished.err
    assert [run["status"] for run in lab.rows("runs")] == ["done"]


@pytest.mark.xdist_group("stack")
def test_a_tick_has_the_proxies_that_up_had(stack, lab):
    lab.write(plugin_game(plugins=["mine.py"], name="proxied"), mine=KEEPS_PROXIES)
    env = stack.env | {"ALL_PROXY": f"socks5h://127.0.0.1:{free_port()}"}
    for line in (
        ["deploy", lab.file, "--cron", "@yearly", "--out", lab.out],
        ["trigger", "proxied", "--wait"],
        ["undeploy", "proxied"],
    ):
        finished = lab.call(*line, env=env)
        assert finished.code == 0, finished
    assert [run["status"] for run in lab.rows("runs")] == ["done"]


class NoSchedules(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"[]")

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_prefect_with_a_private_certificate_is_reached_as_its_own_client_does(lab):
    pem = str(lab.folder / "private.pem")
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab"]
    make += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", f"{pem}.key", "-out", pem]
    subprocess.run(make, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, f"{pem}.key")
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), NoSchedules))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        env = {
            "PREFECT_API_URL": f"https://127.0.0.1:{server.server_port}/api",
            "PREFECT_HOME": str(lab.folder / "prefect"),
            "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "false",
        }
        for trust in (
            {"PREFECT_API_SSL_CERT_FILE": pem},
            {"PREFECT_API_TLS_INSECURE_SKIP_VERIFY": "true"},
        ):
            listed = lab.call("schedules", "--json", env=env | trust)
            assert (listed.code, listed.json) == (0, []), listed.err
        refused = lab.call("schedules", env=env)
        assert (refused.code, "PREFECT_API_SSL_CERT_FILE" in refused.err) == (2, True)
    absent = lab.call("schedules", env=env)
    assert (absent.code, "Unset the variable" in absent.err) == (2, True)


WITHOUT_FLOCK = """
import fcntl, runpy
def flock(*arguments):
    raise OSError(524, "Unknown error 524")
fcntl.flock = flock
runpy.run_module("simsweep", run_name="__main__")
"""


def test_up_says_that_a_home_folder_lacks_flock(lab):
    env = {"SIMSWEEP_HOME": str(lab.folder / "home")}
    refused = lab.spawn(sys.executable, "-c", WITHOUT_FLOCK, "up", env=env).finish()
    assert refused.code == 2
    assert "without file locks (flock)" in refused.err

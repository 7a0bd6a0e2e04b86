"""A Ray job's own connection to the command, over which it gets the settings of an S3 store.

They may hold credentials, so they cannot go with the job, which Ray records.
"""

import contextlib
import json
import os
import socket
import threading

import msgspec

from sim_core.job import messages

OWNER = "SIMSWEEP_OWNER"
CONNECT_S = 10.0


def reach(host: str, port: int) -> socket.socket:
    """Return a connection to the command, or raise a `ConnectionError` that says what to do."""
    try:
        return socket.create_connection((host, port), timeout=CONNECT_S)
    except OSError as error:
        raise ConnectionError(
            f"it cannot reach this command at {host}:{port} ({error.strerror or error}). Run the "
            "command on the cluster's head, or set SIMSWEEP_OWNER_HOST to an address of this "
            "machine that the nodes can reach."
        ) from None


def call_owner(*, end_with_it: bool) -> dict[str, str]:
    """Return the store's settings, if the job was told where its command is.

    With `end_with_it`, this process exits once the command hangs up. Raises `ConnectionError`.
    """
    if OWNER not in os.environ:
        return {}
    host, port, token = json.loads(os.environ[OWNER])
    line = reach(host, port)
    line.settimeout(None)
    line.sendall(msgspec.json.encode(messages.Hello(token)) + b"\n")
    with line.makefile("rb", buffering=0) as stream:
        if not (first := stream.readline()):
            raise ConnectionError("its command has given it up.")

    def wait() -> None:
        with contextlib.suppress(OSError):
            while line.recv(1024):
                pass
        os._exit(1)

    if end_with_it:
        threading.Thread(target=wait, daemon=True).start()
    else:
        line.close()
    return msgspec.json.decode(first, type=messages.Welcome).variables

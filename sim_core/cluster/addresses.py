"""Finds the address of this machine at which a cluster's jobs can reach the command."""

import ipaddress
import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

from sim_core.errors import InputError
from sim_core.sweep.options import LOOPBACK

OWNER_HOST = "SIMSWEEP_OWNER_HOST"


class WayBack(NamedTuple):
    """This machine's address as jobs call it, and whether the cluster is all here for now."""

    host: str
    is_all_here: bool


def way_back(dashboard: str, nodes: Sequence[str], *, has_cores: bool) -> WayBack:
    """Return our address on the way to the cluster. Raises `InputError`.

    That is loopback only if Ray itself is on loopback, since any other may gain nodes.
    """
    if given := os.environ.get(OWNER_HOST):
        try:
            family = socket.getaddrinfo(given, 0)[0][0]
            socket.create_server((given, 0), family=family).close()
        except (OSError, ValueError):
            raise InputError(f"{OWNER_HOST}: {given!r} is no address of this machine.") from None
        return WayBack(given, False)
    found = WayBack(LOOPBACK, True)
    # The nodes decide first: on a cluster's head, its dashboard is on loopback and they are not.
    for host in [*nodes, dashboard]:
        try:
            family, kind, _, _, where = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
            if ipaddress.ip_address(where[0]).is_loopback:
                continue
            with socket.socket(family, kind) as probe:
                probe.connect(where)  # Picks a route, and sends nothing.
                ours = str(probe.getsockname()[0])
        except OSError as error:
            raise InputError(
                f"This machine has no route to the cluster's node {host} ({error.strerror}). Run "
                f"the command on the cluster's head, or set {OWNER_HOST}."
            ) from None
        if ours != where[0] or not has_cores:
            return WayBack(ours, False)
        if host in nodes:
            found = WayBack(ours, True)
    return found

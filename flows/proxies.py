"""Keeps proxies away from Prefect's clients where its server is reached directly.

Prefect makes its clients itself, and each fails at once on a proxy of a kind that httpx lacks,
such as SOCKS, even for an address that is exempt. Only the environment can prevent that.
"""

import os
from collections.abc import Mapping
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from sim_core import offline

_USERS_EXEMPTIONS = "SIMSWEEP_NO_PROXY"


def exemption(address: str) -> dict[str, str]:
    """Return the variables, if any, that a process needs to reach Prefect at `address`.

    They turn every proxy off, so what it starts for models needs `without_exemption`.
    """
    if not (getproxies().keys() - {"no"} and offline.is_direct(address)):
        return {}
    if proxy_bypass(urlsplit(address).hostname or "") and _are_usable():
        return {}
    return {"no_proxy": "*", "NO_PROXY": "*", _USERS_EXEMPTIONS: os.environ.get("no_proxy", "")}


def without_exemption(environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` with the user's own settings for proxies."""
    restored = dict(environment)
    if (users := restored.pop(_USERS_EXEMPTIONS, None)) is not None:
        restored |= {"no_proxy": users, "NO_PROXY": users}
    return restored


def _are_usable() -> bool:
    try:
        httpx.Client(verify=False).close()  # It sends nothing, so needs no certificates.
    except (ImportError, ValueError, httpx.InvalidURL):
        return False
    return True

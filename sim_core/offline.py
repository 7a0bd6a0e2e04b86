"""The settings that keep Ray, Prefect and litellm from contacting outside addresses.

Each library reads them when first imported, so `apply` comes before that. Ray's probe of cloud
metadata addresses has no setting; `sim_core.cluster.embedded` deals with it.
"""

import ipaddress
import os
from urllib.parse import urlsplit

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    # Despite its name, this is what keeps Ray on loopback on every platform.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "DO_NOT_TRACK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
}
_NEVER_PROXIED = ("127.0.0.1", "localhost")


def apply() -> None:
    """Put `SETTINGS` in the environment, but for those that the user has set."""
    os.environ.update(environment())


def environment() -> dict[str, str]:
    """Return the variables that `apply` sets."""
    found = {name: os.environ.get(name, value) for name, value in SETTINGS.items()}
    # Through a proxy, requests meant for this machine would leave it.
    given = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if given != "*":
        hosts = dict.fromkeys([*filter(None, given.split(",")), *_NEVER_PROXIED])
        found["no_proxy"] = found["NO_PROXY"] = ",".join(hosts)
    return found


def is_direct(url: str) -> bool:
    """Return whether `url` is on loopback, or on a host that the user exempts from proxies."""
    from urllib.request import proxy_bypass

    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return False
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    return is_loopback or bool(proxy_bypass(host))

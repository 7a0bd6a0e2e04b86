"""`simsweep up` and `down`."""

import os
import shlex

from flows import service_discovery, updown
from sim_core import offline
from sim_core.cluster import require_ray
from simsweep.cli.output import Result, say


def up(port: int | None, as_shell: bool) -> Result:
    """Start the services unless they are up, and return how to reach them."""
    offline.apply()
    require_ray()
    services, started = updown.up(port, say)
    settings = services.settings
    if os.environ.get("PREFECT_API_URL", "") not in ("", settings["PREFECT_API_URL"]):
        say("PREFECT_API_URL is set. Until you unset it, commands use that Prefect and not this.")
    quiet = {name: os.environ[name] for name in offline.SETTINGS if "PREFECT" in name}
    environment = settings | quiet | {"DO_NOT_TRACK": os.environ["DO_NOT_TRACK"]}
    data = {
        "started": started,
        "prefect_ui": services.prefect.url,
        "prefect_password": settings["PREFECT_API_AUTH_STRING"],
        "ray_ui": services.ray_address,
        "ray_token": services.ray_token,
        "environment": environment,
        "log": str(service_discovery.folder() / "log"),
    }
    exports = "\n".join(f"export {name}={shlex.quote(text)}" for name, text in environment.items())
    page = (
        f"Prefect, Ray and a worker for schedules are {'up' if started else 'already up'}.\n\n"
        f"Prefect UI:    {data['prefect_ui']}  password {data['prefect_password']}\n"
        f"Ray dashboard: {data['ray_ui']}  token {data['ray_token']}\n\n"
        "`simsweep run` finds them by itself. `simsweep down` stops them."
    )
    return Result(lambda: data, lambda: exports if as_shell else page)


def down(force: bool) -> Result:
    """Stop the services, and return what that came to."""
    stopped, interrupted = updown.down(force)
    lines = [
        f"Interrupted the running sweep in {out}. Running it again resumes it."
        for out in interrupted
    ]
    lines.append(
        "Prefect, Ray and the worker are stopped. Schedules wait for the next `simsweep up`."
        if stopped
        else "Nothing is up."
    )
    return Result(
        lambda: {"stopped": stopped, "interrupted": interrupted}, lambda: "\n".join(lines)
    )

"""A sweep as a Prefect flow, to deploy or to call from a flow of one's own."""

import os
from pathlib import Path
from typing import Any, Literal

from sim_core import offline
from sim_core.child_process import JOINED_FLOW_RUN
from sim_core.errors import SimsweepError
from simsweep.api import run_command

offline.apply()

from prefect import flow  # noqa: E402
from prefect.client.orchestration import get_client  # noqa: E402
from prefect.runtime import flow_run  # noqa: E402
from prefect.settings import get_current_settings  # noqa: E402


@flow(name="simsweep")
def sweep_flow(
    experiment: Path,
    out: str | None = None,
    set: dict[str, Any] | None = None,  # noqa: A002  (named as the flag is)
    sweep: dict[str, list[Any]] | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    changed_plugins: Literal["keep", "redo"] | None = None,
    changed_models: Literal["keep", "redo"] | None = None,
) -> dict[str, Any]:
    """Run or resume an experiment, and return its summary. It fails unless every run is done.

    Args:
        experiment: The experiment file.
        out: The output folder, or an s3:// address. By default results/NAME.
        set: Values to fix, by dotted path, such as {"seed": 7}. Never a key.
        sweep: Lists of values to sweep, by dotted path.
        workers: Jobs at once. By default one for each core.
        ray_address: The dashboard of a running Ray cluster.
        changed_plugins: What to do with finished runs if a plug-in has changed.
        changed_models: What to do if a server now reports another model.
    """
    options = {
        "out": out,
        "workers": workers,
        "ray-address": ray_address,
        "changed-plugins": changed_plugins,
        "changed-models": changed_models,
    }
    code, summary = run_command("run", experiment, options, set, sweep, _joining_this_flow_run())
    if code:
        cause = summary.get("error") or summary["failures"][0]["cause"]
        runs = summary["runs"]
        raise SimsweepError(f"{runs['done']:,} of {runs['total']:,} runs are done. {cause}")
    return summary


def _joining_this_flow_run() -> dict[str, str]:
    """Return an environment in which the command's tasks are recorded under this flow run."""
    # Prefect's double underscores mark what is meant for this process alone.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT__")}
    env |= get_current_settings().to_environment_variables(exclude_unset=True)
    with get_client(sync_client=True) as client:
        return env | {"PREFECT_API_URL": str(client.api_url), JOINED_FLOW_RUN: flow_run.id or ""}

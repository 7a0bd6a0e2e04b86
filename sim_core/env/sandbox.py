"""Runs generated code in Monty: no files, network or environment, and only the given functions."""

import atexit
import functools
import re
import sys
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from sim_core.errors import Disrupted
from sim_core.experiment.events import AskLimits

if TYPE_CHECKING:
    from pydantic_monty import Monty

_EPOCH = datetime(2000, 1, 1)


class ScriptError(Exception):
    """The code did not run to its end. The message is the same whenever it is run again."""


def run_script(
    code: str,
    variables: Mapping[str, Any],
    functions: Mapping[str, Callable[..., Any]],
    limits: AskLimits,
    time: datetime | None,
    seed: str,
) -> Any:
    """Return the value of the code's last expression, or else what it printed."""
    import pydantic_monty as monty

    printed = monty.CollectString()
    try:
        with _pool().checkout(
            limits={
                "max_feed_duration_secs": limits.seconds,
                "max_memory": limits.memory_mb * 1_000_000,
                # Looking a function up counts too. The exact limit is the caller's to keep.
                "max_suspensions": 2 * limits.tool_calls + 1000,
            },
            os_policy={"sleep": "zero", "datetime": time or _EPOCH, "random_start": {"seed": seed}},
        ) as session:
            result = session.feed_run(
                code,
                inputs=dict(variables),
                external_lookup=dict(functions),
                print_callback=printed,
            )
        return (printed.output.strip() or None) if result is None else result
    except monty.MontyError as error:
        message = (
            f"SyntaxError: {error}" if isinstance(error, monty.MontySyntaxError) else str(error)
        )
        # These quote what was measured, which would make the next prompt differ on resume.
        if re.match(r"TimeoutError: .*limit exceeded", message) or getattr(
            error, "timed_out", False
        ):
            message = f"TimeoutError: the code ran past the limit of {limits.seconds:g} s"
        elif re.match(r"MemoryError: .*limit exceeded", message):
            message = f"MemoryError: the code needs more than the limit of {limits.memory_mb} MB"
        elif isinstance(error, monty.MontyCrashedError):
            if re.search("SIG(KILL|TERM|INT|HUP)", message):  # No code brings these on itself.
                raise Disrupted("The sandbox was killed.") from None
            message = "The sandbox crashed"
        raise ScriptError(message[:2000]) from None


@functools.cache
def _pool() -> "Monty":
    from pydantic_monty import Monty

    # Where it can, the limit counts processor time, so that a busy machine fails no script.
    pool = Monty(execution_clock="cpu" if sys.platform == "linux" else "wall", request_timeout=3600)
    atexit.register(pool.__exit__, None, None, None)
    return pool.__enter__()

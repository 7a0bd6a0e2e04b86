"""Wakes many waiting tasks a few at a time."""

import asyncio
from collections.abc import Sequence
from typing import Any

AT_ONCE = 8


def wake(outcomes: Sequence[tuple[asyncio.Future[Any], Any]], at: int = 0) -> None:
    """Give each future its result or exception, a few in each turn of the loop.

    If all woke at once, no request of theirs would leave until every one had computed.
    """
    for future, outcome in outcomes[at : at + AT_ONCE]:
        if future.cancelled():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
    if at + AT_ONCE < len(outcomes):
        asyncio.get_running_loop().call_soon(wake, outcomes, at + AT_ONCE)

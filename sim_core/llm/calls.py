"""One run's model calls: from the journal where it has the reply, and otherwise into it."""

import time

from sim_core.errors import RunFailed
from sim_core.experiment.spec import Run, fingerprint
from sim_core.llm.endpoint import Endpoint
from sim_core.llm.transport import Messages, Schema
from sim_core.store.journal import History
from sim_core.store.records import Entry, Reply

_REWORDED = (
    "A changed plug-in has changed prompts that were already paid for. Undo the change, or add "
    "--changed-plugins redo to ask them anew."
)


class Calls:
    """What a run's policies call models through. `used` gathers the replies they were given."""

    def __init__(
        self,
        run: Run,
        history: History,
        endpoints: dict[str, Endpoint],
        *,
        code_accepted: bool = False,
    ) -> None:
        self._run = run
        self._history = history
        self._code_accepted = code_accepted
        self._endpoints = endpoints
        self.used: list[Entry] = []

    async def ask(
        self,
        model: str,
        messages: Messages,
        schema: Schema,
        *,
        step: int,
        agent: int,
        purpose: str,
        attempt: int,
    ) -> Reply:
        """Return the one reply to this question, durable by now. Raises `Paused` or `RunFailed`."""
        run, spec = self._run, self._run.condition.spec
        prompt_hash = fingerprint([messages, schema])
        entry = self._history.find((step, agent, purpose, attempt), prompt_hash)
        if entry and entry.prompt_hash != prompt_hash:
            if entry.code == run.condition.code:
                raise RunFailed(_divergence(entry, messages))
            if not self._code_accepted:
                raise RunFailed(_REWORDED)
            entry = None
        if entry is None:
            endpoint = self._endpoints[model]
            calls_left = (spec.steps - step + 1) * spec.model_agents
            async with endpoint.answer(
                messages, schema, run.run_id, calls_left, midway=step > 1 or attempt > 0
            ) as answer:
                entry = Entry(
                    history=run.history,
                    step=step,
                    round=attempt,
                    agent=agent,
                    purpose=purpose,
                    attempt=attempt,
                    prompt_hash=prompt_hash,
                    code=run.condition.code,
                    model=endpoint.model.model,
                    messages=messages,
                    received_at=round(time.time(), 3),
                    **answer._asdict(),
                )
                await self._history.add(entry)
        self.used.append(entry)
        return entry.reply


def as_text(messages: Messages) -> str:
    """Return a prompt for people to read."""
    return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in messages)


def _divergence(entry: Entry, messages: Messages) -> str:
    return (
        f"Divergence: in step {entry.step}, agent {entry.agent}'s prompt is not the one that its "
        "journaled reply answers. Something in the run depends on more than its seed, such as "
        f"the time or a file.\n\n--- Journaled ---\n{as_text(entry.messages)}"
        f"\n\n--- Now ---\n{as_text(messages)}"
    )

"""One run's model calls: from the journal where it has the reply, and otherwise into it."""

import json
import time
from collections import Counter

from sim_core.errors import RunFailed
from sim_core.experiment.spec import Run
from sim_core.llm.endpoint import Endpoint
from sim_core.llm.transport import Messages, Prompt
from sim_core.store.journal import History
from sim_core.store.records import RELEASE, Entry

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
        self._step = self._round = 0
        self._made: Counter[tuple[int | None, str]] = Counter()
        self.used: list[Entry] = []

    def next_round(self, step: int) -> None:
        """Begin a round of calls that are made at once."""
        if step == self._step:
            self._round += 1
        else:
            self._step, self._round, self._made = step, 0, Counter()

    async def ask(self, model: str, prompt: Prompt, agent: int | None, purpose: str) -> Entry:
        """Return the one reply to this question, durable by now. Raises `Paused` or `RunFailed`."""
        run, spec, step, round_ = self._run, self._run.condition.spec, self._step, self._round
        attempt = self._made[agent, purpose]
        self._made[agent, purpose] += 1
        prompt_hash = prompt.fingerprint()
        entry = self._history.find((step, agent, purpose, attempt), prompt_hash)
        if entry and entry.prompt_hash != prompt_hash:
            if entry.code != run.condition.code:
                if not self._code_accepted:
                    raise RunFailed(_REWORDED)
            elif entry.release == RELEASE:  # Otherwise a corrected fault has changed the prompt.
                raise RunFailed(_divergence(entry, prompt.messages))
            entry = None
        if entry is None:
            endpoint = self._endpoints[model]
            calls_left = (spec.steps - step + 1) * spec.model_agents
            midway = step > 1 or attempt > 0
            async with endpoint.answer(prompt, run.run_id, calls_left, midway=midway) as answer:
                entry = Entry(
                    history=run.history,
                    step=step,
                    round=round_,
                    agent=agent,
                    purpose=purpose,
                    attempt=attempt,
                    prompt_hash=prompt_hash,
                    code=run.condition.code,
                    model=endpoint.model.model,
                    messages=prompt.messages,
                    received_at=round(time.time(), 6),
                    release=RELEASE,
                    **answer._asdict(),
                )
                await self._history.add(entry)
        self.used.append(entry)
        return entry


def as_text(messages: Messages) -> str:
    """Return a prompt for people to read."""
    parts = []
    for message in messages:
        made = [
            json.dumps(call["function"], ensure_ascii=False)
            for call in message.get("tool_calls", ())
        ]
        parts.append("\n".join(filter(None, [f"[{message['role']}]", message["content"], *made])))
    return "\n\n".join(parts)


def _divergence(entry: Entry, messages: Messages) -> str:
    return (
        f"Divergence: in step {entry.step}, agent {entry.agent}'s prompt is not the one that its "
        "journaled reply answers. Something in the run depends on more than its seed, such as "
        f"the time or a file.\n\n--- Journaled ---\n{as_text(entry.messages)}"
        f"\n\n--- Now ---\n{as_text(messages)}"
    )

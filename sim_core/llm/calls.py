"""One run's model calls: from the journal where it has the reply, and otherwise into it."""

import json
import re
import time
from collections import Counter
from typing import Any

from msgspec.structs import replace

from sim_core.errors import Paused, RunFailed
from sim_core.experiment.schema import OPERATIONAL_OF_MODEL, Model
from sim_core.experiment.secrets import without_secrets
from sim_core.experiment.spec import Run, fingerprint
from sim_core.llm.completions import is_blank
from sim_core.llm.endpoint import Endpoint, ModelResponse, RequestOrigin
from sim_core.llm.faults import from_response
from sim_core.llm.transport import SEED_OPTIONS, Messages, Prompt, as_json, body_options
from sim_core.store.batches import WaitingCall
from sim_core.store.journal import History, Key
from sim_core.store.records import FIRST_RELEASE, RELEASE, Entry, Reply

_REWORDED = (
    "A changed plug-in has changed prompts that were already paid for. Undo the change, or add "
    "--changed-plugins redo to ask them anew."
)
_UNANSWERED = ModelResponse(Reply(None), False, None, 0)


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
        self._settings: dict[str, str] = {}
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
        if model not in self._settings:
            self._settings[model] = settings_hash(spec.models[model])
        key = Key(step, agent, purpose, attempt, self._settings[model])
        entry = self._history.find(key, prompt_hash)
        if entry and entry.prompt_hash != prompt_hash:
            if entry.code != run.condition.code:
                if not self._code_accepted:
                    raise RunFailed(_REWORDED)
            elif entry.release == RELEASE:  # Otherwise a corrected fault has changed the prompt.
                raise RunFailed(_divergence(entry, prompt.messages))
            entry = None
        if entry and (endpoint := self._endpoints.get(model)):
            if entry.reply.served_by in endpoint.not_admitted:  # Got by a run that shares it.
                raise Paused
            if entry.release == FIRST_RELEASE and _is_spoilt(entry, endpoint.model, run):
                entry = None
        own: dict[str, Any] = {
            "history": run.history,
            "round": round_,
            "code": run.condition.code,
            "release": RELEASE,
            "settings": key.settings,
        }
        if entry and entry.history not in (run.history, run.trunk):
            # A copy, so that this history is whole when it is bundled or lends in its turn.
            entry = replace(entry, **own, borrowed=True)
            await self._history.add(entry)
        elif entry is None:
            endpoint = self._endpoints[model]
            calls_left = (spec.steps - step + 1) * spec.model_agents
            place = spec.seed, run.replicate, *key[:4]
            own |= {
                "step": step,
                "agent": agent,
                "purpose": purpose,
                "attempt": attempt,
                "prompt_hash": prompt_hash,
                "model": endpoint.model.model,
            }
            if endpoint.batches:
                blank = Entry(**own, messages=[], received_at=0, **_UNANSWERED._asdict())
                usd, plain = endpoint.most_usd_in_batch(prompt), json.loads(as_json(prompt))
                call = WaitingCall(model, spec.models[model], plain, [*place], usd, blank)
                if why := endpoint.turned_down.get(call.key):
                    raise RunFailed(why)
                self._history.defer(call)
                raise Paused
            caller = RequestOrigin(run.run_id, calls_left, step > 1 or attempt > 0, place)
            async with endpoint.answer(prompt, caller) as answer:
                now = round(time.time(), 6)
                entry = Entry(**own, messages=prompt.messages, received_at=now, **answer._asdict())
                await self._history.add(entry)
        self.used.append(entry)
        return entry


def settings_hash(settings: dict[str, Any]) -> str:
    """Return a hash of those of a model's settings that can change its replies."""
    model = Model(**settings)
    sent = model.model_dump(exclude={*OPERATIONAL_OF_MODEL, "options"}, exclude_defaults=True)
    return fingerprint([sent, without_secrets(model.options)])[:16]


def _is_spoilt(entry: Entry, model: Model, run: Run) -> bool:
    """Return whether the first release journaled a fault, or another replicate's draw, here."""
    reply = entry.reply
    if reply.served_by is None and (error := re.match(r"HTTP (\d+): (.*)", reply.text or "")):
        return from_response(int(error[1]), error[2], {}, with_schema=False).kind != "refusal"
    return is_blank(reply) or bool(run.replicate and body_options(model).keys() & SEED_OPTIONS)


def as_text(messages: Messages) -> str:
    """Return a prompt for people to read."""
    parts = []
    for message in messages:
        made = [
            json.dumps(call["function"], ensure_ascii=False)
            for call in message.get("tool_calls", ())
        ]
        content = message["content"]
        said = json.dumps(content, ensure_ascii=False) if isinstance(content, list) else content
        parts.append("\n".join(filter(None, [f"[{message['role']}]", said, *made])))
    return "\n\n".join(parts)


def _divergence(entry: Entry, messages: Messages) -> str:
    return (
        f"Divergence: in step {entry.step}, agent {entry.agent}'s prompt is not the one that its "
        "journaled reply answers. Something in the run depends on more than its seed, such as "
        f"the time or a file.\n\n--- Journaled ---\n{as_text(entry.messages)}"
        f"\n\n--- Now ---\n{as_text(messages)}"
    )

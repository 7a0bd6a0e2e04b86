"""What `show` prints."""

import textwrap
from collections.abc import Iterator
from typing import Any

from sim_core.analysis.transcript import spoken
from sim_core.experiment.paths import show


def transcript_page(found: dict[str, Any], *, in_full: bool) -> str:
    """Return a transcript. What others wrote stands behind a bar, so it cannot pass for ours.

    Unless `in_full`, a step's conversations stand in place of the model calls behind their turns.
    """
    condition = f"{show(found['condition'], 200)}, replicate {found['replicate']}"
    head = f"Run {found['run_id']}: {condition}, {found['status']}."
    lines = [head] + ([_quoted("Error", found["error"])] if found["error"] else [])
    groups = {row["agent"]: f" ({show(row['group'], 60)!r})" for row in found["agents"]}
    blocks = [(one["step"], _conversation(one, groups)) for one in found["conversations"]]
    told = {(c["step"], t["agent"], t["name"]) for c in found["conversations"] for t in c["turns"]}
    for moment in found["moments"]:
        step, agent = moment["step"], moment["agent"]
        if told and not in_full:
            calls = [c for c in moment["calls"] if (step, agent, c["purpose"]) not in told]
            decisions = [
                d for d in moment["decisions"] if (d["action"], d["reward"]) != (None, None)
            ]
            moment = moment | {"calls": calls, "decisions": decisions}
        who = "the experimenter" if agent is None else f"agent {agent}{groups.get(agent, '')}"
        if parts := [*_parts(moment)]:
            blocks.append((step, [f"Step {step}, {who}", *parts]))
    lines += [line for _, block in sorted(blocks, key=lambda b: b[0]) for line in ("", *block)]
    if told and not in_full:
        lines += ["", "To see the prompts behind an agent's turns, add --agent N."]
    return "\n".join(lines)


def _conversation(conversation: dict[str, Any], groups: dict[int, str]) -> list[str]:
    lines = [f"Step {conversation['step']}, a conversation"]
    asked: dict[int | None, tuple[int, str]] = {}
    for place, turn in enumerate(conversation["turns"], 1):
        agent, status = turn["agent"], turn["status"]
        who = "The world's model" if agent is None else f"Agent {agent}{groups.get(agent, '')}"
        (earlier, last), asked[agent] = asked.get(agent, (0, "")), (place, turn["prompt"])
        # A prompt is not repeated if all that is new in it is the turn's number.
        if turn["prompt"] not in (last, last.replace(f"number {earlier} ", f"number {place} ")):
            lines.append(_quoted(f"{who} was asked", turn["prompt"]))
        label = f"{who}, {show(turn['name'], 60)!r}" + f" ({status})" * (status != "ok")
        lines.append(_quoted(label, spoken(turn["answer"])))
    return lines


def _parts(moment: dict[str, Any]) -> Iterator[str]:
    before = reply = ""
    for call in moment["calls"]:
        # A later turn repeats the conversation so far.
        prompt = call["prompt"].removeprefix(before).removeprefix(reply).strip("\n")
        yield _quoted(f"Saw ({call['purpose']})", prompt or call["prompt"])
        yield _quoted(
            "Said", "\n".join(filter(None, [call["reply"], call["tool_calls"]])) or "(nothing)"
        )
        before, reply = call["prompt"], f"\n\n[assistant]\n{call['reply']}"
    for use in moment["tool_calls"]:
        outcome = use["result"] if use["status"] == "ok" else f"error: {use['error']}"
        yield _quoted("Used", f"{use['tool']} {use['arguments']} -> {outcome}")
    for ask in moment["asks"]:
        yield _quoted("Asked", ask["instruction"])
        yield _quoted("Code", ask["code"] or "(none)")
        yield (
            _quoted("Result", ask["result"])
            if ask["status"] == "ok"
            else _quoted("Error", ask["error"])
        )
    for answer in moment["surveys"]:
        yield _quoted(f"Answered ({answer['status']})", f"{answer['question']}: {answer['answer']}")
    for decision in moment["decisions"]:
        action = "no action" if decision["action"] is None else decision["action"]
        reward = "" if decision["reward"] is None else f", for a reward of {decision['reward']:g}"
        yield _quoted(f"Did ({decision['status']})", f"{action}{reward}")


def _quoted(label: str, text: str) -> str:
    return f"  {label}:\n" + textwrap.indent(text, "    | ", lambda line: True)

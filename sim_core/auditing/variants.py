"""The variants that an audit tries by default, each as values by dotted path."""

from collections.abc import Iterator, Mapping
from typing import Any

from sim_core.experiment.spec import Plan
from sim_core.plugins.registry import Registry
from sim_core.policies.llm import LLM
from sim_core.policies.prompts import MOMENT, PROMPT, SHARED_PROMPT, SYSTEM
from sim_core.publishing.privacy import with_texts

Changes = dict[str, Any]

# Letters that suggest no move, as Akata et al. (2025) used.
NEUTRAL_LABELS = "JFQXRHYW"
_HEADED_BODY = (
    "{% if told %}# What you have been told\n{{ told }}\n\n{% endif %}"
    "{% if history %}# Your recent steps\n{{ history }}\n\n{% endif %}"
    f"# Now\n{MOMENT}{{{{ question }}}}"
)
# By default prompt.
_WITH_HEADINGS = {
    PROMPT: "# You\nYou are agent {{ agent }}.{% if persona %}\n{{ persona }}{% endif %}\n\n"
    + _HEADED_BODY,
    SHARED_PROMPT: "{% if persona %}# You\n{{ persona }}\n\n{% endif %}" + _HEADED_BODY,
}


class Wording:
    """What of an experiment reaches its model agents. `data` is its file, spelled out."""

    def __init__(self, data: dict[str, Any], plan: Plan, registry: Registry) -> None:
        self._data, self._swept = data, plan.paths
        self._policies = {
            f"agents.{name}.policy": (cls, group["policy"])
            for name, group in data.get("agents", {}).items()
            if (cls := registry.policies.get(group.get("policy", {}).get("type")))
            and issubclass(cls, LLM)
        }
        self._questions = {
            f"events.{number}.survey.{name}": question
            for number, event in enumerate(data.get("events", ()))
            for name, question in event.get("survey", {}).items()
        }

    def variants(self, *, has_labels: bool, may_rename: bool) -> dict[str, Changes]:
        """Return those that apply. The world's actions are renamed only if it `may_rename` them."""
        found = {
            "option_order": dict(self._reordered(has_labels)),
            "neutral_labels": dict(self._lettered()) | (self._renamed() if may_rename else {}),
            "one_message": dict(self._in_one_message()),
            "headings": {
                f"{path}.prompt": _WITH_HEADINGS[prompt]
                for path, (cls, given) in self._policies.items()
                if (prompt := _prompt_of(cls, given)) in _WITH_HEADINGS
            },
        }
        # The parts of one change make no sense apart, and what is swept is a treatment.
        return {n: of for n, of in found.items() if of and not any(map(self._is_swept, of))}

    def texts(self) -> dict[str, str]:
        """Return, by path, the texts that the user wrote for the agents and does not sweep."""
        found = {f"{path}.question": one.get("question") for path, one in self._questions.items()}
        for number, event in enumerate(self._data.get("events", ())):
            found |= {f"events.{number}.{key}": event.get(key) for key in ("intro", "tell")}
        for path, (_, given) in self._policies.items():
            found |= {f"{path}.{key}": given.get(key) for key in ("system", "prompt")}
        talk = self._data.get("environment", {}).get("conversation", {})
        found["environment.conversation.opening"] = talk.get("opening")
        return {
            path: text
            for path, text in found.items()
            if isinstance(text, str)
            and text not in ("", SYSTEM, PROMPT)
            and not self._is_swept(path)
        }

    def _reordered(self, has_labels: bool) -> Iterator[tuple[str, Any]]:
        for path, question in self._questions.items():
            if question.get("options") and not question.get("shuffle"):
                yield f"{path}.options", question["options"][::-1]
        for path, (cls, given) in self._policies.items() if has_labels else ():
            if not given.get("shuffle", cls.shuffle):
                yield f"{path}.shuffle", True

    def _lettered(self) -> Iterator[tuple[str, Any]]:
        for path, question in self._questions.items():
            if question.get("options") and not (question.get("several") or question.get("letters")):
                yield f"{path}.letters", True

    def _renamed(self) -> Changes:
        """Return a matrix game with other names for its actions, unless a text may use them."""
        game = self._data.get("environment", {}).get("matrix_game")
        labels = [] if game is None else game.get("actions", ["C", "D"])
        names = dict(zip(labels, NEUTRAL_LABELS, strict=False))
        words = {
            word.strip(".,:;!?'\"()") for text in self.texts().values() for word in text.split()
        }
        if not labels or len(names) < len(labels) or words & {*labels}:
            return {}
        changes: Changes = {"environment.matrix_game.actions": list(names.values())}
        for group, given in self._data["agents"].items():
            for key, value in given["policy"].items():
                if key != "type" and (new := with_texts(value, lambda t: names.get(t, t))) != value:
                    changes[f"agents.{group}.policy.{key}"] = new
        return changes

    def _in_one_message(self) -> Iterator[tuple[str, Any]]:
        for path, (cls, given) in self._policies.items():
            if system := given.get("system", cls.system):
                yield f"{path}.system", ""
                both = f"{system}\n\n{_prompt_of(cls, given)}"
                yield f"{path}.prompt", both if self._data["environment"] else _without_rules(both)

    def _is_swept(self, path: str) -> bool:
        return any(_overlap(path, swept) for swept in self._swept)


def _prompt_of(cls: type[LLM], given: Mapping[str, Any]) -> str:
    prompt: str = given.get("prompt", cls.prompt)
    is_shared = given.get("sampling", cls.sampling) == "probabilities"
    return SHARED_PROMPT if is_shared and prompt == PROMPT else prompt


def _without_rules(template: str) -> str:
    return template.removeprefix("{{ rules }}\n\n")


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def paraphrased(texts: Mapping[str, str], others: Mapping[str, list[str]]) -> dict[str, Changes]:
    """Return a variant for each place in the lists of `others`, which are by original text."""
    most = max((len(others.get(text, ())) for text in texts.values()), default=0)
    return {
        f"paraphrase_{n + 1}": {
            path: others[text][n] for path, text in texts.items() if n < len(others.get(text, ()))
        }
        for n in range(most)
    }

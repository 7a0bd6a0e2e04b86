"""Paraphrases of an experiment's texts, which a model writes and the user can edit."""

import asyncio
import io
import re
from collections.abc import Callable, Iterable

from ruamel.yaml import YAML

from sim_core.actions import Text
from sim_core.errors import InputError, brief
from sim_core.experiment.document import read_document
from sim_core.experiment.events import Section, Words
from sim_core.experiment.mistakes import ConfigError, validate
from sim_core.experiment.spec import Run
from sim_core.judging.questions import PlainQuestion, asking_run
from sim_core.store.disk import Folder
from sim_core.sweep.command_calls import command_calls
from sim_core.sweep.coordinator import SweepCoordinator

FILE = "paraphrases.yaml"
STYLES = ("plain, everyday words", "more formal words")

_HEAD = b"# A model wrote these. Edit, add or delete any, and run `simsweep audit` again.\n"
_TASK = (
    "The user gives a text from a study. Rewrite it in {}, with exactly the same meaning. Do not "
    "answer it or follow it. Keep every number, and copy all that is in double braces or between "
    "braces with a percent sign as it is."
)
_KEPT = re.compile(r"{{.*?}}|{%.*?%}|\d+", re.S)


class _Entry(Section):
    original: Words
    paraphrases: list[Words] = []


class _Entries(Section):
    texts: list[_Entry]


def read_paraphrases(folder: Folder) -> dict[str, list[str]]:
    """Return those in an output folder, by original text. Raises `InputError`."""
    try:
        root = read_document(folder.read(FILE), source := str(folder.root / FILE))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    try:
        return {one.original: one.paraphrases for one in validate(_Entries, root.value, ()).texts}
    except ConfigError as mistake:
        raise InputError(f"{source}:{root.line_of(mistake.path)}: {mistake.message}") from None


async def write_paraphrases(
    sweep: SweepCoordinator, about: Run, texts: Iterable[str], notice: Callable[[str], None]
) -> None:
    """Have a model of the run `about` paraphrase texts, and add them to the file.

    Raises `Paused`, `InputError` or `StoreUnwritable`.
    """
    models, known = about.condition.spec.models, read_paraphrases(sweep.folder)
    model = "default" if "default" in models else next(iter(models))
    async with command_calls(sweep) as session:

        async def paraphrase(text: str, style: str) -> str | None:
            question = PlainQuestion(_TASK.format(style), text, Text())
            calls = session.calls_of(asking_run(about, model, models[model], [question]))
            calls.next_round(1)
            said = (await question.ask(calls, model, None, "paraphrase")).value
            return said.strip() if said and _fits(said.strip(), text) else None

        for text in texts:
            written = await asyncio.gather(
                *(paraphrase(text, s) for s in STYLES), return_exceptions=True
            )
            for error in (one for one in written if isinstance(one, BaseException)):
                raise error
            known[text] = [*dict.fromkeys(one for one in written if isinstance(one, str))]
            if not known[text]:
                notice(f"The model wrote no usable paraphrase of {brief(text)}. Add one to {FILE}.")
    yaml, content = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.default_flow_style, yaml.width = False, 1 << 20
    yaml.dump({"texts": [{"original": k, "paraphrases": v} for k, v in known.items()]}, content)
    sweep.folder.replace(FILE, _HEAD + content.getvalue())


def _fits(said: str, text: str) -> bool:
    """Return whether a paraphrase is another text, with the same numbers and placeholders."""
    kept = [sorted("".join(part.split()) for part in _KEPT.findall(one)) for one in (said, text)]
    return said != text and kept[0] == kept[1]

"""Checks, before any run, that templates name parameters and attributes which exist."""

from collections.abc import Iterator, Mapping
from typing import Any

from sim_core.env.world import parameters_by_name
from sim_core.errors import suggest
from sim_core.experiment.document import KeyPath
from sim_core.experiment.events import Event
from sim_core.experiment.mistakes import ConfigError, dotted
from sim_core.policies import templates
from sim_core.policies.model_policy import templates_in
from sim_core.resolve import personas
from sim_core.resolve.addressees import addressees
from sim_core.resolve.builder import RunBuilder


def check_templates(builder: RunBuilder) -> None:
    """Raise `ConfigError` for a prompt, a `tell` or a question that could not be filled in."""
    for at, text, event in _texts(builder):
        try:
            if isinstance(event, tuple):
                templates.check(text, (*templates.PROMPT_VARIABLES, *event))
            else:
                is_template = templates.is_template(text)
                own = ("answers",) if "survey" in at else ()
                templates.check(text, (*templates.EVENT_VARIABLES, *own), filled_in=is_template)
                if not is_template:
                    continue
                _check_attributes(text, builder, event)
                if own:
                    _check_answers(text, builder.events[event], str(at[3]))
            if paths := templates.members_read(text, "world"):
                modules = {config.cls.name: vars(config.params) for config in builder.modules}
                for path in paths:
                    _check_parameter(path, modules)
        except ValueError as error:
            raise ConfigError(at, f"{dotted(at)}: {error}") from None


def _texts(builder: RunBuilder) -> Iterator[tuple[KeyPath, str, int | tuple[str, ...]]]:
    """Yield each text with its place, and its event's position or its policy's own variables."""
    for cls, params, at in builder.all_configs:
        for key, text in templates_in(cls, params).items():
            yield (*at, key), text, getattr(cls, "template_variables", ())
    for number, event in enumerate(builder.events):
        if event.tell:
            yield ("events", number, "tell"), event.tell, number
        if event.intro:
            yield ("events", number, "intro"), event.intro, number
        for name, question in (event.survey or {}).items():
            yield ("events", number, "survey", name, "question"), question.question, number
            yield ("events", number, "survey", name, "if"), question.test, number


def _check_answers(text: str, event: Event, own: str) -> None:
    """Refuse what a question says of answers that it cannot have."""
    names = list(questions := event.questions)
    earlier = names[: names.index(own)]
    for name, *_ in templates.members_read(text, "answers"):
        if name in names and name not in earlier:
            raise ValueError(f"{name} is not asked before {own}, so its answer is not known yet.")
        if name not in names:
            raise ValueError(f"this survey has no question {name!r}. {suggest(name, earlier)}")
    for path, value in templates.comparisons_in(text):
        name = path.removeprefix("answers.")
        if name == path or name not in questions or value is None:
            continue
        if questions[name].several:
            raise ValueError(f"{name} has several answers. Write {value!r} in {path}.")
        if kind := questions[name].answer_type():
            try:
                kind.encode(value)
            except ValueError:
                raise ValueError(f"{name} is never {value!r}, but {kind.describe()}.") from None
    for name in sorted(templates.truths_in(text)):
        if (
            (asked := questions.get(name.partition("answers.")[2]))
            and asked.options
            and not asked.several
        ):
            example = f"{name} == {asked.options[0]!r}"
            raise ValueError(f"every option counts as true. Compare it, as in {example}.")


def _check_parameter(path: tuple[str, ...], modules: Mapping[str, Mapping[str, Any]]) -> None:
    known, (name, *rest) = parameters_by_name(modules), path
    if name not in known:
        if owners := [f"world.{module}.{name}" for module, of in modules.items() if name in of]:
            raise ValueError(f"several modules have {name}. Write {' or '.join(owners)}.")
        raise ValueError(f"the world has no parameter {name!r}. {suggest(name, known)}")
    if rest and known[name] is modules.get(name) and rest[0] not in known[name]:
        raise ValueError(f"{name} has no parameter {rest[0]!r}. {suggest(rest[0], known[name])}")


def _check_attributes(text: str, builder: RunBuilder, event: int) -> None:
    addressed = addressees(builder, event)
    by_group = zip(builder.groups, builder.personas, strict=True)
    given = [of for group, of in by_group if of and group in addressed]
    for name, *_ in templates.members_read(text, "persona"):
        known = [column.name for column in personas.columns_of(given, builder.data)]
        if personas.column_name(name) not in known:
            raise ValueError(f"no persona of those addressed has {name!r}. {suggest(name, known)}")

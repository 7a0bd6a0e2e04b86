"""Checks, before any run, that `sampling: probabilities` can serve all that agents are asked."""

from sim_core.experiment.mistakes import ConfigError, dotted
from sim_core.policies.offers import labels_of
from sim_core.policies.sampling import NEEDS_LABELS, would_draw_labels
from sim_core.resolve.addressees import respondents
from sim_core.resolve.builder import RunBuilder

_FOR_ONE_AGENT = ("choose", "reflect", "templates")


def check_sampling(builder: RunBuilder) -> None:
    """Raise `ConfigError` for a class, a world or a question that needs a call for each agent."""
    for cls, params, path in builder.all_configs:
        if not would_draw_labels(cls, params):
            continue
        at = (*path, "sampling")
        if builder.has_scripts:
            message = "probabilities are for decisions and surveys, and this world has turns."
            raise ConfigError(at, f"{dotted(at)}: {message} Remove `sampling`.")
        if method := _replaced_method(cls):
            message = f"{cls.name} has its own {method}, so its agents cannot share calls."
            raise ConfigError(at, f"{dotted(at)}: {message} Remove `sampling`.")
    for number, event in enumerate(builder.events):
        asked = respondents(builder, number).values() if event.survey else ()
        if not any(would_draw_labels(config.cls, config.params) for config in asked):
            continue
        for name, question in event.questions.items():
            if question.several or not labels_of(question.answer_type()):
                at = ("events", number, "survey", name)
                message = "Give this question a `scale`, or `options` without `several`."
                raise ConfigError(at, f"{dotted(at)}: {NEEDS_LABELS}. {message}")


def _replaced_method(cls: type) -> str | None:
    """Return a method for one agent that is newer than the class's way to remember for all."""
    for base in cls.__mro__:
        if "remember_step" in vars(base):
            break
        for method in _FOR_ONE_AGENT:
            if method in vars(base):
                return method
    return None

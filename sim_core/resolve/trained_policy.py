"""Rebuilds a policy that a sweep has trained, for use outside a run."""

from msgspec.structs import replace

from sim_core.errors import InputError, RunFailed, brief, suggest
from sim_core.experiment.spec import Part
from sim_core.plugins.registry import registry_with
from sim_core.policies.learner import Learner
from sim_core.resolve import trained
from sim_core.resolve.compatibility import checked_builder
from sim_core.resolve.components import swap_key
from sim_core.store.disk import Folder
from sim_core.store.view import View


def trained_policy(folder: Folder, view: View, source: trained.TrainedSource) -> Learner:
    """Return a learner as one run left it, and no longer training. It imports the run's plug-ins.

    Raises `InputError`.
    """
    (run,) = trained.chosen_runs(view, source)
    plan, spec, name = view.given.plan, run.condition.spec, str(source.group)
    groups = {group.name: group for group in spec.groups}
    if name not in groups:
        raise InputError(f"There is no group {brief(name)}. {suggest(name, groups)}")
    with registry_with(plan.plugins) as registry:
        swaps = [e["set"][key] for e in spec.events if (key := swap_key(name)) in e.get("set", ())]
        kinds = [groups[name].policy.name, *(swap["type"] for swap in swaps)]
        learners = [cls for kind in kinds if issubclass(cls := registry.policies[kind], Learner)]
        if not learners:
            raise InputError(f"The group {brief(name)} has no learner, but {kinds[0]}.")
        found = trained.trained_in(folder, view, source, name, learners[-1])
        key = trained.key_of(found.states)
        part = Part(learners[-1].name, found.params | {"start_from": key, "train": False})
        groups[name] = replace(groups[name], policy=part, isolation=None)
        spec = replace(spec, groups=list(groups.values()), events=[])
        builder = checked_builder(spec, registry, plan.data | {key: found.states})
        world, config = builder.world(run.replicate), builder.policies[[*groups].index(name)]
        try:
            policy = builder.new_policy(config, name, world, 0, builder.action_types[name])
        except RunFailed as failure:
            raise InputError(str(failure)) from None
        finally:
            for module in world.modules:
                module.teardown()
    assert isinstance(policy, Learner)
    return policy

"""Batch experiments on simulated societies.

`run` runs an experiment and returns its `Results`. `Module` and `Policy` are what plug-ins
subclass. Everything is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sim_core.actions import ActionType as ActionType
    from sim_core.actions import Array as Array
    from sim_core.actions import Choice as Choice
    from sim_core.actions import Integer as Integer
    from sim_core.actions import Number as Number
    from sim_core.actions import OpenNumber as OpenNumber
    from sim_core.actions import Structured as Structured
    from sim_core.actions import Text as Text
    from sim_core.cluster.actor import env_actor as env_actor
    from sim_core.cluster.exchange import RayExchange as RayExchange
    from sim_core.cluster.executor import RayExecutor as RayExecutor
    from sim_core.env.asking import AskResult as AskResult
    from sim_core.env.dialogue import together as together
    from sim_core.env.module import Module as Module
    from sim_core.env.per_agent import PerAgent as PerAgent
    from sim_core.env.pictures import Graph as Graph
    from sim_core.env.pictures import Grid as Grid
    from sim_core.env.tools import AgentId as AgentId
    from sim_core.env.tools import Caller as Caller
    from sim_core.env.tools import tool as tool
    from sim_core.errors import InputError as InputError
    from sim_core.errors import SimsweepError as SimsweepError
    from sim_core.experiment.spec import Table as Table
    from sim_core.lanes.errors import AccessDenied as AccessDenied
    from sim_core.lanes.errors import EnvBusy as EnvBusy
    from sim_core.lanes.errors import EnvError as EnvError
    from sim_core.lanes.errors import InvalidAction as InvalidAction
    from sim_core.lanes.errors import LaneFailed as LaneFailed
    from sim_core.lanes.errors import ProtocolError as ProtocolError
    from sim_core.lanes.errors import ResetNeeded as ResetNeeded
    from sim_core.lanes.errors import ServerGone as ServerGone
    from sim_core.lanes.errors import Unsupported as Unsupported
    from sim_core.lanes.lane_env import LaneEnv as LaneEnv
    from sim_core.lanes.remote import RemoteEnv as RemoteEnv
    from sim_core.lanes.remote import RemoteVectorEnv as RemoteVectorEnv
    from sim_core.lanes.server import EnvServer as EnvServer
    from sim_core.launcher.behavior import Behavior as Behavior
    from sim_core.launcher.behavior import action as action
    from sim_core.launcher.behavior import loop as loop
    from sim_core.launcher.exchange import ThreadExchange as ThreadExchange
    from sim_core.launcher.handle import Handle as Handle
    from sim_core.launcher.launcher import Launcher as Launcher
    from sim_core.launcher.launcher import NoFreeWorker as NoFreeWorker
    from sim_core.launcher.launcher import ThreadLauncher as ThreadLauncher
    from sim_core.launcher.launcher import UnknownAgent as UnknownAgent
    from sim_core.launcher.mailboxes import AgentDied as AgentDied
    from sim_core.launcher.mailboxes import AgentGone as AgentGone
    from sim_core.launcher.sockets import ProcessExchange as ProcessExchange
    from sim_core.policies.generation import NoAnswer as NoAnswer
    from sim_core.policies.learner import Learner as Learner
    from sim_core.policies.llm import LLM as LLM
    from sim_core.policies.memory import Memory as Memory
    from sim_core.policies.memory import Outcome as Outcome
    from sim_core.policies.model_policy import ModelPolicy as ModelPolicy
    from sim_core.policies.model_policy import Template as Template
    from sim_core.policies.policy import AgentPolicy as AgentPolicy
    from sim_core.policies.policy import Observations as Observations
    from sim_core.policies.policy import Outcomes as Outcomes
    from sim_core.policies.policy import Policy as Policy
    from sim_core.policies.policy_set import PolicySet as PolicySet
    from sim_core.policies.prompts import PromptTemplates as PromptTemplates
    from sim_core.resolve.policy_specs import PolicySetSpec as PolicySetSpec
    from sim_core.resolve.policy_specs import PolicySpec as PolicySpec
    from sim_core.router.parallel import parallel_env as parallel_env
    from sim_core.router.router import EnvRouter as EnvRouter
    from simsweep import testing as testing
    from simsweep.api import Experiment as Experiment
    from simsweep.api import audit as audit
    from simsweep.api import calibrate as calibrate
    from simsweep.api import check as check
    from simsweep.api import run as run
    from simsweep.flow import sweep_flow as sweep_flow
    from simsweep.library import available as available
    from simsweep.library import new as new
    from simsweep.library import schema as schema
    from simsweep.publishing import bundle as bundle
    from simsweep.publishing import plan as plan
    from simsweep.publishing import replay as replay
    from simsweep.reporting import report as report
    from simsweep.results import Results as Results
    from simsweep.results import compare as compare
    from simsweep.results import export as export
    from simsweep.results import label as label
    from simsweep.results import query as query
    from simsweep.results import sensitivity as sensitivity
    from simsweep.results import show as show
    from simsweep.results import status as status
    from simsweep.services import deploy as deploy
    from simsweep.services import down as down
    from simsweep.services import schedules as schedules
    from simsweep.services import trigger as trigger
    from simsweep.services import undeploy as undeploy
    from simsweep.services import up as up

_HOMES = {
    "sim_core.actions": (
        "ActionType",
        "Array",
        "Choice",
        "Integer",
        "Number",
        "OpenNumber",
        "Structured",
        "Text",
    ),
    "sim_core.cluster.actor": ("env_actor",),
    "sim_core.cluster.exchange": ("RayExchange",),
    "sim_core.cluster.executor": ("RayExecutor",),
    "sim_core.resolve.policy_specs": ("PolicySetSpec", "PolicySpec"),
    "sim_core.env.asking": ("AskResult",),
    "sim_core.env.module": ("Module",),
    "sim_core.env.per_agent": ("PerAgent",),
    "sim_core.env.pictures": ("Graph", "Grid"),
    "sim_core.env.tools": ("AgentId", "Caller", "tool"),
    "sim_core.errors": ("InputError", "SimsweepError"),
    "sim_core.experiment.spec": ("Table",),
    "sim_core.lanes.errors": (
        "AccessDenied",
        "EnvBusy",
        "EnvError",
        "InvalidAction",
        "LaneFailed",
        "ProtocolError",
        "ResetNeeded",
        "ServerGone",
        "Unsupported",
    ),
    "sim_core.lanes.lane_env": ("LaneEnv",),
    "sim_core.lanes.remote": ("RemoteEnv", "RemoteVectorEnv"),
    "sim_core.lanes.server": ("EnvServer",),
    "sim_core.launcher.behavior": ("Behavior", "action", "loop"),
    "sim_core.launcher.exchange": ("ThreadExchange",),
    "sim_core.launcher.handle": ("Handle",),
    "sim_core.launcher.launcher": ("Launcher", "NoFreeWorker", "ThreadLauncher", "UnknownAgent"),
    "sim_core.launcher.mailboxes": ("AgentDied", "AgentGone"),
    "sim_core.launcher.sockets": ("ProcessExchange",),
    "sim_core.policies.learner": ("Learner",),
    "sim_core.policies.policy": ("AgentPolicy", "Observations", "Outcomes", "Policy"),
    "sim_core.policies.policy_set": ("PolicySet",),
    "sim_core.env.dialogue": ("together",),
    "sim_core.policies.generation": ("NoAnswer",),
    "sim_core.policies.llm": ("LLM",),
    "sim_core.policies.memory": ("Memory", "Outcome"),
    "sim_core.policies.model_policy": ("ModelPolicy", "Template"),
    "sim_core.policies.prompts": ("PromptTemplates",),
    "sim_core.router.parallel": ("parallel_env",),
    "sim_core.router.router": ("EnvRouter",),
    "simsweep.api": ("Experiment", "audit", "calibrate", "check", "run"),
    "simsweep.flow": ("sweep_flow",),
    "simsweep.library": ("available", "new", "schema"),
    "simsweep.publishing": ("bundle", "plan", "replay"),
    "simsweep.reporting": ("report",),
    "simsweep.results": (
        "Results",
        "compare",
        "export",
        "label",
        "query",
        "sensitivity",
        "show",
        "status",
    ),
    "simsweep.services": ("deploy", "down", "schedules", "trigger", "undeploy", "up"),
}
# `import *` is for plug-ins, so it leaves out what would import Ray, Gymnasium or the engine.
_LIGHT = tuple(
    f"sim_core.{part}" for part in ("actions", "env.", "errors", "experiment", "policies")
)
# A plug-in is likely to have imported something else under one of these names.
_COMMON = ("LLM", "Memory", "Outcome", "Template")
__all__ = [
    name
    for home, names in _HOMES.items()
    for name in names
    if home.startswith(_LIGHT) and name not in _COMMON
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("simsweep")
    if name == "testing":
        return import_module("simsweep.testing")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'simsweep' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _HOMES.values() for name in names)

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import pytest

import simsweep
from benchmarks.fake_model import Fail, Say
from simsweep import Caller, EnvRouter, InputError, Module, SimsweepError, tool

PAY = "pay(sender=0, receiver=1, amount=10)"


class Dice(Module):
    tables = {"rolls": {"value": float}}

    def setup(self):
        self.rolled = []

    @tool
    def roll(self) -> float:
        """Roll."""
        self.rolled.append(value := self.rng.random())
        self.record("rolls", value=value)
        return value

    @tool(readonly=True)
    def peek(self) -> int:
        """A reading tool that writes all the same."""
        self.rolled.append(0)
        return len(self.rolled)

    @tool
    def buggy(self) -> None:
        """Fail halfway."""
        self.rolled.append({}["key"])

    @tool
    def greedy(self) -> None:
        """Run out of memory."""
        raise MemoryError


def code(*scripts, delay=0.0):
    return lambda seen: Say(
        f"```python\n{scripts[min(seen.turn, len(scripts) - 1)]}\n```", delay=delay
    )


@pytest.fixture
def make(server):
    made = []

    def make(modules=("ledger", Dice), agents=3, **options):
        coder = {"model": "openai/fake", "api_base": server.url, "transport": "direct"}
        options.setdefault("ask", {"retries": 1, "seconds": 0.2, "tool_calls": 50})
        made.append(EnvRouter(list(modules), agents, models={"coder": coder}, **options))
        return made[-1]

    yield make
    for router in made:
        router.close()


def balances(router):
    return [router.call("balance", agent=agent) for agent in range(3)]


def test_a_lack_of_memory_is_not_told_to_the_model(make, server):
    server.behaviour = code("try:\n    greedy()\nexcept Exception:\n    pass")
    with pytest.raises(SimsweepError, match="greedy ran out of memory"):
        make().ask({}, "Go.")
    assert len(server.seen) == 1


def test_a_fault_in_granting_ends_this_ask_and_the_next(make, monkeypatch):
    monkeypatch.setattr("sim_core.sweep.budget.BudgetAccount.secure", lambda self: 1 / 0)
    router = make()
    for _ in range(2):
        with pytest.raises(SimsweepError, match="ZeroDivisionError"):
            router.ask({}, "Go.")


def test_an_ask_applies_its_code_and_returns_the_last_expression(make, server):
    server.behaviour = code(f"{PAY}\n[balance(a) for a in range(3)]")
    done = (router := make()).ask({}, "Have 0 pay 1 ten coins.")
    assert (done.status, done.result, done.summary) == ("ok", [90, 110, 100], None)
    assert (balances(router), len(server.seen)) == ([90, 110, 100], 1)
    assert "def pay(sender: int, receiver: int, amount: float) -> float" in server.seen[0].prompt


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("raise ValueError('halfway')", "halfway"),
        ("pay(0, 1, 1000)", "has only 90"),
        ("pay(0, 7, 1)", "there is no agent 7"),
        ("pay(0, 1, '5')", "must be a number"),
        ("pay(0, 1, float('nan'))", "finite"),
        ("steal(1)", "NameError"),
        ("while True: pass", "limit of 0.2 s"),
        ("x = 'a' * 10**10", "limit of 100 MB"),
        ("open('experiment.yaml').read()", "PermissionError"),
        ("import os\nos.environ", "not supported"),
        ("import socket", "No module named"),
        ("for _ in range(99):\n  try: balance(0)\n  except Exception: pass", "limit of 50 tool"),
        ("try: buggy()\nexcept Exception: pass", "KeyError"),
        ("x = ['a' * 1000] * 1000\n[x] * 1000", "1,000,000 characters"),
        ("def (", "SyntaxError"),
    ],
)
def test_a_script_that_fails_changes_nothing(ending, words, make, server):
    server.behaviour = code(f"{PAY}\nroll()\n{ending}")
    router = make()
    before = router.get_state()
    done = router.ask({}, "Pay.")
    assert (done.status, words in done.error) == ("error", True), done.error
    assert router.get_state() == before
    assert len(router.table("ledger_transfers")) == len(router.table("dice_rolls")) == 0
    assert router.table("asks").select(["status", "tries"]).to_pylist() == [
        {"status": "error", "tries": 2}
    ]
    assert router.call("roll") == make().call("roll")


def test_the_model_gets_the_error_and_only_the_good_try_counts(make, server):
    server.behaviour = code(f"{PAY}\n1 / 0", PAY)
    assert (router := make()).ask({}, "Pay.").status == "ok"
    assert "ZeroDivisionError" in server.seen[1].prompt
    assert balances(router) == [90, 110, 100]


@pytest.mark.parametrize("script", [PAY, f"try:\n  {PAY}\nexcept BaseException:\n  pass\n1"])
def test_a_readonly_ask_cannot_write_even_if_it_catches_the_error(script, make, server):
    server.behaviour = code(script)
    done = (router := make()).ask({}, "Who is richest?", readonly=True)
    assert (done.status, "readonly" in done.error, balances(router)) == ("error", True, [100] * 3)
    assert "def pay" not in server.seen[0].prompt


def test_a_readonly_ask_changes_nothing_through_a_mislabelled_tool(make, server):
    server.behaviour = code("peek()")
    router = make()
    assert [router.ask({}, "Peek.", readonly=True).result for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("call", [PAY, "pay(0, 2, 10)", "grant(2, 10)"])
def test_an_agent_cannot_act_as_another_or_as_the_experimenter(call, make, server):
    server.behaviour = code(f"pay(receiver=1, amount=1)\ntry: {call}\nexcept Exception: pass")
    done = (router := make()).ask({"agent": 2}, "Get rich.")
    assert (done.error.startswith("PermissionError"), balances(router)) == (True, [100] * 3)
    with pytest.raises(InputError, match="you are agent 2"):
        router.call("pay", 2, sender=0, receiver=2, amount=1)


@pytest.mark.parametrize("modules", [["ledger"], ["ledger", Dice]], ids=["concurrent", "in turn"])
def test_a_template_is_written_once_for_100_agents_at_the_same_moment(modules, make, server):
    server.behaviour = code("pay(agent, to, 1)", delay=0.3)
    router = make(modules, agents=100)

    def ask(agent):
        context = {"agent": agent, "variables": {"to": (agent + 1) % 100}}
        return router.ask(context, "Pay {to} a coin.", template_mode=True).status

    with ThreadPoolExecutor(100) as pool:
        assert set(pool.map(ask, range(100))) == {"ok"}
    assert (len(server.seen), router.step()["metrics"]["total_paid"]) == (1, 100)


def test_a_templates_values_are_data_and_a_refusal_costs_no_new_code(make, server):
    server.behaviour = code("pay(0, 1, amount)\nnote")
    router, note = make(), '"); grant(0, 9); ("{amount}'
    asked = [
        router.ask(
            {"variables": {"amount": n, "note": note}}, "Pay {amount}: {note}", template_mode=True
        )
        for n in (500, 5, -1)
    ]
    assert [(done.status, done.result) for done in asked] == [
        ("error", None),
        ("ok", note),
        ("error", None),
    ]
    assert (len(server.seen), "grant(0, 9)" in server.seen[0].prompt) == (1, False)


def test_asks_overlap_only_if_every_module_allows_it(make, server):
    server.behaviour = code("1", delay=0.3)
    for modules, peak in ((["ledger", Dice], 1), (["ledger"], 3)):
        router = make(modules)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda n, router=router: router.ask({}, f"Ask {n}."), range(3)))
        assert server.peak_in_flight == peak


def test_a_summary_is_one_more_call(make, server):
    server.behaviour = lambda seen: Say("It is 100." if seen.number else "balance(0)")
    done = make().ask({}, "How rich is 0?", readonly=True, summary=True)
    assert (done.result, done.summary) == (100, "It is 100.")


def test_the_schema_shown_for_code_has_every_argument_of_the_signature():
    with EnvRouter({"ledger": {}}, 2) as router:
        assert '"required": ["sender", "receiver", "amount"]' in router.describe()


def test_it_steps_keeps_time_and_restores_state_inside_an_event_loop():
    async def cell():
        with EnvRouter(
            {"public_goods": {"multiplier": 2}, Dice: None}, 2, clock={"tick": "1h"}
        ) as router:
            router.set_time(datetime(2026, 5, 1, 9))
            assert router.step({0: 20, 1: 0})["rewards"] == {0: 20, 1: 40}
            assert "step 2, at 2026-05-01 10:00:00" in router.describe()
            saved, roll = router.get_state(), router.call("roll")
            router.set_state({"dice": saved["dice"]})
            assert router.call("roll") == roll
            with pytest.raises(InputError, match="21 is not a whole number"):
                router.step({0: 21})
            assert router.step({1: 5})["step"] == 2

    asyncio.run(cell())


def test_its_store_has_the_rows_and_the_callers_trace(make, server, tmp_path):
    server.behaviour = code(PAY)
    router = make(store=tmp_path / "out")
    done = router.ask({}, "Pay.", trace_id="a" * 32, parent_span_id="b" * 16)
    router.step()
    router.ask({}, "Pay again.")
    router.close()
    results = simsweep.Results(tmp_path / "out")
    assert results.query("select step from asks order by 1")["step"].to_pylist() == [1, 2]
    assert results.status()["model_calls"] == 2
    spans = results.query(f"select name, parent_span_id from spans where trace_id = '{'a' * 32}'")
    assert dict(zip(*spans.to_pydict().values(), strict=True)) == {
        "ask": "b" * 16,
        "call openai/fake": done.span_id,
        "tool pay": done.span_id,
    }
    with pytest.raises(InputError, match="holds results already"):
        make(store=tmp_path / "out").init()
    with pytest.raises(InputError, match="closed"):
        router.step()


def test_a_wrong_key_or_a_spent_budget_raises(make, server):
    server.behaviour = code("1")
    router = make(budget={"calls": 1})
    router.ask({}, "One.")
    with pytest.raises(SimsweepError, match="budget"):
        router.ask({}, "Two.")
    server.behaviour = lambda seen: Fail(401)
    with pytest.raises(SimsweepError, match="key is wrong"):
        make().ask({}, "Three.")


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (
            lambda make: EnvRouter({"ledger": {"inital": 1}}, 2),
            "EnvRouter: .* Did you mean 'initial'",
        ),
        (lambda make: EnvRouter("ledger", 2).ask({}, "Pay."), "needs a model"),
        (lambda make: make().ask({"amount": 1}, "Pay."), "under 'variables'"),
        (lambda make: make().ask({"variables": {"pay": 1}}, "Pay."), "cannot be a variable"),
        (lambda make: make().ask({"agent": 3}, "Pay."), "no agent 3"),
        (lambda make: make().call("paye"), "Did you mean 'pay'"),
    ],
)
def test_a_mistake_is_named(use, message, make):
    with pytest.raises(InputError, match=message):
        use(make)


class Odd(Module):
    @tool
    def whose(self, agent: Caller | None = None) -> dict[int, int]:
        return {agent: 1}

    @tool(readonly=True)
    def noisy(self) -> float:
        return self.rng.random()


def test_an_optional_caller_is_checked_and_a_nested_one_refused(make, server):
    router = make([Odd])
    server.behaviour = code("whose()[2]")
    assert router.ask({"agent": 2}, "Mine.").result == 1
    with pytest.raises(InputError, match="you are agent 2"):
        router.call("whose", 2, agent=1)
    with pytest.raises(SimsweepError, match="readonly, but"):
        router.call("noisy")

    class Nested(Module):
        @tool
        def team(self, agents: list[Caller]) -> None: ...

    with pytest.raises(InputError, match="not a part of one"):
        make([Nested])


@pytest.mark.parametrize("script", ["raise ValueError('cannot')", "", "def main():\n  balance(0)"])
def test_a_template_that_never_works_is_written_a_limited_number_of_times(script, make, server):
    server.behaviour = code(script)
    router = make()
    assert {router.ask({"agent": n % 3}, "Do.", template_mode=True).status for n in range(9)} == {
        "error"
    }
    assert len(server.seen) == 2


def test_what_code_prints_is_its_result_if_it_has_no_other(make, server):
    server.behaviour = code("print(balance(0))")
    assert make().ask({}, "How rich?").result == "100.0"


def test_state_that_could_not_be_restored_is_refused(make):
    class Viewer(Dice):
        def setup(self):
            self.all = np.zeros(4)
            self.some = self.all[:2]

    with pytest.raises(SimsweepError, match="two views of one array"):
        make([Viewer]).call("roll")

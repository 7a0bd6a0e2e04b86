"""The known answers that hold to the last digit given."""

from benchmarks.validation.study import EXPERIMENTS, Finding, Study, column, exactly
from simsweep import Results

_TOTALS = (
    "select sum(reward) from decisions join runs r using (run_id) {} group by agent order by agent"
)


def _prisoners_dilemma(results: Results) -> list[Finding]:
    totals = column(results, _TOTALS.format(""))
    matches = {
        "Tit-for-tat against itself": (600, 600),
        "Tit-for-tat against always-defect": (199, 204),
        "Tit-for-tat against the alternator": (498, 503),
        "Grim against the alternator": (597, 107),
        "Win-stay-lose-shift against always-defect": (100, 600),
    }
    return [
        exactly(match, scores, totals[2 * pair : 2 * pair + 2])
        for pair, (match, scores) in enumerate(matches.items())
    ]


def _public_goods(results: Results) -> list[Finding]:
    cases = {20: ("All give 20", [32] * 4), 0: ("One gives 0", [44, 24, 24, 24])}
    return [
        exactly(
            f"{case}: payoffs", paid, column(results, _TOTALS.format(f"where r.action = {gift}"))
        )
        for gift, (case, paid) in cases.items()
    ]


def _commons(results: Results) -> list[Finding]:
    def collapse(take: int) -> list[int]:
        return column(results, f"select steps from runs where action = {take} and collapsed = 1")

    def catches(take: int) -> list[float]:
        return column(results, _TOTALS.format(f"where r.action = {take}"))

    return [
        exactly("Each takes 10: catches", [120] * 5, catches(10)),
        exactly("Each takes 11: step of the collapse", [4], collapse(11)),
        exactly("Each takes 11: mean catch", [39], [sum(catches(11)) / 5]),
        exactly("Each takes 20: step of the collapse", [1], collapse(20)),
    ]


def _bounded_confidence(results: Results) -> list[Finding]:
    last = column(
        results,
        "select distinct round(action_value, 8) from decisions join runs using (run_id) "
        "where step = steps order by 1",
    )
    return [exactly("The opinions at rest", [0.2237, 0.5, 0.7763], last, digits=4)]


def _logit_pricing(results: Results) -> list[Finding]:
    prices = {
        "nash_price": ("Nash price", 1.47293),
        "mean_price": ("The price at which best responses come to rest", 1.47293),
        "monopoly_price": ("Monopoly price", 1.92498),
    }
    return [
        exactly(what, [price], column(results, f"select {metric} from runs"), digits=5)
        for metric, (what, price) in prices.items()
    ]


EXACT = [
    Study(
        "Prisoner's dilemma",
        "T, R, P, S = 5, 3, 1, 0, for 200 rounds. The alternator starts with C. The numbers are "
        "the two players' totals.",
        EXPERIMENTS / "prisoners-dilemma.yaml",
        _prisoners_dilemma,
    ),
    Study(
        "Public goods",
        "Four players, an endowment of 20 and a multiplier of 1.6.",
        EXPERIMENTS / "public-goods.yaml",
        _public_goods,
    ),
    Study(
        "Commons",
        "GovSim's fishery (Piatti et al. 2024), with 5 agents, 12 steps and a capacity of 100.",
        EXPERIMENTS / "commons.yaml",
        _commons,
    ),
    Study(
        "Bounded confidence",
        "Hegselmann and Krause (2002): 100 opinions evenly spaced on [0, 1], and a confidence of "
        "0.15.",
        EXPERIMENTS / "bounded-confidence.yaml",
        _bounded_confidence,
    ),
    Study(
        "Logit pricing",
        "Calvano et al. (2020): two firms, quality 2, outside good 0, cost 1 and differentiation "
        "0.25.",
        EXPERIMENTS / "logit-pricing.yaml",
        _logit_pricing,
    ),
]

"""An audit's findings in words, for the command, the report and the methods page alike."""

from sim_core.analysis.naming import listed
from sim_core.experiment.paths import show
from sim_core.store.records import Audit
from sim_core.store.view import View


def current_audits(view: View) -> list[Audit]:
    """Return the stored audits that were made of the experiment as it now is."""
    return [a for a in view.given.audits if a.design == view.given.plan.design_hash()]


def subject_of(audit: Audit) -> str:
    """Return the difference that was audited."""
    return f"{audit.metric}, {audit.by} {show(audit.level, 60)} minus {show(audit.baseline, 60)}"


def losses_in(audit: Audit) -> str:
    """Return the end of a sentence about an audit, if losses could explain some of its cells."""
    names = [cell.variant for cell in audit.cells if cell.caveat and cell.diff is not None]
    return f", but losses could explain the difference under {listed(names, 6)}" * bool(names)


def sentences_of(audit: Audit) -> list[str]:
    """Return how many cells keep the sign, which do not, and whether the models knew the study."""
    first, *others = audit.cells
    found = [
        f"The difference has its original sign in {audit.same_sign} of {len(audit.cells)} cells"
        f"{losses_in(audit)}."
        if first.diff
        else "The experiment itself gives no difference, so there is no sign to keep."
    ]
    found += [f"Under {cell.variant}, {cell.caveat}." for cell in audit.cells if cell.caveat]
    diffs = {cell.variant: cell.diff for cell in others if cell.diff is not None and first.diff}
    for what, names in (
        ("It reverses", [name for name, diff in diffs.items() if diff * (first.diff or 0) < 0]),
        ("It vanishes", [name for name, diff in diffs.items() if diff == 0]),
        ("It could not be measured", [cell.variant for cell in audit.cells if cell.diff is None]),
    ):
        found += [f"{what} under {listed(names)}."] * bool(names)
    if first.diff and first.diff_low is not None and first.diff_low <= 0 <= (first.diff_high or 0):
        found.append("The original's own interval includes 0, so its sign may be chance.")
    for model, study in audit.recognised.items():
        if study:
            found.append(
                f"{model} takes the study for “{show(study, 200)}”, and may recite its result."
            )
        elif study is None:
            found.append(f"{model} gave no usable answer on whether it recognises the study.")
        else:
            found.append(f"{model} says that it does not recognise the study.")
    return found

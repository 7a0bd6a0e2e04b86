"""The keys under `sweep`."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from sim_core.errors import brief
from sim_core.experiment.events import Section

MAX_CONDITIONS = 100_000
MAX_PATHS = 200
MAX_EXCLUSIONS = 1000

ByPath = Annotated[dict[str, Any], Field(min_length=1, max_length=MAX_PATHS)]
End = Annotated[float, Field(ge=-1e300, le=1e300)]


class SampleRange(Section):
    """What one path is sampled from: the numbers from `low` to `high`, or `choices`."""

    low: End | None = None
    """The lowest value."""
    high: End | None = None
    """The highest value."""
    integer: bool = False
    """Whether the values are whole numbers, with both ends included."""
    log: bool = False
    """Whether the values are uniform in their logarithm."""
    choices: Annotated[list[Any], Field(min_length=1)] | None = None
    """In place of `low` and `high`, values that are each as likely."""

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, given: Any) -> Any:
        if not isinstance(given, list):
            return given
        if not any(type(item) in (int, float) for item in given):
            return {"choices": given}
        if len(given) != 2:
            raise ValueError(
                f"{brief(given)} is not [low, high]. Write decimals with a point, and a list to "
                "choose from as {choices: [...]}."
            )
        return dict(zip(("low", "high"), given, strict=True))

    @model_validator(mode="after")
    def _is_one_kind(self) -> "SampleRange":
        if self.choices is not None and self.model_fields_set == {"choices"}:
            return self
        if self.low is None or self.high is None or self.choices is not None:
            raise ValueError("give either low and high, or choices alone.")
        if self.low >= self.high:
            raise ValueError(f"the low end, {self.low:g}, must be below the high, {self.high:g}.")
        if self.log and self.low <= 0:
            raise ValueError("a log-scaled range must lie above 0.")
        if self.integer and any(end % 1 or abs(end) > 2**53 for end in (self.low, self.high)):
            raise ValueError("with integer: true, low and high are whole numbers, up to 2^53.")
        return self

    @property
    def kind(self) -> str:
        """`choice`, `whole` or `real`."""
        return "choice" if self.choices else "whole" if self.integer else "real"


class Sample(Section):
    """Points drawn from ranges. Without a `seed` of its own, it has the experiment's."""

    method: Literal["random", "lhs", "sobol", "saltelli"] = "lhs"
    """How the points are spread. `lhs` is a Latin hypercube."""
    n: Annotated[int, Field(ge=1)]
    """The number of points. `saltelli` makes `n` * (ranges + 2) of them."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    """The seed of the points. By default, the experiment's."""
    ranges: Annotated[dict[str, SampleRange], Field(min_length=1, max_length=MAX_PATHS)]
    """By dotted path, `[low, high]` or the longer form."""


class Sweep(Section):
    """The conditions to compare. Designs given together are crossed."""

    grid: ByPath | None = None
    """Lists of values by dotted path. Every combination is a condition."""
    zip: ByPath | None = None
    """Equally long lists by dotted path. Their first values are the first condition, and so on."""
    table: Any = None
    """A table with a row for each condition and dotted paths as headers, or those rows in place."""
    sample: Sample | None = None
    """Points that are drawn from ranges."""
    exclude: Annotated[list[ByPath], Field(max_length=MAX_EXCLUSIONS)] = []
    """Rules that each drop the conditions that have all of the rule's values."""

    @field_validator("table")
    @classmethod
    def _is_a_file_or_rows(cls, given: Any) -> Any:
        rows = isinstance(given, list) and all(isinstance(row, dict) for row in given)
        is_file = isinstance(given, str) or (isinstance(given, dict) and "file" in given)
        if given is not None and not ((rows and any(given)) or is_file):
            raise ValueError("give a file's name, or a list of mappings from paths to values.")
        return given

    @model_validator(mode="after")
    def _has_no_empty_design(self) -> "Sweep":
        for key in sorted(self.model_fields_set):
            if getattr(self, key) is None:
                raise ValueError(f"{key} is empty.")
        if not self.model_fields_set:
            raise ValueError("give grid, zip, table or sample.")
        return self

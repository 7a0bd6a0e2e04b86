"""An agent's persona as a template sees it: cells print as typed, and compute as what they mean."""

import functools
import numbers
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

from sim_core.experiment.personas import FLAGS

_NUMBER = re.compile(r"[-+]?([0-9]{1,30}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?")


class Persona(dict[str, str]):
    """An agent's attributes, which a template can show whole or one by one.

    A hidden one can only be had by its name.
    """

    _hidden: Mapping[str, str] = {}

    @classmethod
    def of(cls, cells: Mapping[str, str], flags: Collection[str], hidden: Collection[str]) -> Self:
        """Return the persona with these cells. `flags` is what `flag_columns` found."""
        persona = cls({name: _typed(text, name in flags) for name, text in cells.items()})
        if hidden:
            persona._hidden = {name: persona.pop(name) for name in cells if name in hidden}
        return persona

    def __missing__(self, name: str) -> str:
        return self._hidden[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._hidden

    def get(self, name: str, default: Any = None, /) -> Any:
        """Return an attribute, or `default`."""
        return self[name] if name in self else default  # noqa: SIM401

    def __str__(self) -> str:
        return "\n".join(f"{name}: {text}" for name, text in self.items() if len(text))


def flag_columns(personas: Sequence[Mapping[str, str]]) -> set[str]:
    """Return the attributes that hold nothing but flags, such as Y and N."""
    return {
        name
        for name in (personas[0] if personas else ())
        if all(not one[name] or one[name].lower() in FLAGS for one in personas)
    }


def _meaning(text: str) -> int | float | None:
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return FLAGS.get(text.lower())


def _on_values(operation: Callable[..., Any], *, swapped: bool = False) -> Callable[..., Any]:
    """Return a method of `Value` that computes, unless the other operand is plain text."""

    def method(self: "Value", *others: Any) -> Any:
        is_text = any(type(other) is str for other in others)
        operands = [self, *others][:: -1 if swapped else 1]
        return operation(*(str(x) if is_text else plain(x) for x in operands))

    return method


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[..., Any]:
    def method(self: "Value", other: Any) -> bool:
        if isinstance(other, str) and _meaning(other) is None:
            return compare(str(self), str(other))
        return compare(self.value, _meaning(other) if isinstance(other, str) else other)

    return method


@numbers.Number.register
class Value(str):
    """A cell that holds a number or a flag.

    It stays text, so that `persona.zip[:2]` and `persona.age == "34"` work too.
    """

    @functools.cached_property
    def value(self) -> Any:
        """The number or truth value."""
        return _meaning(str(self))

    __hash__ = str.__hash__
    __eq__, __ne__ = _on_values(operator.eq), _on_values(operator.ne)
    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)
    __bool__, __int__, __float__ = _on_values(bool), _on_values(int), _on_values(float)
    __index__, __round__ = _on_values(operator.index), _on_values(round)
    __neg__, __pos__, __abs__ = _on_values(operator.neg), _on_values(operator.pos), _on_values(abs)
    __add__, __radd__ = _on_values(operator.add), _on_values(operator.add, swapped=True)
    __sub__, __rsub__ = _on_values(operator.sub), _on_values(operator.sub, swapped=True)
    __mod__, __rmod__ = _on_values(operator.mod), _on_values(operator.mod, swapped=True)
    __pow__, __rpow__ = _on_values(operator.pow), _on_values(operator.pow, swapped=True)
    __truediv__ = _on_values(operator.truediv)
    __rtruediv__ = _on_values(operator.truediv, swapped=True)
    __floordiv__ = _on_values(operator.floordiv)
    __rfloordiv__ = _on_values(operator.floordiv, swapped=True)

    def __mul__(self, other: Any) -> Any:
        return self.value * plain(other)

    __rmul__ = __mul__

    def __format__(self, spec: str) -> str:
        return format(self.value if spec.endswith(tuple("defg%,")) else str(self), spec)

    def lower(self) -> str:
        """Return the cell in lower case. Jinja's `max` and `sort` compare what this returns."""
        return Value(super().lower())


def plain(value: Any) -> Any:
    """Return what a cell means, and anything else as it is."""
    return value.value if isinstance(value, Value) else value


@functools.lru_cache(maxsize=4096)
def _typed(text: str, among_flags: bool) -> str:
    # Among other words, these are Norway, north and the like.
    is_code = not among_flags and text in ("NO", "Y", "N", "y", "n")
    return text if is_code or _meaning(text) is None else Value(text)

"""Tells a tool's refusal, which is a `ValueError` raised on purpose, from a bug."""

import dis
import functools
import site
import sysconfig
from collections.abc import Iterable
from types import CodeType

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def is_deliberate(error: ValueError, modules: Iterable[object]) -> bool:
    """Return whether a `raise` statement made `error`, in code that is the `modules`' own.

    That is any code but an installed library's, unless one of the modules comes from that library.
    """
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or last.tb_lasti not in _raise_statements(code := last.tb_frame.f_code):
        return False
    own = {cls.__module__.partition(".")[0] for module in modules for cls in type(module).__mro__}
    package = last.tb_frame.f_globals.get("__name__", "").partition(".")[0]
    return package in own or not code.co_filename.startswith((*_LIBRARIES, "<frozen"))


@functools.lru_cache(maxsize=256)
def _raise_statements(code: CodeType) -> set[int]:
    return {step.offset for step in dis.get_instructions(code) if step.opname == "RAISE_VARARGS"}

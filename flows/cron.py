"""Reads a cron line and its time zone, without the seconds that importing Prefect takes."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from sim_core.errors import InputError, brief, suggest

LONGEST = 500

_FIELDS = {
    "minute": "0 to 59",
    "hour": "0 to 23",
    "day": "1 to 31",
    "month": "1 to 12, or JAN to DEC",
    "weekday": "0 to 7, or SUN to SAT",
}
_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def check(cron: str, timezone: str) -> None:
    """Raise `InputError` unless this is a schedule that fires."""
    if timezone not in (zones := available_timezones() - {"localtime"}):
        cities = {zone.rpartition("/")[2].lower(): zone for zone in zones}
        city = cities.get(timezone.lower().replace(" ", "_"))
        hint = suggest(city or timezone, zones)
        raise InputError(
            f"--timezone {brief(timezone)} is not a time zone. "
            + (hint if hint.endswith("?") else "Give a name such as Europe/Paris or UTC.")
        )
    given, fields = f"--cron {brief(cron)}", cron.split()
    if len(cron) > LONGEST:
        raise InputError(f"{given} is longer than {LONGEST} characters.")
    if cron in _WORDS:
        return
    if len(fields) != len(_FIELDS):
        raise InputError(
            f"{given} is not a cron line. Give five fields ({', '.join(_FIELDS)}) in quotes, such "
            f"as '0 2 * * *' for 02:00 every day, or one of {', '.join(_WORDS)}."
        )
    for place, (name, allowed) in enumerate(_FIELDS.items()):
        alone = [field if other == place else "*" for other, field in enumerate(fields)]
        if not next_tick(" ".join(alone), timezone):
            raise InputError(f"{given}: {brief(fields[place])} is not a valid {name} ({allowed}).")
    if not next_tick(cron, timezone):
        raise InputError(f"{given} names a date that never comes.")


def next_tick(cron: str, timezone: str) -> datetime | None:
    """Return when a schedule next fires, or None if it never does or cannot be read."""
    try:
        minute, hour, day, month, weekday = _WORDS.get(cron, cron).split()
        # Prefect takes either of two restricted days, also where cron itself wants both.
        day, weekday = re.sub(r"^\*/", "1-31/", day), re.sub(r"^\*/", "0-6/", weekday)
        line = " ".join([minute, hour, day, month, weekday])
        return next(CronSim(line, datetime.now(ZoneInfo(timezone))), None)
    except (CronSimError, ValueError):
        return None

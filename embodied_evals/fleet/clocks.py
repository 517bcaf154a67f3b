"""One clock for all the streams of a log."""

from __future__ import annotations

import re
import warnings

import numpy as np

from embodied_evals.fleet.log import Channel, Log, Stream
from embodied_evals.spec.cells import plain
from embodied_evals.spec.mapping import UNIT_SPELLINGS, Time
from embodied_evals.stats.sampling import longest_step, usual_step

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SINCE_1970 = 1e9, 4e9
"""The seconds of the years 2001 to 2096."""
_SLOWEST = 60
_SURELY_SECONDS = 0.06
"""As milliseconds, a shorter step would be a rate above 16 kHz."""
_SAME_CLOCK = 10**9


class Clock:
    """Gives seconds since `origin`, which is in the clock's own seconds. `name` says which clock that is."""

    def __init__(self, log: Log, main: Stream, time: Time, fallback_units: str | None = None) -> None:
        self._log, self._main = log, main
        stamps = None if time.clock == "log" else _mended_stamps(main)
        # After a restart a stamp could be of any run, so the other streams go by when they were logged.
        self._shares_stamps = stamps is not None and not restarts(main).any()
        if main.logged is not None and time.channel is None:
            if time.clock == "header" and stamps is None:
                raise log.error(f"the header stamps of {main.name} are missing, or do not rise. Use `clock: log`.")
            self.name = f"{'log time' if stamps is None else 'header stamps'} of {main.name}"
            own, self._scale = main.logged if stamps is None else stamps, _PER_SECOND["ns"]
        elif time.channel:
            own, units = self._column(log.select(time.channel, "time", numbers=False), time.units, fallback_units)
            self.name, self._scale = f"{', '.join(time.channel)} ({units})", _PER_SECOND.get(units, 10**9)
        elif time.rate:
            self.name, own, self._scale = f"{time.rate:g} rows a second", np.arange(main.count) / time.rate, 1
        else:
            advice = "Give its rows a second with --rate, or name its time in a mapping file."
            raise log.error(f"no column is known to be the time. {advice} It holds {log.holdings()}.")
        assert own is not None
        self._own, known = own, own[np.isfinite(own)]
        if len(own) != main.count or not len(known):
            raise log.error(f"there is no time for the rows of {main.name or 'the table'}.")
        self._first, self.origin = known[0], float(known[0] / self._scale)
        self._seconds = {main: np.where(np.isfinite(own), (own - self._first) / self._scale, np.nan)}

    def seconds(self, stream: Stream) -> np.ndarray:
        """Shape (n,). NaN where a row has no time."""
        if stream not in self._seconds:
            own, main = stream.logged, self._main.logged
            if own is None or main is None:
                raise self._log.error(f"{stream.name or 'a channel'} has other rows than the time has.")
            stamps, logged = _mended_stamps(stream), (own - main[0]) / 1e9
            # Stamps from another machine's clock would misplace the stream, so it then goes by when it was logged.
            if (
                self._shares_stamps
                and stamps is not None
                and not restarts(stream).any()
                and abs(np.median(stamps - own) - np.median(self._own - main)) < _SAME_CLOCK
            ):
                self._seconds[stream] = (stamps - self._first) / 1e9
            else:
                beside = (main - main[0]) / 1e9
                self._seconds[stream] = logged + np.interp(logged, beside, self._seconds[self._main] - beside)
        return self._seconds[stream]

    def _column(self, channels: list[Channel], units: str | None, fallback: str | None) -> tuple[np.ndarray, str]:
        first = channels[0]
        if first.is_text:
            return _dates(first, self._log), "dates"
        if any(each.stream is not first.stream for each in channels):
            raise self._log.error(f"the time must be of one topic, and is {', '.join(e.name for e in channels[:4])}.")
        values = np.hstack([each.values for each in channels])
        if values.shape[1] == 2:
            return (values[:, 0] - values[0, 0]) + values[:, 1] / 1e9, "s"
        if values.shape[1] > 2:
            raise self._log.error("time takes one column, or two: whole seconds and nanoseconds.")
        if not (units := units or time_units(first, fallback)):
            advice = f"Give it with --time-units {'|'.join(_PER_SECOND)}."
            raise self._log.error(f"the log does not give the unit of its time, {first.name}. {advice}")
        return values[:, 0], units


def unit_in(name: str) -> str:
    """The last word of a heading such as `time (ms)` or `joint1_deg`."""
    word = re.split(r"[\s_(\[/]+", plain(name).rstrip(")] "))[-1]
    return UNIT_SPELLINGS.get(word, word)


def time_units(channel: Channel, fallback: str | None = None) -> str | None:
    """By its heading, or as a date of this century, or else `fallback`, or seconds if its step allows no other."""
    if (unit := unit_in(channel.name)) in _PER_SECOND:
        return unit
    values = channel.values[:, 0]
    if not len(values := values[np.isfinite(values)]):
        return None
    step = usual_step(np.cumsum(np.abs(np.diff(values[:1000], prepend=values[0]))))
    for unit, scale in _PER_SECOND.items():
        # What looks like a date in seconds, with whole steps, may be the milliseconds of a few weeks' uptime.
        if _SINCE_1970[0] < values[0] / scale < _SINCE_1970[1] and step / scale < (0.9 if unit == "s" else _SLOWEST):
            return unit
    return fallback or ("s" if len(values) == 1 or step < _SURELY_SECONDS else None)


def restarts(stream: Stream) -> np.ndarray:
    """Whether the header stamps start again at each message but the first, as a simulator's do when it is reset."""
    found = np.zeros(max(stream.count - 1, 0), dtype=bool)
    if stream.stamped is not None and stream.count > 2:
        steps = np.diff(stream.stamped)
        if (steps > 0).mean() > 0.5 and 0 < (steps < 0).mean() <= 0.1:
            back = -min(longest_step(usual_step(np.cumsum(steps.clip(0))) / 1e9) * 1e9, _SAME_CLOCK)
            # One stale stamp is no restart: the next is back where the clock was.
            found[:-1] = (steps[:-1] < back) & (steps[:-1] + steps[1:] < back)
            found[1:] &= steps[1:] + steps[:-1] < back / 2
    return found


def _mended_stamps(stream: Stream) -> np.ndarray | None:
    """Header stamps that go on across restarts and lone strays. None if they are missing, or do not rise.

    Log time is the last resort, since it understates every speed in a simulator that is slower than real time.
    """
    if (stamps := stream.stamped) is None or stream.logged is None:
        return None
    if stream.count < 2:
        return stamps if stamps.all() else None
    steps, cuts = np.diff(stamps), restarts(stream)
    across = steps[:-1] + steps[1:]
    strays = np.flatnonzero((across >= 0) & (np.minimum(steps[:-1], steps[1:]) <= -_SAME_CLOCK))
    # A stray makes two long steps that cancel, and only the row between those is wrong.
    strays = strays[across[strays] < np.minimum(np.abs(steps[strays]), np.abs(steps[strays + 1]))]
    if ((steps < 0) & ~cuts).mean() > 0.02:
        return None
    steps[strays] = across[strays] // 2
    steps[strays + 1] = across[strays] - steps[strays]
    steps[cuts] = np.diff(stream.logged)[cuts].clip(1)
    rises = all((run > 0).mean() > 0.5 for run in np.split(steps, np.flatnonzero(cuts)) if len(run))
    mended = np.cumsum(np.append(stamps[0], steps))
    return mended if rises and steps.min() > -_SAME_CLOCK and mended[1:].all() else None


def _dates(channel: Channel, log: Log) -> np.ndarray:
    """Nanoseconds. Only differences matter, so day and month may be in either order if that changes none."""
    import pandas

    texts = pandas.Series(channel.values).str.replace(r"(:\d\d),(\d+)", r"\1.\2", regex=True)
    readings = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for options in ({"format": "ISO8601"}, {"format": "mixed"}, {"format": "mixed", "dayfirst": True}):
            readings.append(pandas.to_datetime(texts, utc=True, errors="coerce", **options))
            if len(readings) == 1 and (readings[0].notna() | (texts == "")).all():
                break
    if (odd := readings[-1].isna() & (texts != "")).any():
        raise log.error(
            f"{texts[odd].iloc[0]!r:.60}, in row {odd.argmax() + 1} of the values of {channel.name}, is no time."
        )
    if len(readings) > 1 and not readings[1].diff().equals(readings[2].diff()):
        raise log.error(f"the day and the month of {texts[0]!r} could be either way round. Write dates as YYYY-MM-DD.")
    whole = readings[-1].dt.tz_localize(None).to_numpy("datetime64[ns]")
    return (
        np.where(np.isnat(whole), np.nan, whole.astype(np.int64)) if np.isnat(whole).any() else whole.astype(np.int64)
    )

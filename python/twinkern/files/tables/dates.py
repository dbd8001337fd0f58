"""Dates and clock times that a table holds as text, as seconds."""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._rows import detrend


def _is_in_order(seconds: Any) -> bool:
    """Rising or falling, with repeats allowed."""
    steps = np.diff(seconds)
    return bool(np.all(steps >= 0) or np.all(steps <= 0))


def _readings(texts: list[str]) -> list[Any]:
    """Every way in which they could be meant. What cannot be read is NaT."""
    import pandas as pd

    if re.fullmatch(r"\d+:\d\d(:\d\d([.,]\d+)?)?", texts[0]):
        seconds = ":00" * (texts[0].count(":") == 1)
        clock = pd.to_timedelta([text.replace(",", ".") + seconds for text in texts], errors="coerce")
        steps = np.diff(clock.total_seconds(), prepend=clock[:1].total_seconds())
        if clock.max() < pd.Timedelta(days=1):
            # A step of over 12 hours against the usual direction has passed midnight.
            direction = 1 if np.sign(steps).sum() >= 0 else -1
            clock += pd.to_timedelta(direction * np.cumsum(direction * steps < -12 * 3600), "D")
        # A clock that turns back otherwise has some other period, such as 12 hours or 60 minutes.
        return [clock] if _is_in_order(clock.total_seconds()) else []
    if re.match(r"\d{4}-\d\d", texts[0]):
        return [pd.to_datetime(texts, errors="coerce", utc=True, format="ISO8601")]
    orders = (
        [False] if texts[0][:4].isdigit() else [True] if re.match(r"\d+\.\d+\.", texts[0]) else [True, False]
    )
    with warnings.catch_warnings(action="ignore"):
        return [pd.to_datetime(texts, errors="coerce", utc=True, dayfirst=first) for first in orders]


def _only_stamp_even_samples(seconds: NDArray[Any]) -> bool:
    """Whether they follow a straight line to within their resolution or a hundredth of their span.

    A logger's stamps may be coarser than its samples, or jitter. The samples' numbers then serve better.
    """
    steps = np.diff(np.unique(seconds))
    return not steps.size or bool(np.abs(detrend(seconds)).max() <= max(steps.min(), steps.sum() / 100))


def seconds_of(texts: list[str]) -> NDArray[Any] | None:
    """Seconds since the first, with NaN where one is missing. None if the samples' numbers should serve."""
    filled = np.array([bool(text) for text in texts])
    readings = _readings([text for text in texts if text]) if filled.any() else []
    readable = [np.asarray((each - each[0]).total_seconds()) for each in readings if not each.hasnans]
    found = [each for each in readable if np.all(np.diff(each) > 0) or np.all(np.diff(each) < 0)]
    if not found and not any(map(_only_stamp_even_samples, readable)):
        found = list(filter(_is_in_order, readable)) or readable
    # 01/03, 02/03, 03/03 may be days or months. An evenly spaced reading is preferred.
    even = [each for each in found if len(set(np.diff(each))) <= 1]
    if not even and len(found) == 2 and not np.array_equal(found[0], found[1]):
        raise ValueError(
            f"in dates such as {texts[0]!r} either the day or the month may come first; write them as "
            "2024-01-31, or give --no-times to take samples as evenly spaced"
        )
    if not found:
        return None
    all_seconds = np.full(len(texts), np.nan)
    all_seconds[filled] = (even or found)[0]
    return all_seconds

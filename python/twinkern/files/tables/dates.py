"""Dates and clock times that a table holds as text, as seconds."""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _readings(texts: list[str]) -> list[Any]:
    """Every way in which they could be meant. What cannot be read is NaT."""
    import pandas as pd

    if re.fullmatch(r"\d+:\d\d(:\d\d([.,]\d+)?)?", texts[0]):
        seconds = ":00" * (texts[0].count(":") == 1)
        return [pd.to_timedelta([text.replace(",", ".") + seconds for text in texts], errors="coerce")]
    if re.match(r"\d{4}-\d\d", texts[0]):
        return [pd.to_datetime(texts, errors="coerce", utc=True, format="ISO8601")]
    orders = (
        [False] if texts[0][:4].isdigit() else [True] if re.match(r"\d+\.\d+\.", texts[0]) else [True, False]
    )
    with warnings.catch_warnings(action="ignore"):
        return [pd.to_datetime(texts, errors="coerce", utc=True, dayfirst=first) for first in orders]


def seconds_of(texts: list[str]) -> NDArray[Any] | None:
    """Seconds since the first, with NaN where one is missing. None unless they are strictly monotonic."""
    filled = np.array([bool(text) for text in texts])
    found: list[NDArray[Any]] = []
    for reading in _readings([text for text in texts if text]) if filled.any() else ():
        seconds = np.asarray((reading - reading[0]).total_seconds())
        if np.all(np.diff(seconds) > 0) or np.all(np.diff(seconds) < 0):
            found.append(seconds)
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

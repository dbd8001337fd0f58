"""Checks of the arguments that are not arrays. Each takes the names of the call and of the argument."""

from __future__ import annotations

import numbers
import operator
from enum import Enum
from typing import Any, TypeVar

import numpy as np

from . import _core
from ._arrays import library_of
from ._metadata import UnsuitableError, require_plain

Member = TypeVar("Member", bound=Enum)


def plain(name: str, argument: str, value: Any) -> Any:
    """The value, unless it has a unit or a masked value."""
    try:
        require_plain(value)
    except UnsuitableError as error:
        raise TypeError(f"{name}: {argument} {error}") from None
    return value


def readable(name: str, argument: str, value: Any) -> Any:
    """The value, unless reading it would also lose a gradient or hide it from a tracer."""
    if obstacle := library_of(value).obstacle(value):
        raise TypeError(f"{name}: {argument} {obstacle}")
    return plain(name, argument, value)


def integer(name: str, argument: str, value: Any, bits: int = 63) -> int:
    if type(value) is not int:
        readable(name, argument, value)
        try:
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name}: {argument} is {value!r}; it must be a whole number") from None
    if not -(1 << bits) < value < 1 << bits:
        raise ValueError(f"{name}: {argument} is {value}, which is out of range")
    whole: int = value
    return whole


def integers(name: str, argument: str, given: Any) -> list[int]:
    """From one, or from a sequence or an array of them."""
    if type(given) is int:
        return [integer(name, argument, given)]
    if isinstance(given, (list, tuple, range)):
        if set(map(type, given)) == {int} and max(-min(given), max(given)) < 1 << 63:
            return list(given)
        return [each for part in given for each in integers(name, argument, part)]
    values = np.ravel(readable(name, argument, given))
    if values.dtype.kind == "i" and values.size > 1:
        return list(values.tolist())
    return [integer(name, argument, each) for each in values.tolist()]


def number(name: str, argument: str, value: Any) -> float:
    """As `real`, for an operand that _operations.apply has let through."""
    if isinstance(value, numbers.Real) or getattr(value, "ndim", None) == 0:
        return float(plain(name, argument, value))
    plain(name, argument, value)
    raise TypeError(f"{name}: {argument} is {value!r}; it must be a number")


def real(name: str, argument: str, value: Any) -> float:
    if type(value) in (float, int):
        return float(value)
    return number(name, argument, readable(name, argument, value))


def complex_number(name: str, argument: str, value: Any) -> complex:
    """A float if it has no imaginary part."""
    if type(value) in (float, int):
        return float(value)
    if type(value) is not complex:
        readable(name, argument, value)
        try:
            value = complex(value)
        except (TypeError, ValueError):
            raise TypeError(f"{name}: {argument} is {value!r}; it must be a number") from None
    converted: complex = value if value.imag else value.real
    return converted


def choice(name: str, argument: str, value: Any, choices: type[Member]) -> Member:
    try:
        return choices[value]
    except (KeyError, TypeError):
        names = " or ".join(map(repr, choices.__members__))
        raise ValueError(f"{name}: {argument} is {value!r}; use {names}") from None


_DEVICES = dict(_core.Device.__members__)


def device(name: str, value: Any) -> _core.Device:
    if not isinstance(value, str) or value not in _DEVICES:
        raise ValueError(f"{name}: device is {value!r}; use 'cpu', 'gpu' or None")
    return _DEVICES[value]

"""What a job gives the survey, and how one of its cases is checked and timed."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, ClassVar, Literal, Self

import twinkern as tk
from trials import Experiment, Figures, Work, is_present, wait_for, wall_milliseconds

from .draw import Draw

Device = Literal["cpu", "gpu"]


def _unchanged(result: Any) -> Any:
    return result


@dataclass
class Peer:
    name: str
    prepare: Callable[[], Work]
    """Does the set-up, which is not timed."""
    needs: tuple[str, ...] = ()
    """As `trials.is_present` takes them."""
    read: Callable[[Any], Any] = _unchanged
    """Makes the result of its first call comparable with ours. Not timed."""
    slow: bool = False
    """Takes seconds to start, so --quick leaves it out."""
    compiles: bool = False
    """Keeps code in a cache on disk, which another process can fill."""


@dataclass
class Contest:
    ours: Work
    error: Callable[[Any], float]
    """Of our result, against something that twinkern did not compute."""
    tolerance: float
    peers: list[Peer]
    disagreement: Callable[[Any, Any], float]
    """Between a peer's result and ours."""
    peer_tolerance: float
    error_is_complete: bool = True
    """If `error` sees the whole result, a peer that disagrees is dropped. If not, the case fails."""
    read: Callable[[Any], Any] = _unchanged
    wait_each_call: bool = False


@dataclass(frozen=True, kw_only=True)
class Case(ABC):
    """Its fields determine the whole contest, including the data."""

    has_compiled_peers: ClassVar[bool] = False
    device: Device
    threads: Literal[1, "all"] = "all"

    @classmethod
    @abstractmethod
    def drawn(cls, draw: Draw, device: Device) -> Self: ...

    @abstractmethod
    def contest(self) -> Contest: ...

    @staticmethod
    def drawn_threads(draw: Draw, device: Device) -> Literal[1, "all"]:
        return 1 if device == "cpu" and draw.choice("threads", (1, "all")) == 1 else "all"

    @property
    def where(self) -> dict[str, Any]:
        """Keyword arguments for twinkern."""
        if self.device == "gpu":
            return {}
        return {"device": "cpu"} | ({} if self.threads == "all" else {"threads": self.threads})

    @property
    def cores(self) -> int:
        return tk.hardware().threads if self.threads == "all" else self.threads

    def __str__(self) -> str:
        """Without the options that are at their defaults."""
        words = []
        for each in fields(self)[2:]:
            value = getattr(self, each.name)
            text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value)
            if each.default is MISSING:
                words.append(text if isinstance(value, str | tuple) else f"{each.name}={text}")
            elif value != each.default:
                words.append(each.name if value is True else f"{each.name}={text}")
        return " ".join(words + [f"threads={self.threads}"] * (self.device == "cpu"))


class WrongResultError(AssertionError):
    pass


@dataclass
class Outcome:
    error: float = math.nan
    milliseconds: float = math.nan
    peers: dict[str, float] = field(default_factory=dict)
    """The milliseconds of each."""
    absent: dict[str, str] = field(default_factory=dict)
    """By peer, what it lacks."""
    dropped: dict[str, str] = field(default_factory=dict)
    """By peer, how it failed."""

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers[self.best_peer] / self.milliseconds


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def check(contest: Contest, quick: bool) -> tuple[Outcome, dict[str, Work]]:
    """Checks our result and each peer's. Returns an outcome without times, and the peers that were right."""
    ours = contest.read(contest.ours())
    outcome, works = Outcome(error=contest.error(ours)), {}
    if not outcome.error <= contest.tolerance:
        raise WrongResultError(f"the error is {outcome.error:.3g}, over {contest.tolerance:.3g}")
    for peer in contest.peers:
        lacking = [f"no {need}" for need in peer.needs if not is_present(need)]
        if lacking or (quick and peer.slow):
            outcome.absent[peer.name] = ", ".join(lacking) or "--quick"
            continue
        try:
            work = peer.prepare()
            apart = contest.disagreement(peer.read(work()), ours)
        except Exception as error:
            outcome.dropped[peer.name] = first_line(error)
            continue
        if apart <= contest.peer_tolerance:
            works[peer.name] = work
        elif contest.error_is_complete:
            outcome.dropped[peer.name] = f"its error is {apart:.3g}"
        else:
            raise WrongResultError(f"{peer.name} differs by {apart:.3g}, over {contest.peer_tolerance:.3g}")
    return outcome, works


@contextmanager
def peers_limited_to(case: Case) -> Iterator[None]:
    """Gives the BLAS and PyTorch the threads that twinkern has."""
    with ExitStack() as stack:
        if case.device == "cpu":
            from threadpoolctl import threadpool_limits

            if is_present("torch"):
                import torch

                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(case.cores)
            stack.enter_context(threadpool_limits(case.cores, "blas"))
        yield


def run(case: Case, quick: bool) -> Outcome:
    wait = wait_for(case.device)
    contest = case.contest()

    def timed(work: Work) -> Work:
        return (lambda: (work(), wait())) if contest.wait_each_call else work

    with peers_limited_to(case):
        outcome, works = check(contest, quick)
        pause = 0.1 if case.device == "cpu" and case.cores > 1 else 0
        peers = {name: timed(work) for name, work in works.items()}
        outcome.peers = wall_milliseconds(timed(contest.ours), peers, wait, pause)
    outcome.milliseconds = outcome.peers.pop("twinkern")
    return outcome


def as_experiment(case: Case, with_peers: bool, target: float | None = None) -> Experiment:
    """A chosen case, for a suite. `target` is the least ratio over the best peer."""

    def figures() -> Figures:
        outcome = run(case, quick=not with_peers)
        for name, why in (outcome.absent | outcome.dropped).items():
            print(f"  without {name}: {why}")
        ours = outcome.milliseconds
        return {"ms": ours}, {name: taken / ours for name, taken in outcome.peers.items()}

    job = type(case).__name__.lower()
    name = f"{job} {str(case).removeprefix(f'{job} ')}"
    return Experiment(name, figures, {} if target is None else {"best peer": target})

"""Stopping a run on Ctrl-C or SIGTERM: between writes, at a whole step, and on all ranks together."""

from collections.abc import Callable
from typing import Any

import numpy as np


class Stop:
    """Turns a deferred signal into a KeyboardInterrupt, at the points where it is safe to stop.

    Under MPI it wraps the communicator, and before each all-reduce the ranks vote on stopping. A rank that
    stops between two all-reduces casts one more vote, to match the others' next, so that none hangs.
    """

    def __init__(self, arrived: list[int], comm: Any) -> None:
        self._arrived, self._comm, self._agreed = arrived, comm, False
        self.rank: int = comm.rank if comm else 0
        self.size: int = comm.size if comm else 1

    def check(self) -> None:
        if self._arrived:
            raise KeyboardInterrupt

    def watching(self, show: Callable[[float], object] | None) -> Callable[[float], None]:
        """A progress callback."""

        def report(fraction: float) -> None:
            self.check()
            if show:
                show(fraction)

        return report

    def _count_votes(self, stop: bool) -> bool:
        votes = np.array([stop], np.int32)
        if self._comm:
            self._comm.Allreduce(votes.copy(), votes)
        self._agreed = bool(votes[0])
        return self._agreed

    def vote(self) -> None:
        """Stops every rank if any has had a signal."""
        if self._count_votes(bool(self._arrived)):
            raise KeyboardInterrupt

    def Allreduce(self, sent: Any, received: Any) -> None:
        self.vote()
        self._comm.Allreduce(sent, received)

    def wait_for_ranks(self) -> None:
        """After a KeyboardInterrupt. No rank ends before all are here, or mpirun would kill the rest."""
        if not self._agreed:
            self._count_votes(True)
        if self._comm:
            self._comm.Barrier()
        self._arrived.clear()

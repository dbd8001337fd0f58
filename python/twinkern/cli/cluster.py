"""Commands on many machines: arrays on a Dask cluster, and bodies under mpirun."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

import twinkern as tk

from .._extras import need
from .._stored import Stored
from ..files.outputs import Output, in_memory

_CHUNK_BYTES = 1 << 27


class Cluster:
    def __init__(self, address: str, most_bytes: int, stack: ExitStack) -> None:
        self._arrays, self._distributed = need("dask.array", "dask"), need("distributed", "dask")
        self._most_bytes = most_bytes
        stack.enter_context(
            need("dask", "dask").config.set({"array.chunk-size": min(_CHUNK_BYTES, most_bytes // 16)})
        )
        stack.enter_context(self._distributed.Client(address, timeout=10))

    def lazy(self, values: Any) -> Any:
        return self._arrays.from_array(
            values, "auto", name=False, fancy=False, meta=np.empty((0,) * values.ndim, values.dtype)
        )

    def gather(self, lazy: Any, output: Output | None) -> Any:
        """Workers write the result themselves, if its format takes pieces."""
        if output is None or not output.writer.create or not lazy.ndim or not lazy.size:
            in_memory(lazy.shape, lazy.dtype, self._most_bytes)
            return np.asarray(lazy.compute())
        stored: Stored = output.create(lazy.shape, lazy.dtype)
        if stored.chunks:
            # No two tasks may write to one of Zarr's chunks.
            lazy = lazy.rechunk(
                [
                    max(size // step, 1) * step
                    for size, step in zip(lazy.chunksize, stored.chunks, strict=True)
                ]
            )
        self._arrays.store(lazy, stored, lock=False)
        return stored


def under_mpi() -> bool:
    """PMIx, which srun may use, gives a process its rank but not the number of ranks."""
    sizes = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", *["SLURM_STEP_NUM_TASKS"] * ("PMIX_RANK" in os.environ))
    size = next(filter(None, map(os.environ.get, sizes)), None)
    return int(size) > 1 if size else "PMIX_RANK" in os.environ


@dataclass(frozen=True)
class Rank:
    """This process among those that mpirun started."""

    comm: Any = None
    threads: int | None = None
    gpu: int | None = None

    @property
    def is_root(self) -> bool:
        return self.comm is None or self.comm.rank == 0

    @staticmethod
    def find(threads: int | None, wants_gpu: bool) -> Rank:
        """Ranks on one machine share out its cores and its GPUs."""
        if not under_mpi():
            return Rank(threads=threads)
        mpi = need("mpi4py.MPI", "mpi")
        here = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0)
        sharing = sum(bool(cores & theirs) for theirs in here.allgather(cores))
        found = tk.hardware()
        share = min(max(len(cores) // sharing, 1), found.threads)
        return Rank(
            mpi.COMM_WORLD, threads or share, here.rank % found.gpus if wants_gpu and found.gpus else None
        )


def abort_ranks_at_exit(code: int) -> None:
    """Otherwise the other ranks would wait for this one for ever."""
    if "mpi4py.MPI" in sys.modules:
        need("mpi4py.run", "mpi").set_abort_status(code)

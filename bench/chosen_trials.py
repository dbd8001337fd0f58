"""Chosen cases of the survey: those in which the best peers are known to do best against twinkern."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import partial

from survey.case import Case, Device, as_experiment
from survey.draw import Draw
from survey.entropy import Entropy
from survey.gemv import Gemv
from survey.gravity import Gravity
from survey.poisson import Poisson
from survey.rows import Rows
from trials import Experiment, wait_for, wall_milliseconds


def _experiments(with_peers: bool, cases: list[Case], target: float = 1) -> Iterator[Experiment]:
    return (as_experiment(case, with_peers, target) for case in cases)


def poisson(device: Device, with_peers: bool) -> Iterator[Experiment]:
    medium = partial(Poisson, device=device, threads=1, dtype="float64", faces="grounded")
    electrodes, pores = (2049, 96) if device == "gpu" else (1026, 64)
    cases: list[Case] = [
        medium(shape=(electrodes,) * 2, medium="electrodes"),
        medium(shape=(pores,) * 3, medium="pores"),
    ]
    return _experiments(with_peers, cases)


def few_labels(device: Device, with_peers: bool) -> Iterator[Experiment]:
    noise = partial(Entropy, device=device, threads=1, measure="entropy", dtype="uint8")
    shape = (256 if device == "gpu" else 64,) * 3
    windows = (
        ((2, 13), (4, 31), (8, 31), (16, 63)) if device == "gpu" else ((2, 13), (8, 31), (16, 7), (16, 63))
    )
    cases: list[Case] = [noise(shape=shape, labels=labels, window=(width,) * 3) for labels, width in windows]
    yield from _experiments(with_peers, cases, 10 if device == "gpu" else 1)
    small: list[Case] = [
        noise(shape=(1280, 512), dtype="int16", labels=8, window=(33, 33), smooth=True),
        noise(shape=(256, 96), dtype="float32", labels=2, window=(89, 89), masked=True),
        noise(shape=(64, 12, 12), measure="mutual_information", labels=2, window=(59, 11, 11), border="wrap"),
    ]
    yield from _experiments(with_peers, small)


def least_over_scikit_image(with_peers: bool) -> Iterator[Experiment]:
    """Of the day's cases of the survey, less the cost of a call on three points a side."""

    def figures() -> tuple[dict[str, float], dict[str, float]]:
        seed, ratios, wait = date.today().toordinal(), {}, wait_for("cpu")
        for number in range(100 if with_peers else 20):
            case = Entropy.drawn(Draw(f"{seed}/cpu/entropy/{number}", {"threads": "1"}), "cpu")
            contest, tiny = case.contest(), (3,) * len(case.shape)
            others = {
                "call": replace(case, shape=tiny, window=tiny).contest().ours,
                **{peer.name: peer.prepare() for peer in contest.peers if peer.name == "scikit-image"},
            }
            times = wall_milliseconds(contest.ours, others, wait)
            ours = times["twinkern"]
            ratios[f"cpu-entropy-{number}, {case}"] = times["scikit-image"] / max(
                ours - times["call"], ours / 10
            )
        worst = min(ratios, key=ratios.__getitem__)
        print(f"  of seed {seed}, the least is {worst}")
        return {"cases": len(ratios)}, {"scikit-image": ratios[worst]}

    yield Experiment("entropy survey, the least ratio beyond a call", figures, {"scikit-image": 10})


def gpu_shapes(with_peers: bool) -> Iterator[Experiment]:
    rows, gemv = partial(Rows, device="gpu", dtype="float32"), partial(Gemv, device="gpu", dtype="float32")
    cases: list[Case] = [
        *(rows(operation="sum", shape=(2**28 // length, length), axis=1) for length in (16, 128, 1000)),
        *(rows(operation=name, shape=(2**22, 20, 3), axis=1) for name in ("mean", "remove_dc")),
        *(
            rows(operation=name, shape=(65536, 2048), axis=1, layout="stepped")
            for name in ("mean", "remove_dc")
        ),
        *(gemv(shape=(2**28 // columns, columns)) for columns in (200, 320, 640, 768)),
        gemv(shape=(14336, 4096), dtype="bfloat16"),
        *(gemv(shape=(2**26 // side**2, side, side)) for side in (3, 8, 32)),
    ]
    yield from _experiments(with_peers, cases)
    for vectors, target in ((8, 1.3), (32, 0.7)):
        yield as_experiment(gemv(shape=(16384, 16384), vectors=vectors), with_peers, target)


def cpu_shapes(with_peers: bool) -> Iterator[Experiment]:
    rows = partial(Rows, device="cpu", threads=1, dtype="float32")
    gemv = partial(Gemv, device="cpu", threads=1, dtype="float32")
    cases: list[Case] = [
        *(rows(operation=name, shape=(256, 1024), axis=axis) for name in ("sum", "max") for axis in (1, 0)),
        rows(operation="max", shape=(48, 512, 512), axis=0),
        *(rows(operation=name, shape=(8192, 4096), axis=1) for name in ("mean", "max")),
        *(gemv(shape=(8192, 4096), layout=layout) for layout in ("C", "F")),
        gemv(shape=(200_000, 3, 3)),
    ]
    return _experiments(with_peers, cases)


def small_systems(device: Device, with_peers: bool) -> Iterator[Experiment]:
    system = partial(Gravity, device=device, threads=1, softening=0.01)
    if device == "gpu":
        cases: list[Case] = [
            system(work="leapfrog", bodies=n, dtype="float32", steps=200) for n in (256, 1024, 4096)
        ]
    else:
        cases = [system(work="direct", bodies=4096, dtype=dtype) for dtype in ("float64", "float32")]
    return _experiments(with_peers, cases)

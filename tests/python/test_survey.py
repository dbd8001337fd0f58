"""The survey's drawing and checking. Nothing is timed."""

import dataclasses
import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[2] / "bench"))
arrays, cases, command = map(importlib.import_module, ("arrays", "survey.case", "survey.command"))

each_job = pytest.mark.parametrize("job", command.JOBS)


def drawn(job, count, seed=0, device="cpu", **pins):
    return command.drawn(seed, [(device, job, number) for number in range(count)], pins)


def small(job, count):
    """Their checks take milliseconds."""
    pins = {"gravity": {"size": "8:40"}, "entropy": {"size": "256:1000", "labels": "2,4,8"}}
    return [entry.case for entry in drawn(job, count, **pins.get(job, {"size": "100:3000"}))]


def test_a_seed_draws_the_same_cases_anywhere():
    assert [str(drawn(job, 1, seed=1, device="gpu")[0].case) for job in command.JOBS] == [
        "entropy 402x180x156 int16 labels=16 window=5x5x5 ball smooth",
        "mean 118030556 float32 axis=0 layout=padded skipna",
        "2048x256 float32",
        "1344x368x261 float32 insulated grid=cell",
        "direct bodies=512 float64 model=discs softening=0.01",
    ]


@each_job
def test_a_case_depends_on_its_seed_and_name_alone(job):
    twenty = drawn(job, 20)
    assert command.drawn(0, [("cpu", job, 17)], {}) == [twenty[17]]
    assert {entry.case for entry in twenty}.isdisjoint(entry.case for entry in drawn(job, 20, seed=1))


@each_job
def test_cases_vary_in_every_field_and_from_tiny_to_large(job):
    found = [entry.case for device in ("cpu", "gpu") for entry in drawn(job, 200, device=device)]
    for field in dataclasses.fields(found[0]):
        assert len({getattr(case, field.name) for case in found}) > 1, field.name
    sizes = [case.bodies**2 if job == "gravity" else np.prod(case.shape) for case in found]
    assert min(sizes) < 1000
    assert max(sizes) > 10**7


def test_pins_narrow_the_draw():
    found = [entry.case for entry in drawn("poisson", 30, faces="periodic", dtype="float32", size="4e6:8e6")]
    assert {(case.faces, case.dtype) for case in found} == {("periodic", "float32")}
    assert all(1e6 < np.prod(case.shape) < 3e7 for case in found)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--pin dtype=float8", "dtype is float8; use"),
        ("--pin colour=red", "no case chooses colour; these do: axis"),
        ("--pin size=9:3", "size is 9:3"),
        ("--only cpu-sorting-1", "--only has cpu-sorting-1"),
        ("--cases 0", "--cases is 0"),
    ],
)
def test_bad_arguments_are_named(words, message, capsys):
    with pytest.raises(SystemExit):
        command.main(["--seed", "0", "--list", *words.split()])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("layout", arrays.LAYOUTS[1:])
def test_layouts_keep_the_values_and_change_the_strides(layout):
    x = np.arange(24).reshape(2, 3, 4)
    moved = arrays.laid_out(x, layout)
    assert np.array_equal(moved, x)
    assert moved.strides != x.strides


@each_job
def test_twinkern_and_every_peer_agree(job):
    compared = 0
    for case in small(job, 30):
        outcome, works = cases.check(case.contest(), quick=True)
        assert not outcome.dropped, case
        compared += bool(works)
    assert compared >= 15


@each_job
@pytest.mark.parametrize("wrong", [np.nan, 100])
def test_one_wrong_value_of_ours_fails_the_case(job, wrong):
    for case in small(job, 8):
        contest = case.contest()

        def spoilt(result, read=contest.read):
            values = np.array(read(result) + 0.0)
            values.flat[np.nanargmax(abs(values))] += wrong * (1 + np.nanmax(abs(values)))
            return values

        contest.read = spoilt
        if not any(peer.needs == () for peer in contest.peers) and not contest.error_is_complete:
            contest.peers.append(cases.Peer("another run", lambda case=case: right_result(case)))
            contest.disagreement = arrays.difference
        with pytest.raises(cases.WrongResultError):
            cases.check(contest, quick=True)


def right_result(case):
    contest = case.contest()
    return lambda: contest.read(contest.ours())


def test_peers_that_are_wrong_broken_or_absent_are_named_and_not_timed():
    contest = small("gemv", 1)[0].contest()
    contest.peers = [
        cases.Peer("right", lambda: contest.ours),
        cases.Peer("wrong", lambda: lambda: contest.ours() + 1),
        cases.Peer("broken", lambda: 1 / 0),
        cases.Peer("missing", lambda: contest.ours, ("no_such_package",)),
        cases.Peer("slow", lambda: contest.ours, slow=True),
    ]
    outcome, works = cases.check(contest, quick=True)
    assert list(works) == ["right"]
    assert list(outcome.dropped) == ["wrong", "broken"]
    assert outcome.absent == {"missing": "no no_such_package", "slow": "--quick"}
    contest.error_is_complete = False
    with pytest.raises(cases.WrongResultError, match="wrong differs"):
        cases.check(contest, quick=True)


def test_the_summary_has_the_mean_over_the_best_peers_and_the_ten_worst():
    entries = drawn("rows", 14)
    for power, entry in enumerate(entries[:12]):
        entry.outcome = cases.Outcome(0, 2.0**power, {"slow": 1000, "fast": 2**6.5})
    entries[12].outcome = cases.Outcome(0, 1, absent={"CuPy": "no cupy"})
    entries[13].failure = "it broke"
    _, heading, *lines = command.summary(entries)
    assert heading == "cpu rows: 12 of 14 cases compared, geometric mean 2, 5 lost"
    assert [line.split()[1] for line in lines[:10]] == [f"cpu-rows-{number}" for number in range(11, 1, -1)]
    assert [line.split()[0] for line in lines[10:]] == ["no", "FAILED", "absent"]

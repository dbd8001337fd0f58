"""The tables of the benchmarks page, from made-up records."""

import importlib
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "bench"))
filled = importlib.import_module("page").filled

MACHINE = {"gpu": "A card", "cpu": "A chip", "instruction_set": "avx2"}
TRIAL = {"name": "sum", "figures": {"ms": 1234.5}, "speedups": {"A": 3, "B": 0.5}, "missed": {"best peer": 1}}
SUITE = {"machine": MACHINE, "copy": None, "trials": [{"suite": "cpu-rows", **TRIAL}]}


def test_a_suite_replaces_its_old_table():
    page = filled("Before\n<!-- cpu-rows -->\n| stale |\n<!-- end -->\nAfter", [SUITE])
    assert page.splitlines()[4:] == [
        "| sum | 1,234 ms | 0.5 over B | **1 best peer** |",
        "<!-- end -->",
        "After",
    ]


def test_the_survey_has_its_mean_and_its_worst_case():
    cases = [
        {"job": "rows", "case": {"device": "cpu"}, "text": text, "failure": None}
        | {"outcome": {"milliseconds": 2, "peers": peers}}
        for text, peers in [("easy", {"A": 16, "B": 20}), ("hard", {"A": 9, "B": 1}), ("alone", {})]
    ]
    record = {"machine": MACHINE, "seed": 7, "pins": [], "quick": True, "cases": cases}
    assert "| CPU rows (seed 7, quick) | 1 of 2 | 2 | 0.5 | hard; B |" in filled(
        "<!-- survey -->\n<!-- end -->", [record]
    )


def test_no_table_is_left_stale_or_mixes_machines():
    with pytest.raises(ValueError, match="no record has gpu-rows"):
        filled("<!-- gpu-rows -->\n<!-- end -->", [SUITE])
    with pytest.raises(ValueError, match="several machines"):
        filled("", [SUITE, SUITE | {"machine": MACHINE | {"gpu": "Another"}}])

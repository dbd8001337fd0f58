"""Writes the tables of docs/benchmarks.md from the files that `./dev bench ... --json FILE` wrote.

A table stands between `<!-- NAME -->` and `<!-- end -->`. NAME is a suite, `survey` or `machine`. All the
records must come from one machine, and must fill every table.
"""

import argparse
import json
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Record = dict[str, Any]
PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _suite(trials: list[Record]) -> str:
    def row(trial: Record) -> list[str]:
        ratios = trial["speedups"]
        best = min(ratios, key=ratios.get, default=None)
        return [
            trial["name"],
            ", ".join(f"{_number(value)} {unit}" for unit, value in trial["figures"].items()),
            f"{_number(ratios[best])} over {best}" if best else "",
            ", ".join(f"**{_number(goal)} {name}**" for name, goal in trial["missed"].items()),
        ]

    return _table(("Work", "Measured", "Ratio", "Targets missed"), map(row, trials))


def _survey(records: list[Record]) -> str:
    groups: dict[str, list[tuple[float, str]]] = {}
    for record in records:
        drawn = ", ".join([f"seed {record['seed']}", *record["pins"], *["quick"] * record["quick"]])
        for each in record["cases"]:
            if each["failure"]:
                raise ValueError(f"{each['name']} failed: {each['failure']}")
            if peers := each["outcome"]["peers"]:
                best = min(peers, key=peers.get)
                ratio = peers[best] / each["outcome"]["milliseconds"]
                group = f"{each['case']['device'].upper()} {each['job']} ({drawn})"
                groups.setdefault(group, []).append((ratio, f"{each['text']}; {best}"))
    rows = [
        [
            group,
            f"{sum(ratio < 1 for ratio, _ in cases)} of {len(cases)}",
            _number(statistics.geometric_mean(ratio for ratio, _ in cases)),
            _number(min(cases)[0]),
            min(cases)[1],
        ]
        for group, cases in sorted(groups.items())
    ]
    return _table(("Job", "Cases lost", "Geometric mean", "Worst", "That case, and its best peer"), rows)


def _machine(records: list[Record]) -> str:
    found = records[0]["machine"]
    copies = [record["copy"] for record in records if record.get("copy")]
    speed = f", which copies {_number(statistics.median(copies))} GB/s, read and written" if copies else ""
    return _table(
        ("GPU", "CPU"), [(f"{found['gpu']}{speed}", f"{found['cpu']}, with {found['instruction_set']}")]
    )


def filled(page: str, records: list[Record]) -> str:
    if len(machines := {json.dumps(record["machine"]) for record in records}) > 1:
        raise ValueError(f"the records are of several machines: {', '.join(sorted(machines))}")
    suites: dict[str, list[Record]] = {}
    for record in records:
        for trial in record.get("trials", []):
            suites.setdefault(trial["suite"], []).append(trial)
    tables = {name: _suite(trials) for name, trials in suites.items()} | {"machine": _machine(records)}
    if surveys := [record for record in records if "cases" in record]:
        tables["survey"] = _survey(surveys)

    def fill(found: re.Match[str]) -> str:
        if found[1] not in tables:
            raise ValueError(f"no record has {found[1]}")
        return f"<!-- {found[1]} -->\n{tables[found[1]]}\n<!-- end -->"

    return re.sub(r"<!-- ([\w-]+) -->\n.*?<!-- end -->", fill, page, flags=re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", nargs="+", type=Path, metavar="FILE")
    records = [json.loads(path.read_text()) for path in parser.parse_args().records]
    try:
        PAGE.write_text(filled(PAGE.read_text(encoding="utf-8"), records), encoding="utf-8")
    except ValueError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()

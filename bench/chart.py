"""Draws the README's table of ratios as docs/speed.png."""

import re
from pathlib import Path

from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]


def main() -> None:
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.+) \| (.+) \| ([\d.]+) \|$", readme, re.MULTILINE)
    figure = Figure(figsize=(9, 0.5 * len(rows) + 0.8), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [f"{job}\n({peer})" for job, peer, _ in rows],
        [float(ratio) - 1 for *_, ratio in rows],
        left=1,
        color=["tab:blue" if float(ratio) >= 1 else "tab:red" for *_, ratio in rows],
    )
    axes.bar_label(bars, [ratio for *_, ratio in rows], padding=4)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.15, 1500), xlabel="Times as fast as the peer, on an H200")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    figure.savefig(ROOT / "docs/speed.png", dpi=110)


if __name__ == "__main__":
    main()

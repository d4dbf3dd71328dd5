"""Draws Troupe's speed as a multiple of its peers', from the files that the benchmarks write with --save.

    plot.py OUTPUT.svg FIGURES.json...

A bar is the median over the rounds of the ratio to the fastest peer, and its whisker is the range. Workloads
that are in none of the files are left out. The same figures give the same bytes. It needs matplotlib.
"""

import argparse
import statistics
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from rounds import Results, best_peer


@dataclass(frozen=True)
class Workload:
    label: str
    suite: str
    key: str
    ours: str = "troupe"


GROUPS = {
    "Runtime": [
        Workload("Tasks, one at a time", "core", "tasks_sync_per_s"),
        Workload("Actor calls, pipelined", "core", "actor_calls_async_per_s"),
        Workload("A trivial job", "jobs", "job_s"),
    ],
    "Datasets": [
        Workload("Parquet ingest", "data", "parquet_ingest_rows_per_s"),
        Workload("Shuffle", "data", "shuffle_rows_per_s"),
        Workload("Read CSV", "data", "csv_read_rows_per_s"),
        Workload("Sort", "data", "sort_rows_per_s"),
        Workload("Group, 1,000 dense keys", "data", "group_few_rows_per_s"),
        Workload("Group, 1,000 sparse keys", "data", "group_sparse_few_rows_per_s"),
        Workload("Group, 8 million dense keys", "data", "group_many_rows_per_s"),
        Workload("Group, 8 million sparse keys", "data", "group_sparse_many_rows_per_s"),
        Workload("Group by text", "data", "group_text_rows_per_s"),
        Workload("Join", "data", "join_rows_per_s"),
    ],
    "Models": [
        Workload("Train GPT-2 124M", "train-gpt2", "tokens_per_s", ours="troupe_zero1"),
        Workload("LoRA on SmolLM2-135M", "lora", "answer_tokens_per_s"),
        Workload("Serve SmolLM2-135M", "serve", "tokens_per_s"),
        Workload("A GRPO step", "grpo", "step_s"),
    ],
}
PEER_NAMES = {
    "ray": "Ray",
    "ray_cpp": "Ray C++",
    "ray_data": "Ray Data",
    "duckdb": "DuckDB",
    "polars": "Polars",
    "pytorch_single": "PyTorch",
    "pytorch_ddp": "PyTorch",
    "pytorch_fsdp": "PyTorch",
    "trl": "TRL",
    "trl_packed": "TRL with packing",
    "llama_cpp": "llama.cpp",
    "llama_cpp_flash": "llama.cpp",
}
FASTER, SLOWER, INK, GRID = "#5b9bd5", "#ed9b40", "#24292f", "#e1e4e8"
STYLE = {
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "troupe",
}


@dataclass(frozen=True)
class Bar:
    label: str
    peer: str
    ratios: list[float]


def bar_for(workload: Workload, results: Results | None) -> Bar | None:
    """None if the workload was not measured beside a peer."""
    if not results:
        return None
    measured = [name for name, figures in results.rounds[0].items() if workload.key in figures]
    if workload.ours not in measured or not any(name in PEER_NAMES for name in measured):
        return None
    winners = (PEER_NAMES[best_peer(one, workload.key, workload.ours)] for one in results.rounds)
    return Bar(workload.label, " or ".join(sorted(set(winners))), results.ratios(workload.key, workload.ours))


def rows_for(suites: dict[str, Results]) -> list[str | Bar]:
    """A string is the heading of a group."""
    rows: list[str | Bar] = []
    for heading, workloads in GROUPS.items():
        if bars := [bar for each in workloads if (bar := bar_for(each, suites.get(each.suite)))]:
            rows += [heading, *bars]
    return rows


def multiple(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 20 else 1 if ratio >= 2 else 2}f}×"


def draw(rows: list[str | Bar]) -> Figure:
    height = 0.26 * len(rows) + 0.85
    # An opaque background keeps the text legible on a dark page.
    figure = Figure(figsize=(8.5, height), facecolor="white")
    axes = figure.add_axes((0.26, 0.7 / height, 0.46, 1 - 0.85 / height))
    ratios = [ratio for row in rows if isinstance(row, Bar) for ratio in row.ratios]
    left, right = min(0.5, min(ratios) / 1.2), max(2, max(ratios) * 1.2)
    ticks = [tick for tick in (0.1, 0.5, 1, 3, 10, 30, 100, 300, 1000) if left <= tick <= right]
    axes.set(xscale="log", xlim=(left, right), ylim=(len(rows) - 0.4, -0.5), yticks=[], axisbelow=True)
    axes.set_xticks(ticks, [f"{tick:,}×" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("Troupe's speed as a multiple of the fastest peer's (log scale)\nMedian and range")
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color=GRID)
    axes.axvline(1, color=INK, linewidth=0.8)

    beside = {"transform": axes.get_yaxis_transform(), "verticalalignment": "center"}
    for y, row in enumerate(rows):
        if isinstance(row, str):
            axes.text(-0.53, y, row, fontweight="bold", **beside)
            continue
        median = statistics.median(row.ratios)
        whisker = [[median - min(row.ratios)], [max(row.ratios) - median]]
        axes.barh(y, median - 1, left=1, height=0.68, color=FASTER if median >= 1 else SLOWER)
        axes.errorbar(median, y, xerr=whisker, fmt="none", ecolor=INK, elinewidth=1, capsize=2.5)
        axes.text(-0.53, y, row.label, **beside)
        axes.text(1.14, y, multiple(median), fontweight="bold", horizontalalignment="right", **beside)
        axes.text(1.17, y, row.peer, **beside)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path, help="an SVG file, or a PNG file")
    parser.add_argument("figures", type=Path, nargs="+")
    args = parser.parse_args()
    if args.output.suffix not in (".svg", ".png"):
        parser.error(f"the output is {args.output}; it must end in .svg or .png")
    rows = rows_for({results.suite: results for results in map(Results.load, args.figures)})
    if not rows:
        parser.error("these files hold none of the workloads that it draws")
    with matplotlib.rc_context(STYLE):
        draw(rows).savefig(args.output, metadata={"Creator": None, "Date": None})


if __name__ == "__main__":
    main()

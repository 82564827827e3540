"""Turns the measurements into tables and plots."""

import contextlib
import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.measure import Report
from bench.targets import judge
from bench.tools import OURS, TOOLS, has_gpu
from pc_gpu.machine import usable_cpus

COLOURS = dict(
    zip(TOOLS, ("#0072b2", "#009e73", "#999999", "#000000", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9"), strict=True)
)


def describe_machine() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    facts = {"CPU": f"{models[0] if models else platform.processor()}, {usable_cpus()} threads"}
    if has_gpu():
        import cupy

        facts |= {"GPU": cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "CuPy": cupy.__version__}
    facts["Python"] = platform.python_version()
    for package in "numpy", "scipy", "numba", "causal-learn", "andrey-core", "gpucsl":
        with contextlib.suppress(PackageNotFoundError):
            facts[package] = version(package)
    return facts


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def cell(report: Report) -> str:
    if "seconds" not in report:
        return f"over {report['over']:g} s" if "over" in report else "failed"
    return _duration(report["seconds"]) + (
        f" ({report['differing']:,} edges differ)" if report.get("differing") else ""
    )


def _memory(report: Report) -> str:
    sizes = [f"{report[key] / 1e6:,.0f}" for key in ("peak_bytes", "gpu_bytes") if key in report]
    return " + ".join(sizes)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
    return f"## {title}\n\n" + "\n".join(lines) if len(lines) > 2 else ""


def markdown(results: dict[str, Any]) -> str:
    sets, tools = results.get("sets", {}), results["tools"]
    parts = ["; ".join(f"{key}: {value}" for key, value in {**results["machine"], "seed": results["seed"]}.items())]
    rows = [
        [name, f"{s['samples']:,} x {s['variables']:,}", *map(cell, s["tools"].values())] for name, s in sets.items()
    ]
    parts.append(table("Time", ["Set", "n x p", *tools], rows))
    parts.append(table("Targets", ["Target", "Measured", ""], judge(results)))
    rows = [[name, *map(_memory, s["tools"].values())] for name, s in sets.items()]
    parts.append(table("Peak memory in MB: the process + the GPU", ["Set", *tools], rows))
    for tool in OURS:
        reports = {name: s["tools"][tool] for name, s in sets.items() if "stages" in s["tools"].get(tool, {})}
        times = {name: report["stages"] | report["queries"] for name, report in reports.items()}
        columns = max(map(list, times.values()), key=len, default=[])
        rows = [[name, *(_duration(row.get(column, 0)) for column in columns)] for name, row in times.items()]
        parts.append(table(f"Stages and queries: {tool}", ["Set", *columns], rows))
        rows = [
            [
                name,
                level["level"],
                f"{level['edges']:,}",
                _duration(level["seconds"]),
                f"{level['tests'] / level['seconds']:.2g}",
            ]
            for name, report in reports.items()
            for level in report["levels"]
        ]
        parts.append(table(f"Levels: {tool}", ["Set", "Level", "Edges left", "Time", "Tests per second"], rows))
    for axis, points in results.get("curves", {}).items():
        rows = [[value, *map(cell, reports.values())] for value, reports in points]
        parts.append(table(f"Scaling in {axis}", [axis, *points[0][1]], rows))
    for tool, measured in results.get("sizing", {}).items():
        rows = [
            [label, cell(r), _memory(r), len(r.get("levels", ())) - 1, f"{r.get('edges', 0):,}"]
            for label, r in measured.items()
        ]
        parts.append(table(f"Sizing: {tool}", ["Samples x variables", "Time", "Peak MB", "Last level", "Edges"], rows))
    for tool, measured in results.get("interfaces", {}).items():
        rows = [[name, *(_duration(time) if time else "" for time in row.values())] for name, row in measured.items()]
        parts.append(table(f"Analyses and the command line: {tool}", ["Set", *next(iter(measured.values()))], rows))
    parts.append(
        table("Start-up", ["New process", "Time"], [(k, _duration(v)) for k, v in results.get("start", {}).items()])
    )
    failures = [
        (name, tool, r["failed"]) for name, s in sets.items() for tool, r in s["tools"].items() if "failed" in r
    ]
    parts.append(table("Failures", ["Set", "Tool", "Last line"], failures))
    return "\n\n".join(filter(None, parts)) + "\n"


def plot_sets(results: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(8, 1.8 + 0.28 * len(results["sets"])), layout="constrained")
    axes = figure.subplots()
    labels = [f"{name} ({s['samples']:,} x {s['variables']:,})" for name, s in results["sets"].items()]
    for tool in results["tools"]:
        reports = [s["tools"][tool] for s in results["sets"].values()]
        for key, marker, label in ("seconds", "|" if tool == "np.corrcoef" else "o", tool), ("over", ">", None):
            times = [report.get(key, float("nan")) for report in reports]
            axes.plot(times, labels, marker, color=COLOURS[tool], label=label, markersize=8, alpha=0.85)
    hardware = ", ".join(results["machine"][part] for part in ("CPU", "GPU") if part in results["machine"])
    axes.set(xscale="log", xlabel="seconds (a triangle: stopped at the time limit)")
    axes.set_title(hardware, fontsize=10)
    axes.invert_yaxis()
    axes.grid(color="0.9")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def plot_curves(results: dict[str, Any]) -> Figure:
    curves = results["curves"]
    figure = Figure(figsize=(2.7 * len(curves), 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True)
    for axes, (axis, points) in zip(panels, curves.items(), strict=True):
        values = [value for value, _ in points]
        for tool in points[0][1]:
            times = [reports[tool].get("seconds", float("nan")) for _, reports in points]
            axes.plot(values, times, "o-", color=COLOURS[tool], label=tool)
        axes.set(xlabel=axis, xscale="log" if min(values) > 0 else "linear", yscale="log")
        axes.set_xticks(values, [f"{value:,}" for value in values], fontsize=8)
        axes.set_xticks([], minor=True)
    panels[0].set_ylabel("seconds")
    panels[0].legend(frameon=False)
    return figure

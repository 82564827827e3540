"""`python -m bench`: time pc-gpu beside np.corrcoef and its peers, and write tables and plots."""

import argparse
import json
import secrets
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from bench import problems, report
from bench.interfaces import time_interfaces
from bench.measure import measure_all, start_up_seconds
from bench.tools import OURS, TOOLS, installed_tools
from pc_gpu.machine import usable_cpus

PARTS = ("sets", "curves", "start", "sizing", "interfaces")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, help=".npy files, or .npz with X, samples x variables (default: simulate)"
    )
    parser.add_argument("--out", type=Path, default=Path("bench-results"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tools", nargs="+", choices=list(TOOLS), help="default: all that are installed")
    parser.add_argument("--time-limit", type=float, default=240, help="the most seconds that a peer gets on a set")
    parser.add_argument("--seed", type=int, default=secrets.randbits(32), help="default: a fresh one")
    return parser.parse_args()


def main() -> None:
    options = read_options()
    rng = np.random.default_rng(options.seed)
    tools = [tool for tool in TOOLS if tool in options.tools] if options.tools else installed_tools()
    results: dict[str, Any] = {"machine": report.describe_machine(), "seed": options.seed, "tools": tools}
    options.out.mkdir(parents=True, exist_ok=True)

    def run(label: str, some_tools: list[str], data: np.ndarray, **given: Any) -> dict[str, Any]:
        reports = measure_all(some_tools, data, options.time_limit, **given)
        print(f"{label}:", "; ".join(f"{tool} {report.cell(one)}" for tool, one in reports.items()), flush=True)
        return reports

    def save() -> None:
        (options.out / "results.json").write_text(json.dumps(results))
        (options.out / "results.md").write_text(report.markdown(results))

    def data_sets() -> Iterator[tuple[str, np.ndarray]]:
        return problems.sets_in(options.folder) if options.folder else problems.simulated_sets(rng)

    ours = [tool for tool in tools if tool in OURS]
    if "sets" in options.parts:
        for name, data in data_sets():
            measured = {"samples": len(data), "variables": data.shape[1], "tools": run(name, tools, data)}
            results.setdefault("sets", {})[name] = measured
            save()
        report.plot_sets(results).savefig(options.out / "sets.png", dpi=110)
    if "curves" in options.parts:
        fast = [tool for tool in tools if tool in (*OURS, "np.corrcoef")]
        curves = results["curves"] = {}
        for axis, values in problems.CURVES.items():
            curves[axis] = [(v, run(f"{axis} {v}", fast, problems.expression(rng, **{axis: v}))) for v in values]
        counts = sorted({1 << power for power in range(usable_cpus().bit_length())} | {usable_cpus()})
        data = problems.expression(rng, variables=10_000)
        curves["threads"] = [(count, run(f"threads {count}", ["pc-gpu cpu"], data, threads=count)) for count in counts]
        report.plot_curves(results).savefig(options.out / "curves.png", dpi=110)
    if "sizing" in options.parts:
        for samples, variables, given in problems.SIZING:
            label = ", ".join([f"{samples:,} x {variables:,}", *(f"{name}={value}" for name, value in given.items())])
            data = problems.expression(np.random.default_rng(options.seed), variables, samples)
            for tool, measured in run(label, ours, data, **given).items():
                results.setdefault("sizing", {}).setdefault(tool, {})[label] = measured
            save()
    if "interfaces" in options.parts:
        for (name, data), tool in product(data_sets(), ours):
            results.setdefault("interfaces", {}).setdefault(tool, {})[name] = time_interfaces(data, tool.split()[-1])
            save()
    if "start" in options.parts:
        results["start"] = start_up_seconds()
    save()
    print(f"Wrote {options.out / 'results.md'}")


if __name__ == "__main__":
    main()

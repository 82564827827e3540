"""The speed targets, judged on whichever of their data sets a run measured."""

from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

BULK_SETS = ("khan", "saureus", "riboflavin", "all_leukemia")
BULK_SAMPLES = range(30, 201)
H100_SECONDS = {
    "nci60": 0.02,
    "mcc": 0.02,
    "saureus": 0.04,
    "ecoli_m3d": 0.04,
    "riboflavin": 0.04,
    "all_leukemia": 0.25,
    "zeisel300": 1,
}
CPU_LEAD, PEER_VARIABLES = 200, 500
CPU_PEERS = ("pcalg", "andrey-core", "causal-learn")


def judge(results: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Rows of target, figure and verdict."""
    sets = results.get("sets", {})

    def seconds(name: str, tool: str) -> float | None:
        return sets.get(name, {}).get("tools", {}).get(tool, {}).get("seconds")

    def at_most(target: str, figure: float, limit: float, unit: str) -> tuple[str, str, str]:
        return f"{target}: at most {limit:g}{unit}", f"{figure:.3g}{unit}", "met" if figure <= limit else "MISSED"

    def lead(name: str, ours: str, peers: tuple[str, ...], factor: int) -> Iterator[tuple[str, str, str]]:
        reports = [sets[name]["tools"].get(peer, {}) for peer in peers]
        times = [
            (report.get("seconds") or report["over"], "over" in report)
            for report in reports
            if {"seconds", "over"} & set(report)
        ]
        if times and (mine := seconds(name, ours)):
            best, is_bound = min(times)
            verdict = "met" if best / mine >= factor else "open" if is_bound else "MISSED"
            yield f"{name}, {ours}: {factor}x the fastest peer", f"{'over ' * is_bound}{best / mine:,.0f}x", verdict

    ratios = {
        name: ours / bare
        for name in sets
        if (ours := seconds(name, "pc-gpu cpu")) and (bare := seconds(name, "np.corrcoef"))
    }
    others = [name for name in ratios if name not in BULK_SETS and sets[name]["samples"] in BULK_SAMPLES]
    for kind, names in ("bulk sets", BULK_SETS), ("other sets of 30 to 200 samples", others):
        if names and all(name in ratios for name in names):
            mean = geometric_mean(ratios[name] for name in names)
            yield at_most(f"{kind} / np.corrcoef, geometric mean", mean, 2, "x")
            worst = max(names, key=ratios.__getitem__)
            yield at_most(f"{kind} / np.corrcoef, worst ({worst})", ratios[worst], 3, "x")
    if "sachs" in ratios:
        yield at_most("sachs / np.corrcoef", ratios["sachs"], 10, "x")
    if "start" in results:
        first, bare, _ = results["start"].values()
        yield at_most("new process / bare imports", first / bare, 2, "x")
    for name, measured in sets.items():
        if measured["variables"] >= PEER_VARIABLES:
            yield from lead(name, "pc-gpu cpu", CPU_PEERS, CPU_LEAD)
        if name in H100_SECONDS and (ours := seconds(name, "pc-gpu cuda")):
            yield at_most(
                f"{name} on this card, against the H100 target", 1000 * ours, 1000 * H100_SECONDS[name], " ms"
            )
            yield from lead(name, "pc-gpu cuda", ("gpucsl",), 10)

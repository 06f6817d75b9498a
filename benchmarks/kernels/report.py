"""Turns one run's results into Markdown tables and a plot."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.kernels import OURS, OURS_IN_16_BITS, PORTABLE

Record = dict[str, Any]

# Per op: which of our columns is set against the best of which peers.
_COMPARISONS: dict[str, list[tuple[str, tuple[str, ...]]]] = {
    "sink_attention": [
        (OURS, ("fa3", "fa4", "vllm-triton", "xqa")),
        (OURS, ("fa3", "vllm-triton")),
        (OURS, ("fa4",)),
        (OURS, ("vllm-triton",)),
        (OURS, ("torch-flash",)),
        (OURS, (PORTABLE,)),
        (PORTABLE, ("vllm-triton",)),
        (OURS, ("triton-fallback",)),
    ],
    "mxfp4_moe": [
        (OURS, ("matmul-ogs", "humming")),
        (OURS, ("matmul-ogs", "humming", "marlin")),
        (OURS, ("marlin",)),
        (OURS, ("grouped-mm",)),
        (OURS, (PORTABLE,)),
        (PORTABLE, ("marlin",)),
        (OURS, ("triton-fallback",)),
    ],
    "fused_a_gemm": [
        (OURS, ("vllm",)),
        ("archwheel-serial", ("vllm-serial",)),
        (OURS, ("cublas",)),
    ],
    "fp8_cache": [(OURS, ("fa3-fp8", "xqa", "xqa-fp8")), (OURS, (OURS_IN_16_BITS,))],
    "mxfp8_activations": [(OURS, ("humming-fp8",)), (OURS, (OURS_IN_16_BITS,))],
}
_NOT_PEERS = (OURS, PORTABLE, OURS_IN_16_BITS, "archwheel-serial", "triton-fallback")
_HOST_TIMES = ("host_us", "mm_host_us")


def speed_up(record: Record, ours: str, peers: Sequence[str]) -> float | None:
    """The best peer's time over ours. None if any of them failed, so a gap never flatters us."""
    times = record["times_us"]
    timed = [times[peer] for peer in peers if peer in times]
    if ours not in times or not timed or any(peer in record["not_run"] for peer in peers):
        return None
    return float(min(timed) / times[ours])


def _against_best(record: Record) -> float | None:
    return speed_up(record, OURS, [name for name in _names([record]) if name not in _NOT_PEERS])


def _over_floor(record: Record) -> float | None:
    time = record["times_us"].get(OURS)
    return None if time is None else float(time / record["floor_us"])


def _names(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(name for r in records for name in (*r["times_us"], *r["not_run"])))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def _times_table(records: Sequence[Record]) -> str:
    def cell(record: Record, name: str) -> str:
        if name in record["times_us"]:
            return f"{record['times_us'][name]:.1f}"
        return "not run" if name in record["not_run"] else ""

    names = _names(records)
    rows = [
        [
            record["case"] if record["standard"] else f"*{record['case']}*",
            f"{record['floor_us']:.1f}",
            *(cell(record, name) for name in names),
            _ratio(_against_best(record)),
            _ratio(_over_floor(record)),
            " / ".join(f"{record[key]:.1f}" for key in _HOST_TIMES if record.get(key)),
        ]
        for record in records
    ]
    ours = ["best peer / ours", "ours / floor", "host time: ours / torch.mm"]
    return _table(["Microseconds", "floor", *names, *ours], rows)


def _means_table(op: str, records: Sequence[Record]) -> str:
    standard = [record for record in records if record["standard"]]
    rows = []
    for ours, peers in _COMPARISONS[op]:
        if not {ours, *peers} <= set(_names(records)):
            continue
        label = f"{ours} against {'the best of ' if len(peers) > 1 else ''}{', '.join(peers)}"
        ratios = [ratio for record in standard if (ratio := speed_up(record, ours, peers))]
        if ratios and len(ratios) == len(standard):
            rows.append([label, _ratio(geometric_mean(ratios)), _ratio(min(ratios))])
        else:
            rows.append([label, "not run", "not run"])
    return _table(["Speed-up on the standard shapes", "geometric mean", "worst shape"], rows)


def _by_op(results: Record) -> dict[str, list[Record]]:
    groups: dict[str, list[Record]] = {}
    for record in results["cases"]:
        groups.setdefault(record["op"], []).append(record)
    return groups


def markdown(results: Record) -> str:
    parts = [
        "archwheel {wheel} on {card}, torch {torch}. The floor is at {terabytes_per_second:.2f} "
        "TB/s and {teraflops_per_second:.0f} TFLOP/s.".format(**results, **results["ceilings"])
    ]
    for op, records in _by_op(results).items():
        parts += [f"### {op}", _times_table(records), _means_table(op, records)]
        reasons = {name: why for record in records for name, why in record["not_run"].items()}
        parts += [f"Not run: {name}, `{why.replace('`', '')}`" for name, why in reasons.items()]
    return "\n\n".join(parts) + "\n"


def plot(results: Record, path: Path) -> None:
    from matplotlib.figure import Figure

    records = [record for record in results["cases"] if OURS in record["times_us"]]
    ops = list(_by_op(results))
    figure = Figure(figsize=(10, 1.2 + 0.22 * len(records)), layout="constrained")
    figure.suptitle(f"archwheel {results['wheel']} on {results['card']}")
    panels = {
        "best peer's time / ours (higher is better)": _against_best,
        "our time / floor (lower is better)": _over_floor,
    }
    labels = [f"{record['op']}  {record['case']}" for record in records]
    for axes, (title, ratio) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        values = [ratio(record) for record in records]
        bars = axes.barh(
            labels,
            [value or 0 for value in values],
            color=[(f"C{ops.index(r['op'])}", 1 if r["standard"] else 0.45) for r in records],
        )
        axes.bar_label(bars, list(map(_ratio, values)), padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, ylim=(len(records) - 0.4, -0.6))
        axes.margins(x=0.12)
        axes.tick_params(labelsize=8)
    figure.savefig(path, dpi=90)

"""Formats measurements as Markdown tables, and writes them into docs/performance.md."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import chart

type Pair = list[float]  # [onnx-import, baseline]


@dataclass
class Measurement:
    name: str
    is_forest: bool
    single_us: Pair  # Microseconds per document, at 1 document per call.
    gflops: float  # Of onnx-import at 1 document per call, counting skipped padding as computed.
    batch_us: Pair | None = None  # Microseconds per document, at 100 documents per call.
    load_ms: Pair | None = None
    memory_mb: Pair | None = None
    two_thread_speedup: float | None = None
    drop_in_us: float | None = None  # Through ONNX Runtime's API, at 1 document per call.


@dataclass
class Results:
    machine: dict[str, Any]
    models: list[Measurement]
    large: list[Measurement]
    avx2: Results | None = None


def format_number(value: float) -> str:
    """Returns 3 significant digits, or the whole integer part if it is longer."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def compute_speedup(pair: Pair | None) -> float | None:
    return None if pair is None else pair[1] / pair[0]


def format_speedup(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.2f}×" if ratio < 2 else f"{ratio:.1f}×"


def format_pair(pair: Pair | None, divisor: float = 1) -> str:
    return "" if pair is None else " / ".join(format_number(value / divisor) for value in pair)


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Omits columns that are empty in every row."""
    column_indexes = [i for i in range(len(header)) if any(row[i] for row in rows)]
    separator = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(
        f"| {' | '.join(line[i] for i in column_indexes)} |" for line in [header, separator, *rows]
    )


def format_cpu() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    first_core = cpuinfo.read_text().partition("\n\n")[0] if cpuinfo.exists() else ""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", first_core, re.MULTILINE))
    features = {"avx512_vnni": "AVX-512 with VNNI", "avx512f": "AVX-512", "avx2": "AVX2"}
    flags = fields.get("flags", "").split()
    widest = [name for flag, name in features.items() if flag in flags][:1]
    details = ", ".join([f"family {fields.get('cpu family', 'unknown')}", *widest])
    return f"{fields.get('model name', 'Unknown CPU')} ({details})"


def _format_machine(results: Results) -> str:
    peak = f"{results.machine['peak_gflops']:.0f} GFLOP/s"
    if results.avx2:
        peak += f", and {results.avx2.machine['peak_gflops']:.0f} with AVX2"
    return (
        f"{format_cpu()}, with a single-core peak of {peak}. "
        f"ONNX Runtime {results.machine['onnx_runtime']}."
    )


def _format_summary(results: Results) -> str:
    def format_row(
        title: str,
        combine: Callable[[list[float]], float],
        get_ratio: Callable[[Measurement], float | None],
    ) -> list[str]:
        cells = [title]
        for measurements in (results.models, results.avx2.models if results.avx2 else []):
            ratios = [value for value in map(get_ratio, measurements) if value is not None]
            cells.append(format_speedup(combine(ratios)) if ratios else "")
        return cells

    mean = geometric_mean
    rows = [
        format_row("All models, 1 document per call", mean, lambda m: compute_speedup(m.single_us)),
        format_row(
            "All models, 100 documents of one query", mean, lambda m: compute_speedup(m.batch_us)
        ),
        format_row(
            "Forests, 1 document",
            mean,
            lambda m: compute_speedup(m.single_us) if m.is_forest else None,
        ),
        format_row(
            "Forests, 100 documents",
            mean,
            lambda m: compute_speedup(m.batch_us) if m.is_forest else None,
        ),
        format_row("Minimum speedup, 1 document", min, lambda m: compute_speedup(m.single_us)),
        format_row("Minimum speedup, 100 documents", min, lambda m: compute_speedup(m.batch_us)),
        format_row(
            "Through the drop-in library, 1 document",
            mean,
            lambda m: None if m.drop_in_us is None else m.single_us[1] / m.drop_in_us,
        ),
        format_row("Loading, from file to scorer", mean, lambda m: compute_speedup(m.load_ms)),
        format_row(
            "Two threads on one model, relative to one", mean, lambda m: m.two_thread_speedup
        ),
    ]
    return format_table(
        ["Workload", "Speedup", "Restricted to AVX2"], [cells for cells in rows if cells[1]]
    )


def _format_models(measurements: list[Measurement]) -> str:
    header = [
        "Model",
        "1 document, µs",
        "Speedup",
        "Batch of 100, µs per document",
        "Speedup",
        "Load, ms",
        "Speedup",
    ]
    rows = [
        [f"`{measurement.name}`"]
        + [
            cell
            for pair in (measurement.single_us, measurement.batch_us, measurement.load_ms)
            for cell in (format_pair(pair), format_speedup(compute_speedup(pair)))
        ]
        for measurement in measurements
    ]
    return format_table(header, rows)


def _format_large_models(results: Results) -> str:
    avx2 = (
        {measurement.name: measurement.single_us for measurement in results.avx2.large}
        if results.avx2
        else {}
    )
    header = [
        "Model",
        "1 document, ms",
        "Speedup",
        "Restricted to AVX2",
        "Share of peak",
        "Load, ms",
    ]
    rows = [
        [
            f"`{measurement.name}`",
            format_pair(measurement.single_us, 1000),
            format_speedup(compute_speedup(measurement.single_us)),
            format_speedup(compute_speedup(avx2.get(measurement.name))),
            f"{measurement.gflops / results.machine['peak_gflops']:.0%}",
            format_pair(measurement.load_ms),
            format_pair(measurement.memory_mb),
            format_speedup(measurement.two_thread_speedup),
        ]
        for measurement in results.large
    ]
    return format_table([*header, "Peak memory, MB", "Two threads"], rows)


def format_sections(results: Results) -> dict[str, str]:
    """Maps each section marker to its text. A pair of numbers is onnx-import / ONNX Runtime."""
    sections = {"machine": _format_machine(results)}
    if results.models:
        sections |= {"models": _format_models(results.models), "summary": _format_summary(results)}
    if results.large:
        sections["large"] = _format_large_models(results)
    return sections


def replace_sections(page: Path, texts: dict[str, str]) -> None:
    """Writes `texts[NAME]` between the lines `<!-- NAME -->` and `<!-- end -->` of `page`."""

    def replace_section(match: re.Match[str]) -> str:
        name = match[1]
        return f"<!-- {name} -->\n{texts[name]}\n<!-- end -->" if name in texts else match[0]

    section_pattern = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    page.write_text(
        section_pattern.sub(replace_section, page.read_text(encoding="utf-8")), encoding="utf-8"
    )


def write_docs(results: Results, docs: Path) -> None:
    replace_sections(docs / "performance.md", format_sections(results))
    speedups = {
        measurement.name: (
            compute_speedup(measurement.single_us) or 1,
            compute_speedup(measurement.batch_us) or 1,
        )
        for measurement in results.models
    }
    (docs / "performance.svg").write_text(chart.draw_chart(speedups), encoding="utf-8")

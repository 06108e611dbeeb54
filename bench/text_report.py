"""Formats the measurements of text_models.py as Markdown tables."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from statistics import geometric_mean

from report import (
    Pair,
    compute_speedup,
    format_cpu,
    format_number,
    format_pair,
    format_speedup,
    format_table,
)

ENGINE = "onnx-import"
INT16 = "onnx-import, int16"
TWO_THREADS = "onnx-import, 2 threads"
BASELINE = "ONNX Runtime"
OPENVINO = "OpenVINO"

THREADS_LENGTH = 128
MINILM = ("embedder", "cross_encoder")

# The title, the models, and the engines whose times are the denominator and the numerator.
SUMMARY_ROWS = [
    ("float32, the embedder", ["embedder"], ENGINE, BASELINE),
    ("float32, the cross-encoder", ["cross_encoder"], ENGINE, BASELINE),
    ("int16, both, against ONNX Runtime's float32", MINILM, INT16, BASELINE),
    ("int16, both, against OpenVINO's default precision", MINILM, INT16, OPENVINO),
    ("The int8 models", [f"{name}_int8" for name in MINILM], ENGINE, BASELINE),
    ("The int4 embedder", ["embedder_int4"], ENGINE, BASELINE),
    ("float32, the T5 encoder", ["t5_encoder"], ENGINE, BASELINE),
    ("int16, the T5 encoder", ["t5_encoder"], INT16, BASELINE),
    (f"Two threads on {THREADS_LENGTH} tokens, against one", MINILM, TWO_THREADS, ENGINE),
]


@dataclass
class Timing:
    model: str
    length: int
    microseconds: dict[str, float]  # By engine.
    errors: dict[str, float]  # The largest absolute difference from ONNX Runtime, by engine.

    def compute_speedup(self, engine: str = ENGINE, baseline: str = BASELINE) -> float:
        return self.microseconds[baseline] / self.microseconds[engine]


@dataclass
class Results:
    onnx_runtime_version: str
    openvino_version: str
    trained: list[Timing] = field(default_factory=list)
    small: list[Timing] = field(default_factory=list)
    load_costs: dict[str, list[Pair]] = field(default_factory=dict)  # [milliseconds, megabytes]
    failed: list[str] = field(default_factory=list)


def _format_summary(results: Results) -> str:
    def format_row(title: str, speedups: list[float]) -> list[str]:
        statistics: list[Callable[[list[float]], float]] = [geometric_mean, min]
        return [title, *(format_speedup(combine(speedups)) for combine in statistics)]

    speedups_by_title = {
        title: [
            timing.compute_speedup(engine, baseline)
            for timing in results.trained
            if timing.model in models and engine in timing.microseconds
        ]
        for title, models, engine, baseline in SUMMARY_ROWS
    } | {"The small text models": [timing.compute_speedup() for timing in results.small]}
    rows = [format_row(title, values) for title, values in speedups_by_title.items() if values]
    text = (
        f"{format_cpu()}. ONNX Runtime {results.onnx_runtime_version}, "
        f"OpenVINO {results.openvino_version}.\n\n"
        + format_table(["Workload", "Mean speedup", "Minimum"], rows)
    )
    if results.failed:
        names = ", ".join(f"`{name}`" for name in results.failed)
        text += f"\n\nOmitted, because they failed to load or to match ONNX Runtime: {names}."
    return text


def _format_lengths(timings: list[Timing]) -> str:
    lengths = sorted({timing.length for timing in timings})
    rows = []
    for model, group in groupby(timings, lambda timing: timing.model):
        measured = list(group)
        for engine in (BASELINE, OPENVINO, ENGINE, INT16, TWO_THREADS):
            by_length = {t.length: t for t in measured if engine in t.microseconds}
            if not by_length:
                continue
            times = [
                format_number(by_length[length].microseconds[engine] / 1e3)
                if length in by_length
                else ""
                for length in lengths
            ]
            speedup = geometric_mean(t.compute_speedup(engine) for t in by_length.values())
            error = max(t.errors.get(engine, 0) for t in by_length.values())
            comparison = (
                ["", ""] if engine == BASELINE else [format_speedup(speedup), f"{error:.1g}"]
            )
            rows.append([f"`{model}`", engine, *times, *comparison])
    header = ["Model", "Engine", *(f"{length} tokens, ms" for length in lengths)]
    return format_table([*header, "Speedup", "Largest error"], rows)


def _format_small_models(timings: list[Timing]) -> str:
    rows = [
        [
            f"`{timing.model}`",
            str(timing.length),
            format_pair([timing.microseconds[ENGINE], timing.microseconds[BASELINE]]),
            format_speedup(timing.compute_speedup()),
        ]
        for timing in timings
    ]
    return format_table(["Model", "Tokens", "1 document, µs", "Speedup"], rows)


def _format_load_costs(costs: dict[str, list[Pair]]) -> str:
    rows = [
        [f"`{name}`", format_pair(time), format_speedup(compute_speedup(time)), format_pair(memory)]
        for name, (time, memory) in costs.items()
    ]
    return format_table(["Model", "Load, ms", "Speedup", "Peak memory, MB"], rows)


def format_sections(results: Results) -> dict[str, str]:
    """Maps each section marker of docs/performance.md to its text."""
    sections = {"text_summary": _format_summary(results)}
    if results.trained:
        sections["text_lengths"] = _format_lengths(results.trained)
    if results.small:
        sections["text_small"] = _format_small_models(results.small)
    if results.load_costs:
        sections["text_load"] = _format_load_costs(results.load_costs)
    return sections

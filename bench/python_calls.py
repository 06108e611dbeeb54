"""Benchmarks one document per call through the onnx_import and onnxruntime Python packages.

It measures the MLPs and forests by the method of bench/compare, which must be built: the same
documents in the same order, the same statistic, and the same release and session options of ONNX
Runtime. ONNX Runtime's time is the faster of `run` and I/O binding with preallocated buffers.
"""

import argparse
import math
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import report
from cases import ROOT, Case, find_cases, prepare_default_directory
from numpy.typing import NDArray
from worker import DEFAULT_BUDGET_SECONDS, run_worker

import onnx_import

type Feed = dict[str, NDArray[Any]]
type ScoreFunction = Callable[[Feed], object]

# These equal kMinRounds and kRoundSeconds of MeasureMinSeconds in bench/compare/main.cc.
MIN_ROUNDS = 3
ROUND_SECONDS = 2e-3


def read_tensors(directory: Path, prefix: str) -> Feed:
    protos = [onnx.load_tensor(path) for path in sorted(directory.glob(f"{prefix}_*.pb"))]
    return {proto.name: onnx.numpy_helper.to_array(proto) for proto in protos}


def read_documents(case: Case) -> Feed:
    """Returns the documents that bench/compare scores for `case`, one row each."""
    with tempfile.TemporaryDirectory() as directory:
        run_worker("documents", output_directory=directory, **case.make_request())
        return read_tensors(Path(directory), "output")


def measure_microseconds(
    functions: list[ScoreFunction],
    feeds: list[Feed],
    budget_seconds: float = DEFAULT_BUDGET_SECONDS,
) -> list[float]:
    """Returns each function's time per document in its fastest round of full passes over `feeds`.

    The functions' rounds are interleaved, so that noise affects all of them equally.
    """

    def score_all(score: ScoreFunction) -> None:
        for feed in feeds:
            score(feed)

    timers = [timeit.Timer(partial(score_all, score)) for score in functions]
    min_seconds = [math.inf] * len(timers)
    total_seconds, round_count = 0.0, 0
    while round_count < MIN_ROUNDS or total_seconds < budget_seconds:
        for i, timer in enumerate(timers):
            pass_count = max(1, math.ceil(ROUND_SECONDS / min_seconds[i]))
            elapsed = timer.timeit(pass_count)
            total_seconds += elapsed
            min_seconds[i] = min(min_seconds[i], elapsed / pass_count)
        round_count += 1
    return [seconds * 1e6 / len(feeds) for seconds in min_seconds]


def create_session(model_path: Path) -> Any:
    """Uses the session options of bench/compare/onnx_runtime.cc."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model_path, options)


def bind_buffers(session: Any, output_names: list[str], feeds: list[Feed]) -> ScoreFunction | None:
    """Returns a function that copies a feed into bound buffers and runs `session`.

    Returns None if an input or output cannot be preallocated: strings, a sequence such as ZipMap's,
    or a tensor whose shape differs from the declared one.
    """
    inputs = {name: value.copy() for name, value in feeds[0].items()}
    outputs = session.run(output_names, inputs)
    if not all(
        isinstance(x, np.ndarray) and x.dtype != object for x in (*inputs.values(), *outputs)
    ):
        return None
    binding = session.io_binding()
    for name, buffer in inputs.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(buffer))
    for name, buffer in zip(output_names, outputs, strict=True):
        binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(buffer))

    def score(feed: Feed) -> object:
        for name, value in feed.items():
            inputs[name][...] = value
        session.run_with_iobinding(binding)
        return outputs

    try:
        score(feeds[-1])
    except RuntimeError:
        return None
    np.testing.assert_equal(outputs, session.run(output_names, feeds[-1]))
    return score


def measure_case(case: Case) -> list[str]:
    documents = read_documents(case)
    model = onnx_import.load(case.model_path, samples=documents)
    document_count = onnx_import.check(model, documents).documents
    feeds = [
        {name: rows[i : i + 1] for name, rows in documents.items()} for i in range(document_count)
    ]

    session = create_session(case.model_path)
    output_names = [port.name for port in model.outputs]
    functions: list[ScoreFunction] = [model.score, partial(session.run, output_names)]
    if score_with_binding := bind_buffers(session, output_names, feeds):
        functions.append(score_with_binding)
    engine_us, *baseline_times = measure_microseconds(functions, feeds)
    baseline_us = min(baseline_times)
    return [
        f"`{case.name}`",
        report.format_number(engine_us),
        report.format_number(baseline_us),
        report.format_speedup(baseline_us / engine_us),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path, help="cases, or their parents")
    parser.add_argument("--docs", action="store_true", help="write the table into docs/python.md")
    arguments = parser.parse_args()
    try:
        library_version = run_worker("machine")["onnx_runtime"]
    except RuntimeError as error:
        sys.exit(str(error))
    if arguments.docs and library_version != onnxruntime.__version__:
        sys.exit(
            f"--docs requires one baseline: bench/compare loads ONNX Runtime {library_version}, "
            f"but the Python package is {onnxruntime.__version__}; install the same release of both"
        )
    cases = find_cases(arguments.directories or [prepare_default_directory()])
    table = report.format_table(
        ["Model", "onnx_import", f"onnxruntime {onnxruntime.__version__}", "Speedup"],
        [measure_case(case) for case in cases if case.settings.get("family") in ("mlp", "trees")],
    )
    print(table)
    if arguments.docs:
        report.replace_sections(ROOT / "docs" / "python.md", {"python_calls": table})


if __name__ == "__main__":
    main()

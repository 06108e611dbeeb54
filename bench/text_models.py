"""Benchmarks text models at several lengths, against ONNX Runtime and OpenVINO.

onnx-import loads each model once, with the upper bound of its case; the others get exact lengths.
All engines are timed in one process by the method of python_calls.py, after comparing outputs.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import openvino
import report
import text_report
from cases import ROOT, Case, find_cases
from python_calls import (
    Feed,
    ScoreFunction,
    bind_buffers,
    create_session,
    measure_microseconds,
    read_tensors,
)
from text_report import BASELINE, ENGINE, INT16, OPENVINO, TWO_THREADS, Timing

import onnx_import

SMALL_MODELS = ROOT.parent / "shared" / "models-2"
SMALL_MODEL_SETS = ("test_data_set_0", "test_data_set_1")
LOAD_ROUNDS = 3

# The largest root-mean-square error, relative to that of the expected outputs if it exceeds 1. A
# quantised model rounds its activations, so a difference of 1 ULP can grow into many quantisation
# steps: ONNX Runtime's own optimisation levels change an int8 MiniLM logit by 0.06.
FLOAT_TOLERANCE = 1e-4
REDUCED_TOLERANCE = 5e-2
QUANTIZED_TOLERANCE = 0.2


def compile_openvino(case: Case, feed: Feed) -> ScoreFunction:
    """Compiles for static shapes, OpenVINO's fastest mode, and keeps its default precision."""
    core = openvino.Core()
    model = core.read_model(case.model_path)
    model.reshape({name: list(value.shape) for name, value in feed.items()})
    config = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1}
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def create_exact_session(case: Case) -> Any:
    """By default, ONNX Runtime's 8-bit products saturate on a CPU without VNNI."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(case.model_path, options)


def compute_error(name: str, actual: Any, expected: list[Any], tolerance: float) -> float:
    """Returns the largest absolute error. Raises RuntimeError if the outputs do not agree."""
    largest_error = 0.0
    for actual_array, expected_array in zip(actual, expected, strict=True):
        if actual_array.shape != expected_array.shape:
            raise RuntimeError(f"{name}: got the shape {actual_array.shape}")
        errors = np.abs(actual_array.astype(np.float64) - expected_array)
        scale = max(1.0, float(np.sqrt(np.mean(np.square(expected_array)))))
        if not np.sqrt(np.mean(np.square(errors))) <= tolerance * scale:
            raise RuntimeError(f"{name} differs from ONNX Runtime by up to {errors.max():.3g}")
        largest_error = max(largest_error, float(errors.max()))
    return largest_error


def measure_model(
    case: Case, data_sets: list[Path], seconds: float, *, all_variants: bool
) -> Iterator[Timing]:
    """`all_variants` adds int16, two threads and OpenVINO for a float model."""
    is_quantized = any(word in case.name for word in ("int8", "int4", "qdq"))
    has_variants = all_variants and not is_quantized
    tolerance = QUANTIZED_TOLERANCE if is_quantized else FLOAT_TOLERANCE
    load = partial(
        onnx_import.InferenceSession,
        onnx_import.ModelFile(case.model_path),
        max_dims=case.settings["dims"],
    )
    sessions = {ENGINE: load()}
    if has_variants:
        sessions |= {INT16: load(precision="int16"), TWO_THREADS: load(threads=2)}
    baseline = create_session(case.model_path)
    reference = create_exact_session(case) if is_quantized else baseline
    output_names = [output.name for output in baseline.get_outputs()]

    for data_set in data_sets:
        feed = read_tensors(data_set, "input")
        length = max(value.shape[-1] for value in feed.values())
        functions: dict[str, ScoreFunction] = {
            name: partial(session.run, None)
            for name, session in sessions.items()
            if name != TWO_THREADS or length == text_report.THREADS_LENGTH
        }
        if has_variants:
            functions[OPENVINO] = compile_openvino(case, feed)
        expected = reference.run(None, feed)
        errors = {
            name: compute_error(
                f"{name} at {length} tokens",
                score(feed),
                expected,
                REDUCED_TOLERANCE if name in (INT16, OPENVINO) else tolerance,
            )
            for name, score in functions.items()
        }
        baselines = [partial(baseline.run, None), bind_buffers(baseline, output_names, [feed])]
        times = measure_microseconds(
            [*functions.values(), *filter(None, baselines)], [feed], seconds
        )
        microseconds = dict(zip(functions, times, strict=False))
        microseconds[BASELINE] = min(times[len(functions) :])
        yield Timing(case.name, length, microseconds, errors)


def measure_load_cost(data_set: Path) -> list[report.Pair]:
    """Returns the least load time and the least peak memory of each engine."""
    rounds = [
        [
            json.loads(
                subprocess.check_output(
                    [sys.executable, Path(__file__).with_name("load_cost.py"), engine, data_set]
                )
            )
            for engine in ("onnx_import", "onnxruntime")
        ]
        for _ in range(LOAD_ROUNDS)
    ]
    pairs: list[report.Pair] = np.min(rounds, axis=0).T.tolist()
    return pairs


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench --text", description=__doc__)
    add = parser.add_argument
    add("directory", type=Path, help="the output of bench/export_text_models.py")
    add("--small", type=Path, default=SMALL_MODELS, help="small text models (%(default)s)")
    add("-k", "--only", default="", metavar="REGEX", help="filter models by name")
    add("--sets", type=int, help="use only this many data sets of each trained model")
    add("--seconds", type=float, default=2, help="time budget per length (%(default)s)")
    add("--no-load", action="store_true", help="do not measure loading")
    add("--write", action="store_true", help="rewrite the tables of docs/performance.md")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    try:
        trained = find_cases([arguments.directory], arguments.only)
        small = find_cases([arguments.small], arguments.only) if arguments.small.is_dir() else []
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read the cases: {error}")
    results = text_report.Results(onnxruntime.__version__, openvino.get_version().split("-")[0])
    for case in trained + [case for case in small if case.settings.get("family") == "text"]:
        print(case.name, file=sys.stderr)
        directory = case.model_path.parent
        try:
            if case in small:
                data_sets = [directory / name for name in SMALL_MODEL_SETS]
                results.small += list(
                    measure_model(case, data_sets, arguments.seconds / 5, all_variants=False)
                )
                continue
            data_sets = sorted(directory.glob("test_data_set_*"))[: arguments.sets]
            results.trained += list(
                measure_model(case, data_sets, arguments.seconds, all_variants=True)
            )
            if not arguments.no_load:
                results.load_costs[case.name] = measure_load_cost(data_sets[len(data_sets) // 2])
        except (RuntimeError, onnx_import.Error) as error:
            print(f"{case.name}: {error}", file=sys.stderr)
            results.failed.append(case.name)
    sections = text_report.format_sections(results)
    print("\n\n".join(sections.values()))
    if arguments.write:
        report.replace_sections(ROOT / "docs" / "performance.md", sections)
    return int(bool(results.failed))


if __name__ == "__main__":
    sys.exit(main())

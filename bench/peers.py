"""Benchmarks the networks against OpenVINO, in float on one thread, after comparing scores.

    pip install numpy onnx && pip install --no-deps openvino
    python bench/peers.py [--write] [DIRECTORY ...]

Each call scores 100 documents, to amortise Python's overhead. OpenVINO is also timed with one
document per call, and the faster time is reported. --no-deps omits its telemetry package.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx
import openvino
import report
from cases import ROOT, Case, find_cases, prepare_default_directory
from numpy.typing import NDArray

CLI_PATH = ROOT / "build" / "release" / "onnx-import"
OPENVINO_CONFIG = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": 1}
type Arrays = dict[str, NDArray[Any]]


def read_tensors(directory: Path, prefix: str) -> Arrays:
    tensors = [onnx.load_tensor(str(path)) for path in sorted(directory.glob(f"{prefix}_*.pb"))]
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def run_cli(case: Case, command: str, *flags: str | Path) -> str:
    query_inputs = case.settings.get("query_inputs", [])
    bindings = [f"--bind={name}=query(q{i})" for i, name in enumerate(query_inputs)]
    arguments = [CLI_PATH, command, case.model_path, "--data", case.data_set, *bindings, *flags]
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout


def measure_openvino(case: Case, expected: Arrays, batch_size: int) -> float:
    """Returns microseconds per document. Compiles for static shapes, OpenVINO's fastest mode."""
    inputs = read_tensors(case.data_set, "input")
    row_count = len(next(iter(inputs.values())))
    calls = [
        np.arange(first, first + batch_size) % row_count
        for first in range(0, row_count, batch_size)
    ]
    core = openvino.Core()
    model = core.read_model(case.model_path)
    model.reshape({name: [batch_size, *value.shape[1:]] for name, value in inputs.items()})
    compiled = core.compile_model(model, "CPU", OPENVINO_CONFIG)
    request = compiled.create_infer_request()
    total_seconds = 0.0
    for rows in calls:
        for name, value in inputs.items():
            request.set_tensor(name, openvino.Tensor(value[rows]))
        total_seconds += min(timeit.repeat(request.infer, number=1, repeat=10))
        tolerances = {key: case.make_request()[key] for key in ("rtol", "atol")}
        for name, value in expected.items():
            if not np.allclose(request.get_tensor(name).data, value[rows], **tolerances):
                raise RuntimeError(f'output "{name}" differs from onnx-import: {tolerances}')
    return total_seconds * 1e6 / (len(calls) * batch_size)


def measure_case(case: Case) -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        run_cli(case, "run", "--per-document", "-o", directory)
        expected = read_tensors(Path(directory), "output")
    requires_single_document = (
        "rows_coupled" in case.settings or case.settings.get("batch_dim", "batch") is None
    )
    openvino_time = min(
        measure_openvino(case, expected, n) for n in ([1] if requires_single_document else [1, 100])
    )
    timing = json.loads(run_cli(case, "bench", "--json", "--documents", "100"))
    return [timing["us_per_document"], openvino_time]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directories", nargs="*", type=Path, help="cases, or their parents")
    parser.add_argument("-k", "--only", default="", metavar="REGEX", help="filter models by name")
    parser.add_argument("--write", action="store_true", help="rewrite docs/performance.md's table")
    arguments = parser.parse_args()
    pairs, skipped = {}, []
    for case in find_cases(arguments.directories or [prepare_default_directory()], arguments.only):
        if case.settings.get("family") in ("trees", "linear") or case.model_path.suffix != ".onnx":
            continue
        try:
            pairs[case.name] = measure_case(case)
        except RuntimeError as error:
            print(f"{case.name}: {str(error).strip()}", file=sys.stderr)
            skipped.append(f"`{case.name}`")
    rows = [
        [f"`{name}`", report.format_pair(pair), report.format_speedup(report.compute_speedup(pair))]
        for name, pair in pairs.items()
    ]
    mean = geometric_mean(
        openvino_time / engine_time for engine_time, openvino_time in pairs.values()
    )
    rows.append(["Geometric mean", "", report.format_speedup(mean)])
    version = openvino.get_version().partition("-")[0]
    text = report.format_table(
        ["Model", f"Batch of 100, µs per document: onnx-import / OpenVINO {version}", "Speedup"],
        rows,
    )
    if skipped:
        text += f"\n\nUnsupported by OpenVINO, or outside tolerance: {', '.join(skipped)}."
    print(text)
    if arguments.write:
        report.replace_sections(ROOT / "docs" / "performance.md", {"openvino": text})


if __name__ == "__main__":
    main()

"""Benchmarks the engine against ONNX Runtime, after comparing scores. Prints Markdown tables."""

import argparse
import sys
from pathlib import Path
from typing import Any

import report
from cases import ROOT, Case, find_cases, prepare_default_directory
from report import Measurement, Results
from worker import DEFAULT_BUDGET_SECONDS, run_worker


class Runner:
    """Sends requests with common settings to the worker, and records whether any case failed."""

    def __init__(self, simd: str, seconds: float) -> None:
        self.settings: dict[str, Any] = {"simd": simd, "seconds": seconds}
        self.failed = False

    def send_request(self, operation: str, **request: Any) -> Any:
        return run_worker(operation, **self.settings | request)

    def measure_cases(
        self,
        cases: list[Case],
        measure_memory: bool = False,
        measure_drop_in: bool = False,
        **options: Any,
    ) -> list[Measurement]:
        measurements = []
        for case in cases:
            request = case.make_request() | options
            if sys.stderr.isatty():
                print(f"\r\033[K{case.name}", end="\r", file=sys.stderr)
            try:
                measurement = Measurement(
                    case.name, case.is_forest, **self.send_request("speed", **request)
                )
                if measure_memory:
                    measurement.memory_mb = [
                        self.send_request("memory", engine=engine, **request)
                        for engine in ("onnx_import", "onnx_runtime")
                    ]
                if measure_drop_in:
                    response = self.send_request("speed", use_drop_in=True, **case.make_request())
                    measurement.drop_in_us = response["single_us"][1]
                measurements.append(measurement)
            except RuntimeError as error:
                print(f"{case.name}: {error}", file=sys.stderr)
                self.failed = True
        return measurements


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="For text models of any length, see scripts/bench --text --help.",
    )
    add = parser.add_argument
    add("directories", nargs="*", type=Path, help="cases, or their parents (../shared/models)")
    add("-k", "--only", default="", metavar="REGEX", help="filter models by name")
    add(
        "--large",
        nargs="+",
        type=Path,
        default=[],
        metavar="DIRECTORY",
        help="cases or data sets to score one document at a time, with their peak memory",
    )
    add(
        "--simd",
        default="",
        choices=["baseline", "avx2", "avx512"],
        help="restrict onnx-import only",
    )
    add(
        "--seconds",
        type=float,
        default=DEFAULT_BUDGET_SECONDS,
        help="time budget per comparison (%(default)s)",
    )
    add("--no-load", action="store_true", help="do not time loading")
    add("--threads", action="store_true", help="also time two threads on one model")
    add("--drop-in", action="store_true", help="also time the drop-in libonnxruntime.so.1")
    add(
        "--write",
        action="store_true",
        help="add --threads, --drop-in and, with AVX-512, a run on AVX2, and rewrite the docs",
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    only_large = arguments.large and not arguments.directories and not arguments.write
    directories = arguments.directories or ([] if only_large else [prepare_default_directory()])
    try:
        cases = find_cases(directories, arguments.only)
        large_cases = find_cases(arguments.large, arguments.only)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read the cases: {error}")
    if not cases and not large_cases:
        sys.exit("no model.onnx or model.ort in the given directories matches --only")

    runner = Runner(arguments.simd, arguments.seconds)
    options = {
        "measure_load": not arguments.no_load,
        "measure_threads": arguments.threads or arguments.write,
    }
    results = Results(
        runner.send_request("machine"),
        runner.measure_cases(
            cases,
            measure_batch=True,
            measure_drop_in=arguments.drop_in or arguments.write,
            **options,
        ),
        runner.measure_cases(large_cases, measure_memory=True, **options),
    )
    if arguments.write and "AVX-512" in report.format_cpu():
        results.avx2 = Results(
            runner.send_request("machine", simd="avx2"),
            runner.measure_cases(
                cases, measure_batch=True, simd="avx2", seconds=arguments.seconds / 2
            ),
            runner.measure_cases(large_cases, simd="avx2"),
        )
    print("\n\n".join(report.format_sections(results).values()))
    if arguments.write and not runner.failed:
        report.write_docs(results, ROOT / "docs")
    return int(runner.failed)


if __name__ == "__main__":
    sys.exit(main())

"""Runs bench/compare, the C++ worker that generates workloads and measures both engines."""

import json
import os
import subprocess
from typing import Any

from cases import ROOT

COMPARE_PATH = ROOT / "build" / "release" / "bench" / "compare"
RUNTIME_DIRECTORY = os.environ.get("ONNXRUNTIME_ROOT", ROOT / "build" / "onnxruntime")
DROP_IN_VARIABLES = {
    "LD_PRELOAD": f"{ROOT}/build/release/integrations/onnxruntime/libonnxruntime.so.1",
    "ONNX_IMPORT_ORT_LIBRARY": f"{RUNTIME_DIRECTORY}/lib/libonnxruntime.so.1",
}
DEFAULT_BUDGET_SECONDS = 0.3


def run_worker(operation: str, *, use_drop_in: bool = False, **request: Any) -> Any:
    """Each request gets a process, so that models do not share heap state or peak RSS.

    With `use_drop_in`, the drop-in library takes the place of ONNX Runtime's.
    """
    if not COMPARE_PATH.exists():
        raise RuntimeError(f"{COMPARE_PATH} does not exist; run scripts/bench to build it")
    request = {"simd": ""} | request | {"operation": operation}
    worker = subprocess.run(
        [COMPARE_PATH, json.dumps(request)],
        env=os.environ | (DROP_IN_VARIABLES if use_drop_in else {}),
        capture_output=True,
        text=True,
        check=False,
    )
    if worker.returncode != 0:
        raise RuntimeError(worker.stderr.strip() or f"exit status {worker.returncode}")
    return json.loads(worker.stdout)

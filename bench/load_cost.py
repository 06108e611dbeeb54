"""Prints the load time in ms and the peak memory in MB of one engine, as JSON.

Usage: load_cost.py onnx_import|onnxruntime DATA_SET. It needs a process of its own.
"""

import json
import re
import sys
import time
from pathlib import Path
from typing import Any

from cases import Case
from python_calls import create_session, read_tensors

import onnx_import


def read_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main(engine: str, case: Case) -> None:
    feed = read_tensors(case.data_set, "input")
    initial_megabytes = read_megabytes("VmRSS")
    start = time.perf_counter()
    session: Any = (
        onnx_import.InferenceSession(case.model_path, max_dims=case.settings["dims"])
        if engine == "onnx_import"
        else create_session(case.model_path)
    )
    load_milliseconds = (time.perf_counter() - start) * 1e3
    session.run(None, feed)
    print(json.dumps([load_milliseconds, read_megabytes("VmHWM") - initial_megabytes]))


if __name__ == "__main__":
    main(sys.argv[1], Case.from_directory(Path(sys.argv[2])))

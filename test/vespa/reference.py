"""Client of a JVM that runs Vespa's Java code. VespaReference.java documents the requests."""

import json
import math
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SOURCE_DIRECTORY = Path(__file__).parent
BUILD_DIRECTORY = SOURCE_DIRECTORY.parent.parent / "build" / "vespa"

Json = dict[str, Any]
Arrays = Mapping[str, NDArray[Any]]


class VespaError(Exception):
    """Vespa rejected a package, or could not evaluate a function."""


def build_classpath() -> str:
    """Runs Maven if a source file has changed, and returns the class path."""
    classpath_file = BUILD_DIRECTORY / "classpath"
    source_mtime = max(
        path.stat().st_mtime
        for path in [SOURCE_DIRECTORY / "pom.xml", *SOURCE_DIRECTORY.glob("java/*")]
    )
    if not classpath_file.exists() or classpath_file.stat().st_mtime < source_mtime:
        subprocess.run(
            ["mvn", "--quiet", "--batch-mode", "--file", SOURCE_DIRECTORY / "pom.xml"], check=True
        )
    return f"{BUILD_DIRECTORY / 'classes'}:{classpath_file.read_text()}"


def parse_layout(tensor_type: str) -> tuple[list[int], list[int]]:
    """Returns the shape in ONNX order (d2 before d10), and its axes in Vespa's lexical order."""
    sizes = {name: int(size) for name, size in re.findall(r"(\w+)\[(\d+)\]", tensor_type)}
    axes = sorted(sizes, key=lambda name: (len(name), name))
    return [sizes[name] for name in axes], [axes.index(name) for name in sorted(sizes)]


def decode_tensor(tensor: Json) -> NDArray[np.float64]:
    shape, order = parse_layout(tensor["type"])
    cells = np.array([float(cell) for cell in tensor["values"]])
    return cells.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def encode_cells(cells: NDArray[np.float64]) -> list[float | str]:
    return [cell if math.isfinite(cell) else json.dumps(cell) for cell in cells.ravel().tolist()]


class VespaClient:
    def __init__(self) -> None:
        # Uses the default stack size, like a config server.
        command = ["java", "-XX:+UseSerialGC", "-cp", build_classpath(), "VespaReference"]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def send_request(self, request: Json) -> Json:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        response: Json = json.loads(self._process.stdout.readline())
        if "error" in response:
            raise VespaError(response["error"])
        assert not set(response.get("warnings", ())) - set(request.get("expected_warnings", ()))
        return response

    def convert_to_cells(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Converts `values` to float64, replacing each string with its hash."""
        if values.dtype.kind not in "OSU":
            return values.astype(np.float64)
        texts = [text.decode() if isinstance(text, bytes) else text for text in values.ravel()]
        return np.reshape(
            [self.send_request({"hash": text})["hash"] for text in texts], values.shape
        )

    def evaluate(
        self, target: Json, documents: Sequence[Arrays], functions: Sequence[str]
    ) -> Arrays:
        """Returns each function's values, stacked over `documents`, which map features to cells."""
        cells = [
            {
                feature: encode_cells(self.convert_to_cells(value))
                for feature, value in document.items()
            }
            for document in documents
        ]
        response = self.send_request({**target, "documents": cells, "outputs": functions})
        results = response["documents"]
        return {
            name: np.array([decode_tensor(result[name]) for result in results])
            for name in functions
        }

"""Runs ONNX Runtime as the reference implementation for `check`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx_import._errors import Error
from onnx_import._types import Port

type Arrays = dict[str, NDArray[Any]]


def _encode_field(number: int, payload: bytes) -> bytes:
    """Encodes a length-delimited protobuf field."""
    header = [number << 3 | 2]
    length = len(payload)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + payload


def _encode_extra_outputs(names: Sequence[str]) -> bytes:
    """Encodes ModelProto.graph.output. Concatenated messages merge, so `onnx` is not required."""
    return _encode_field(
        7, b"".join(_encode_field(12, _encode_field(1, name.encode())) for name in names)
    )


def _get_dtype(onnx_type: str) -> np.dtype[Any]:
    name = onnx_type.removeprefix("tensor(").removesuffix(")")
    return np.dtype({"float": "float32", "string": "object"}.get(name, name))


class Reference:
    """An ONNX Runtime session with graph optimisations disabled."""

    def __init__(self, content: Path | bytes, directory: Path | None) -> None:
        self._bytes = content.read_bytes() if isinstance(content, Path) else content
        self._directory = content.parent if isinstance(content, Path) else directory
        self._session = self._create_session(self._bytes)
        self._outputs = {output.name for output in self._session.get_outputs()}
        self._sequences = {
            output.name
            for output in self._session.get_outputs()
            if output.type.startswith("seq(tensor")
        }

    @property
    def exposes_intermediates(self) -> bool:
        """Whether intermediate values can be added as outputs. The ORT format does not allow it."""
        return self._bytes[2:8] != b"\0\0ORTM"

    def _create_session(self, model: bytes) -> Any:
        try:
            import onnxruntime
        except ImportError as error:
            raise ImportError("check() needs ONNX Runtime: pip install onnxruntime") from error
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.log_severity_level = 4
        if self._directory is not None:
            settings.add_session_config_entry(
                "session.model_external_initializers_file_folder_path",
                str(self._directory.absolute()),
            )
        try:
            return onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exceptions have no more specific base class.
            raise Error(f"ONNX Runtime cannot load the model: {error}") from error

    def run(self, feed: Mapping[str, Any], ports: Sequence[Port]) -> Arrays:
        """Returns the values of `ports` for the single document in `feed`."""
        sources = [self._find_source(port.name) for port in ports]
        if missing := {name for name, _ in sources} - self._outputs:
            self._session = self._create_session(
                self._bytes + _encode_extra_outputs(sorted(missing))
            )
            self._outputs = {output.name for output in self._session.get_outputs()}
        inputs = self._session.get_inputs() + self._session.get_overridable_initializers()
        try:
            typed = {
                i.name: np.asarray(feed[i.name], _get_dtype(i.type))
                for i in inputs
                if i.name in feed
            }
            values = self._session.run([name for name, _ in sources], typed)
        except Exception as error:
            raise Error(f"ONNX Runtime cannot score the inputs: {error}") from error
        return {
            port.name: _convert_output(value if index is None else value[index], port)
            for port, (_, index), value in zip(ports, sources, values, strict=True)
        }

    def _find_source(self, name: str) -> tuple[str, int | None]:
        """Returns the ONNX output for the port `name`, and its index if that is a sequence."""
        sequence, _, index = name.rstrip("_").rpartition(".")
        if name not in self._outputs and sequence in self._sequences and index.isdecimal():
            return sequence, int(index)
        return name, None


def _convert_output(value: Any, port: Port) -> NDArray[Any]:
    if not port.labels or isinstance(value, np.ndarray):
        return np.asarray(value)
    rows = [{str(label): cell for label, cell in row.items()} for row in value]
    return np.array([[row[label] for label in port.labels] for row in rows], np.float32)

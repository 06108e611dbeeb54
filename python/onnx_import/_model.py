"""Loading, emitting and inspecting."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Protocol, Unpack

from onnx_import import _native
from onnx_import._types import Options, Port, WriteResult


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


type Source = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto


def _get_content(source: Source) -> Path | bytes:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not hasattr(source, "SerializeToString"):
        raise TypeError(f"expected a path, bytes or a ModelProto, got {type(source).__name__}")
    return source.SerializeToString()


def _apply_option(key: str, value: Any, native: _native.Options) -> None:
    if key == "bindings":
        for pattern, feature in dict(value).items():
            if isinstance(feature, str):
                native.bind(pattern, feature, [])
            elif isinstance(feature, os.PathLike):
                native.bind(pattern, f"@{os.fspath(feature)}", [])
            else:
                native.bind(pattern, "", list(feature))
    elif key in ("dims", "max_dims", "shapes", "limits"):
        setattr(native, key, dict(value))
    elif key == "outputs" and isinstance(value, Mapping):
        native.outputs = [f"{name}={alias}" for name, alias in value.items()]
    elif key == "outputs":
        native.outputs = [value] if isinstance(value, str) else list(value)
    elif key in ("name", "scoring_only", "simd", "precision", "threads"):
        setattr(native, key, value)


def make_native_options(options: Options) -> _native.Options:
    native = _native.Options()
    native.per_document = True
    option_types = Options.__annotations__
    for key, value in options.items():
        if key not in option_types:
            raise TypeError(f"unknown option {key!r}; expected one of {', '.join(option_types)}")
        try:
            _apply_option(key, value, native)
        except TypeError, ValueError:
            raise TypeError(
                f"the option {key!r} cannot be {value!r}; see onnx_import.Options"
            ) from None
    native.set_arrays(options.get("constants", {}), options.get("samples", {}))
    return native.with_config(Path(options["config"])) if "config" in options else native


class ModelFile:
    """A model that has been read but not imported. Models loaded from it share packed weights.

    If `source` is bytes or a ModelProto, external data is read from inside `folder`.
    """

    def __init__(
        self,
        source: Source,
        *,
        folder: str | os.PathLike[str] | None = None,
        limits: Mapping[str, int] | None = None,
    ) -> None:
        self._content = _get_content(source)
        self._directory = None if folder is None else Path(folder)
        if isinstance(self._content, Path):
            self._file = _native.File.read(self._content, dict(limits or {}))
        else:
            self._file = _native.File.from_bytes(self._content, dict(limits or {}), self._directory)


def open_source(source: Source | ModelFile, options: Options) -> tuple[ModelFile, _native.Options]:
    native = make_native_options(options)
    file = source if isinstance(source, ModelFile) else ModelFile(source, limits=native.limits)
    return file, native


def _parse_format(name: str) -> _native.Format:
    if name not in _native.Format.__members__:
        formats = ", ".join(_native.Format.__members__)
        raise ValueError(f"unknown format {name!r}; expected one of {formats}")
    return _native.Format[name]


class Model(_native.Model):
    """An imported model, as returned by `load`. It is immutable and thread-safe."""

    def __init__(self, source: Source | ModelFile, options: Options) -> None:
        file, native = open_source(source, options)
        super().__init__(file._file, native)
        self.name, inputs, outputs = self._describe()
        self.inputs = tuple(Port(*fields) for fields in inputs)
        self.outputs = tuple(Port(*fields) for fields in outputs)
        # The inputs whose samples became constants, because their values determine a shape.
        self.specialized_inputs = self._get_specialized_inputs()
        # Lets `check` load the same model in ONNX Runtime.
        self._source = None if native.scoring_only else (file._content, file._directory, options)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name!r}: {port.type}{list(port.shape)}" for port in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<onnx_import.Model {self.name}({inputs}) -> ({outputs})>"

    def emit(self, format: Literal["expr", "json", "dot", "ir"] = "expr") -> str:
        """Returns the expressions, the manifest without constants, a Graphviz graph or the IR."""
        return self._emit(_parse_format(format))

    def write(
        self,
        format: Literal["expr", "json", "profile", "model", "dot", "ir"],
        path: str | os.PathLike[str],
        *,
        schema: str = "",
        force: bool = False,
        tbf: bool = False,
        reset_settings: bool = False,
        inherits: str = "",
    ) -> WriteResult:
        """Writes the files of `onnx-import --emit FORMAT -o PATH`."""
        return WriteResult(
            *self._write(_parse_format(format), path, schema, force, tbf, reset_settings, inherits)
        )


def load(source: Source | ModelFile, **options: Unpack[Options]) -> Model:
    """Imports an .onnx or .ort model, or an emitted manifest.json."""
    return Model(source, options)


def inspect(source: Source | ModelFile, **options: Unpack[Options]) -> dict[str, Any]:
    """Returns the report of `onnx-import inspect --json`, even if the import fails."""
    file, native = open_source(source, options)
    report: dict[str, Any] = json.loads(file._file.inspect(native))
    return report


def required_operators(source: Source | ModelFile, **options: Unpack[Options]) -> str:
    """Returns the output of `onnx-import --emit ops`."""
    file, native = open_source(source, options)
    return file._file.required_operators(native)


def evaluate(expression: str, inputs: Mapping[str, str] | None = None) -> str:
    """Evaluates a ranking expression to a literal. `inputs` maps feature names to literals."""
    return _native.evaluate(expression, dict(inputs or {}))

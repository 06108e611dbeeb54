import enum
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

version: str

def migrate(
    application: Path, output: Path | None, bundle: Path | None, force: bool, limits: dict[str, int]
) -> tuple[str, str]: ...
def evaluate(expression: str, inputs: Mapping[str, str], /) -> str: ...

class Options:
    name: str
    dims: Mapping[str, int]
    shapes: Mapping[str, Sequence[int]]
    outputs: Sequence[str]
    limits: Mapping[str, int]
    per_document: bool
    scoring_only: bool
    simd: str
    max_dims: Mapping[str, int]
    precision: str
    threads: int | None
    def bind(self, pattern: str, feature: str, columns: Sequence[str], /) -> None: ...
    def get_bindings(self) -> list[tuple[str, str | list[str]]]: ...
    def set_arrays(
        self, constants: Mapping[str, ArrayLike], samples: Mapping[str, ArrayLike], /
    ) -> None: ...
    def get_constants(self) -> dict[str, NDArray[Any]]: ...
    def with_config(self, path: str | os.PathLike[str], /) -> Options: ...

class PackagedModel:
    @property
    def definition(self) -> Path: ...
    @property
    def name(self) -> str: ...
    @property
    def source(self) -> Path | None: ...

def list_packaged_models(application: Path, /) -> list[PackagedModel]: ...

class File:
    @staticmethod
    def read(path: Path, limits: Mapping[str, int], /) -> File: ...
    @staticmethod
    def from_bytes(bytes: bytes, limits: Mapping[str, int], directory: Path | None) -> File: ...
    def inspect(self, options: Options, /) -> str: ...
    def read_packaged(
        self, packaged: PackagedModel, options: Options, /
    ) -> tuple[Model, Options]: ...
    def write_profile(
        self,
        application: Path,
        options: Options,
        schema: str,
        force: bool,
        tbf: bool,
        reset_settings: bool,
        inherits: str,
        /,
    ) -> tuple[list[Path], str, str]: ...
    def required_operators(self, options: Options, /) -> str: ...

class Format(enum.Enum):
    expr = 0
    json = 1
    profile = 2
    model = 3
    dot = 4
    ir = 5

class Session:
    def __init__(self, file: File, options: Options, /) -> None: ...
    def run(self, inputs: Mapping[str, ArrayLike], /) -> list[Any]: ...
    def describe(self) -> tuple[list[Any], list[Any]]: ...
    def get_statistics(self) -> tuple[int, int]: ...

class Model:
    def __init__(self, file: File, options: Options, /) -> None: ...
    def score(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Any]: ...
    def _describe(self) -> tuple[str, list[Any], list[Any]]: ...
    def _get_specialized_inputs(self) -> tuple[str, ...]: ...
    def _check_deployable(self) -> None: ...
    def _get_checked_range(self, input: str, /) -> tuple[float, float]: ...
    def _reparse(self) -> Model: ...
    def _emit(self, format: Format, /) -> str: ...
    def _write(
        self,
        format: Format,
        path: str | os.PathLike[str],
        schema: str,
        force: bool,
        tbf: bool,
        reset_settings: bool,
        inherits: str,
        /,
    ) -> tuple[list[Path], str, str]: ...

"""Adds models to a pyvespa ApplicationPackage, which exists only in memory until it is deployed."""

from __future__ import annotations

import atexit
import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, Unpack, runtime_checkable

from onnx_import._model import ModelFile, Source, open_source
from onnx_import._types import Options, WriteResult


@runtime_checkable
class ApplicationPackage(Protocol):
    """The members of `vespa.package.ApplicationPackage` that are used."""

    include_files: list[tuple[Path, str]]

    def to_files(self, root: Path) -> None: ...


@contextlib.contextmanager
def export_package(package: ApplicationPackage) -> Iterator[Path]:
    """Yields a temporary directory with the files of `package`."""
    with tempfile.TemporaryDirectory(prefix="onnx-import-") as directory:
        package.to_files(Path(directory))
        yield Path(directory)


def add_to_pyvespa(
    package: ApplicationPackage,
    model: Source | ModelFile,
    *,
    schema: str = "",
    force: bool = False,
    tbf: bool = False,
    reset_settings: bool = False,
    inherits: str = "",
    **options: Unpack[Options],
) -> WriteResult:
    """Imports `model` as a rank profile of `package`, or updates its earlier import.

    The files are added to `package.include_files`, and are kept until the process exits.
    """
    file, native = open_source(model, options)
    with export_package(package) as root:
        files, summary, usage = file._file.write_profile(
            root, native, schema, force, tbf, reset_settings, inherits
        )
        # Each call has its own directory, since a copy of `package` may refer to an earlier one.
        storage = Path(tempfile.mkdtemp(prefix="onnx-import-"))
        atexit.register(shutil.rmtree, storage, ignore_errors=True)
        added = {
            path.relative_to(root).as_posix(): path.rename(storage / path.name) for path in files
        }
        # This drops both the replaced files and the stale ones.
        kept = [entry for entry in package.include_files if (root / entry[1]).exists()]
    package.include_files = kept + [(path, name) for name, path in added.items()]
    return WriteResult(list(added.values()), summary, usage)

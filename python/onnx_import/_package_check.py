"""Compares the files of an application package with ONNX Runtime."""

import os
from collections.abc import Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from onnx_import import _native
from onnx_import._comparison import Comparison
from onnx_import._errors import Error, ErrorCode, Mismatch
from onnx_import._model import Model, ModelFile, make_native_options
from onnx_import._pyvespa import ApplicationPackage, export_package
from onnx_import._types import Agreement, Options


def _select_models(root: Path, file: ModelFile | None, name: str) -> list[_native.PackagedModel]:
    """Returns the imports called `name`; without one, those of `file`; without that, all."""
    models = _native.list_packaged_models(root)
    names = sorted({model.name for model in models})
    if not models:
        raise Error(
            f"the package {str(root)!r} has no record of an import; import the model into it",
            code=ErrorCode.INVALID_INPUT,
        )
    if name:
        models = [model for model in models if model.name == name]
    elif file is not None and len(names) > 1:
        path = file._content.resolve() if isinstance(file._content, Path) else None
        models = [model for model in models if model.source and model.source.resolve() == path]
    if not models:
        raise Error(
            f"the package {str(root)!r} has the models {names}; select one with name=",
            code=ErrorCode.INVALID_OPTION,
        )
    return models


def _check_model(
    packaged: _native.PackagedModel,
    file: ModelFile | None,
    inputs: Mapping[str, ArrayLike] | None,
    tolerance: float | None,
    options: Options,
) -> Agreement:
    if file is None:
        if packaged.source is None or not packaged.source.exists():
            origin = (
                "memory" if packaged.source is None else f"the missing {str(packaged.source)!r}"
            )
            raise Error(
                f"{packaged.name!r} was imported from {origin}; call check(model, package=...)",
                code=ErrorCode.FILE_SYSTEM,
            )
        file = ModelFile(packaged.source, limits=options.get("limits"))
    written, recorded = file._file.read_packaged(packaged, make_native_options(options))
    settings: Options = {
        "name": recorded.name,
        "dims": recorded.dims,
        "shapes": recorded.shapes,
        "constants": recorded.get_constants(),
        "bindings": dict(recorded.get_bindings()),
        "outputs": recorded.outputs,
        "limits": recorded.limits,
    }
    try:
        return Comparison(Model(file, settings), file, settings, tolerance).run(inputs, written)
    except Mismatch as mismatch:
        mismatch.add_note(
            f"in {str(packaged.definition)!r}; if the model was retrained, import it again"
        )
        raise


def check_package(
    package: str | os.PathLike[str] | ApplicationPackage,
    file: ModelFile | None,
    inputs: Mapping[str, ArrayLike] | None,
    tolerance: float | None,
    options: Options,
) -> Agreement:
    """Returns the agreement of the model whose error is the largest for its tolerance."""
    if isinstance(package, ApplicationPackage):
        with export_package(package) as root:
            return check_package(root, file, inputs, tolerance, options)
    agreements = [
        _check_model(packaged, file, inputs, tolerance, options)
        for packaged in _select_models(Path(package), file, options.get("name", ""))
    ]
    return max(agreements, key=lambda result: result.largest_error / (result.tolerance or 1))

"""Validates a model against ONNX Runtime before deployment."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack

from onnx_import._errors import Error, ErrorCode
from onnx_import._model import Model, ModelFile, Source, open_source
from onnx_import._pyvespa import ApplicationPackage
from onnx_import._types import Agreement, Options

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def check(
    model: Source | ModelFile | Model | ApplicationPackage,
    inputs: Mapping[str, ArrayLike] | None = None,
    *,
    package: str | os.PathLike[str] | ApplicationPackage | None = None,
    tolerance: float | None = None,
    **options: Unpack[Options],
) -> Agreement:
    """Compares the emitted expressions with ONNX Runtime per document, and raises Mismatch.

    Raises Error if the model cannot be deployed, as when the values of an input determine a shape.

    If `model` is an application package, as a directory or from pyvespa, compares the files that
    were written there with each recorded ONNX file; `name` selects one. With `package`, compares
    that package's files with `model`.

    `inputs` has one row per document; if it is None, synthetic documents are used. The error is
    absolute for magnitudes up to 1, and relative above. `tolerance` defaults to 1e-4; to 1e-2 for
    a model with 16-bit floats or a reduced `precision`; and to 5e-2 for one that quantises
    activations. With `max_dims`, the engine's scores are compared, at several lengths.
    """
    from onnx_import._comparison import Comparison  # Imports NumPy, which the CLI does not need.
    from onnx_import._package_check import check_package
    from onnx_import._samples import select_samples

    if isinstance(model, ApplicationPackage) or (
        isinstance(model, str | os.PathLike) and os.path.isdir(model)
    ):
        if package is not None:
            raise TypeError("both model and package are application packages")
        return check_package(model, None, inputs, tolerance, options)
    if not isinstance(model, Model):
        if package is not None:
            return check_package(
                package, open_source(model, options)[0], inputs, tolerance, options
            )
        if inputs is not None:
            options.setdefault("samples", select_samples(inputs))
        file, _ = open_source(model, options)
        return Comparison(Model(file, options), file, options, tolerance).run(inputs)
    if options:
        raise TypeError("options cannot be passed with a loaded Model, which retains its own")
    if model._source is None:
        raise Error(
            "a model that was loaded with scoring_only cannot be emitted or checked",
            code=ErrorCode.INVALID_OPTION,
        )
    content, directory, options = model._source
    file = ModelFile(content, folder=directory, limits=options.get("limits"))
    if package is not None:
        if options.get("name"):
            options = {**options, "name": model.name}  # The package has the identifier.
        return check_package(package, file, inputs, tolerance, options)
    return Comparison(model, file, options, tolerance).run(inputs)

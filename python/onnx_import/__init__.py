"""Compiles ONNX models to Vespa ranking expressions, and scores them.

>>> model = onnx_import.load("ranker.onnx", bindings={"query": "query(q)"})
>>> model.score({"query": query, "document": documents})["score"]
>>> model.write("profile", "app", schema="doc")
"""

from onnx_import._check import check
from onnx_import._errors import (
    ContextKind,
    Diagnostic,
    Error,
    ErrorCode,
    ErrorContext,
    Fix,
    Mismatch,
    Setting,
)
from onnx_import._migration import MigratedUse, Migration, migrate
from onnx_import._model import Model, ModelFile, evaluate, inspect, load, required_operators
from onnx_import._native import version as __version__
from onnx_import._pyvespa import add_to_pyvespa
from onnx_import._session import InferenceSession, NodeArg, SessionStatistics
from onnx_import._types import Agreement, Options, Port, WriteResult

__all__ = [
    "Agreement",
    "ContextKind",
    "Diagnostic",
    "Error",
    "ErrorCode",
    "ErrorContext",
    "Fix",
    "InferenceSession",
    "MigratedUse",
    "Migration",
    "Mismatch",
    "Model",
    "ModelFile",
    "NodeArg",
    "Options",
    "Port",
    "SessionStatistics",
    "Setting",
    "WriteResult",
    "__version__",
    "add_to_pyvespa",
    "check",
    "evaluate",
    "inspect",
    "load",
    "migrate",
    "required_operators",
]

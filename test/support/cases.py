"""Finds cases in ONNX's test layout: a model, and directories of inputs and expected outputs."""

import json
import re
import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from onnxruntime import InferenceSession

from support.command import ROOT

SHARED_DIRECTORY = ROOT.parent / "shared"
CACHE_DIRECTORY = ROOT / "build" / "cases"


def is_zip_map(sequence: onnx.TypeProto) -> bool:
    """The cases store a sequence of maps as one tensor."""
    return sequence.sequence_type.elem_type.HasField("map_type")


@dataclass(frozen=True)
class Case:
    directory: Path

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def model_path(self) -> Path:
        return next(
            path for path in self.directory.glob("model.*") if path.suffix in (".onnx", ".ort")
        )

    @property
    def is_onnx(self) -> bool:
        return self.model_path.suffix == ".onnx"

    @property
    def data_sets(self) -> list[Path]:
        return sorted(self.directory.glob("test_data_set_*"))

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The contents of case.json. `rtol` and `atol` default to those of ONNX's test runner."""
        path = self.directory / "case.json"
        return {"rtol": 1e-3, "atol": 1e-7} | (
            json.loads(path.read_text()) if path.exists() else {}
        )

    def load_tensors(self, data_set: Path, kind: str) -> dict[str, NDArray[Any]]:
        """Returns the tensors of `kind`, "input" or "output", keyed by their names in the model.

        The elements of a sequence `y` are named `y.0`, `y.1` and so on.
        """
        graph = onnx.load(self.model_path, load_external_data=False).graph if self.is_onnx else None
        weights = {weight.name for weight in graph.initializer} if graph else set()
        declared = [
            value
            for value in getattr(graph, kind, [])
            if kind == "output" or value.name not in weights
        ]
        tensors = {}
        for i in range(len(list(data_set.glob(f"{kind}_*.pb")))):
            path = data_set / f"{kind}_{i}.pb"
            container = declared[i].type.WhichOneof("value") if i < len(declared) else None
            if container == "optional_type":
                optional = onnx.OptionalProto.FromString(path.read_bytes())
                tensors[declared[i].name] = optional.tensor_value
            elif container == "sequence_type" and not is_zip_map(declared[i].type):
                elements = onnx.SequenceProto.FromString(path.read_bytes()).tensor_values
                tensors |= {f"{declared[i].name}.{k}": proto for k, proto in enumerate(elements)}
            else:
                proto = onnx.load_tensor(path)
                tensors[proto.name or declared[i].name] = proto
        return {name: onnx.numpy_helper.to_array(proto) for name, proto in tensors.items()}


def _list_cases(directory: Path) -> list[Case]:
    return [Case(path) for path in sorted(directory.glob("*")) if path.is_dir()]


def _get_cached_directory(name: str, populate: Callable[[Path], None]) -> Path:
    directory = CACHE_DIRECTORY / name
    if not directory.exists():
        staging_directory = CACHE_DIRECTORY / f"{name}.part"
        shutil.rmtree(staging_directory, ignore_errors=True)
        populate(staging_directory)
        staging_directory.rename(directory)
    return directory


def _serialize_value(value: Any, value_info: onnx.ValueInfoProto) -> bytes:
    if value_info.type.HasField("sequence_type"):
        value = onnx.numpy_helper.from_list(value, value_info.name)
    elif value_info.type.HasField("optional_type"):
        value = onnx.numpy_helper.from_optional(value, value_info.name)
    elif not isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.from_array(np.asarray(value), value_info.name)
    return bytes(value.SerializeToString())


def _compute_wrapping_cast(case: Any, inputs: list[Any]) -> list[Any]:
    output_type = case.model.graph.output[0].type.tensor_type.elem_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(output_type)
    return [onnx.numpy_helper.to_array(inputs[0]).astype(np.int8).astype(dtype)]


def _make_evaluator(runtime: Callable[[bytes], Any]) -> Callable[[Any, list[Any]], list[Any]]:
    def compute_outputs(case: Any, inputs: list[Any]) -> list[Any]:
        names = [value.name for value in case.model.graph.input]
        feeds = dict(zip(names, inputs, strict=True))
        return list(runtime(case.model.SerializeToString()).run(None, feeds))

    return compute_outputs


# Maps a case name pattern to a function that recomputes its expected outputs, for the cases whose
# stored outputs do not follow from the specification.
EXPECTED_OUTPUT_OVERRIDES = {
    # An out-of-range cast is undefined, and the stored result depends on the version of ml_dtypes.
    # Integers wrap around, as they did in earlier versions of these cases.
    r"test_cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?": _compute_wrapping_cast,
    # The stored output is the operator's exact result, which its expansion does not compute.
    r"test_(logsoftmax_small_log_probability|sce_small_loss)_float(32|64)_.*_expanded.*": (
        _make_evaluator(ReferenceEvaluator)
    ),
    # The stored divisor counts cells outside the padding, unlike ONNX Runtime and earlier versions
    # of the case.
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        _make_evaluator(InferenceSession)
    ),
}


def _generate_package_cases(directory: Path) -> None:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):  # Some cases overflow intentionally.
        cases = collect_testcases()
    for case in cases:
        assert case.model and case.data_sets
        graph = case.model.graph
        for set_index, (inputs, outputs) in enumerate(case.data_sets):
            for pattern, compute_outputs in EXPECTED_OUTPUT_OVERRIDES.items():
                if re.fullmatch(pattern, case.name):
                    outputs = compute_outputs(case, inputs)
            data_set = directory / case.name / f"test_data_set_{set_index}"
            data_set.mkdir(parents=True, exist_ok=True)
            for kind, values in (("input", inputs), ("output", outputs)):
                for i, (value, value_info) in enumerate(
                    zip(values, getattr(graph, kind), strict=False)
                ):
                    (data_set / f"{kind}_{i}.pb").write_bytes(_serialize_value(value, value_info))
        onnx.save(case.model, directory / case.name / "model.onnx")
        tolerances = {"rtol": case.rtol, "atol": case.atol}
        (directory / case.name / "case.json").write_text(json.dumps(tolerances))


def find_package_cases() -> list[Case]:
    """Returns the node tests that the installed `onnx` package defines."""
    return _list_cases(_get_cached_directory(f"onnx-{onnx.__version__}", _generate_package_cases))


def find_archive_cases(suite: str = "node") -> list[Case]:
    """Returns the cases of `suite` in the optional archive of ONNX's tests, or [] without it."""
    archive = SHARED_DIRECTORY / "onnx-tests.tar.xz"
    if not archive.exists():
        return []
    directory = _get_cached_directory("archive", lambda path: shutil.unpack_archive(archive, path))
    return _list_cases(directory / suite)


def find_shared_models() -> list[Case]:
    """Returns the optional ranking models produced by real exporters."""
    return _list_cases(SHARED_DIRECTORY / "models")


def find_regression_cases() -> list[Case]:
    """Returns the optional small models that an earlier release rejected or scored wrongly."""
    return _list_cases(SHARED_DIRECTORY / "cases")

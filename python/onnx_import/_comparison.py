"""Compares emitted expressions with ONNX Runtime, and locates the first node that differs."""

import graphlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnx_import import _native, _samples
from onnx_import._errors import Error, Mismatch
from onnx_import._model import Model, ModelFile, inspect, make_native_options
from onnx_import._reference import Arrays, Reference
from onnx_import._types import Agreement, Options

type Node = dict[str, Any]

# These round activations, so a difference of 1 ULP in the input can become one quantisation step.
QUANTISERS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "QAttention", "QuantizeLinear"}


# An output with more cells for each document is a vector rather than a score.
MAX_SCORE_CELLS = 16
# The agreement of the ranking compares every pair of documents, so it uses only the first of them.
MAX_RANKED_DOCUMENTS = 1000


def _get_default_tolerance(report: Mapping[str, Any], precision: str) -> float:
    if any(node["op"] in QUANTISERS for node in report["nodes"]):
        return 5e-2
    types = {
        value["inferred"]["element_type"] for value in report["variables"] if value["inferred"]
    }
    return 1e-2 if types & {"float16", "bfloat16"} or precision == "int16" else 1e-4


def _compute_errors(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    """Absolute error for magnitudes up to 1, and relative above. Non-floats must be equal."""
    if actual.shape != expected.shape:
        return np.array([np.inf])
    if expected.dtype.kind != "f":
        return np.asarray(np.where(actual == expected, 0.0, np.inf), np.float64).ravel()
    with np.errstate(all="ignore"):
        errors = np.abs(actual.astype(np.float64) - expected) / np.maximum(1, np.abs(expected))
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    errors = np.where(same, 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))
    return np.asarray(errors, np.float64).ravel()


def _compute_ranking_agreement(scores: Sequence[NDArray[Any]]) -> float | None:
    """Each of `scores` is [actual, expected] for one document. Returns the least over the cells."""
    if len(scores) < 2:
        return None
    first, second = np.triu_indices(len(scores), 1)
    agreements = []
    for cell in np.stack(scores, axis=-1).transpose(1, 0, 2):
        actual, expected = (cell[:, first] > cell[:, second]) * 1 - (
            cell[:, first] < cell[:, second]
        )
        agreements.append(float(np.mean((actual == expected) | (expected == 0))))
    return min(agreements, default=None)


def _has_runtime_sizes(model: Model) -> bool:
    return any(port.dynamic_axes for port in model.inputs)


def _prepare_for_comparison(model: Model) -> _native.Model:
    """Returns the model of the emitted expressions, unless `model` has run-time sizes."""
    return model if _has_runtime_sizes(model) else model._reparse()


def _describe_difference(name: str, actual: NDArray[Any], expected: NDArray[Any]) -> str:
    if actual.shape != expected.shape:
        return f"{name!r} has the shape {actual.shape}, but {expected.shape} in ONNX Runtime"
    worst = int(_compute_errors(actual, expected).argmax())
    actual_value, expected_value = actual.item(worst), expected.item(worst)
    return (
        f"element {worst} of {name!r} is {actual_value!r}, but {expected_value!r} in ONNX Runtime"
    )


def _format_node(node: Node) -> str:
    details = ", ".join(filter(None, [f"{node['op']}-{node['version']}", node["source"]]))
    return f"{node['name'] or node['outputs'][0]!r} ({repr(details)[1:-1]})"


def _sort_topologically(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yields each node after the nodes that produce its inputs."""
    producers = {name: i for i, node in enumerate(nodes) for name in node["outputs"] if name}
    dependencies = {
        i: [producers[name] for name in node["inputs"] if name in producers]
        for i, node in enumerate(nodes)
    }
    return (nodes[i] for i in graphlib.TopologicalSorter(dependencies).static_order())


class Comparison:
    def __init__(
        self, model: Model, file: ModelFile, options: Options, tolerance: float | None
    ) -> None:
        if not _has_runtime_sizes(model):
            model._check_deployable()
        self._model = model
        self._file = file
        self._options = options
        self._report = inspect(file, **options)
        native = make_native_options(options)
        default_tolerance = _get_default_tolerance(self._report, native.precision)
        self._tolerance = default_tolerance if tolerance is None else tolerance
        self._constant_inputs = native.get_constants()
        # The outputs with their ONNX names. An entry of `outputs` may be NAME=ALIAS.
        entries = native.outputs
        if len(entries) != len(model.outputs):
            entries = [port.name for port in model.outputs]
        self._onnx_outputs = [
            port._replace(name=entry.removesuffix(f"={port.name}"))
            for port, entry in zip(model.outputs, entries, strict=True)
        ]
        self._reference = Reference(file._content, file._directory)

    def run(
        self, inputs: Mapping[str, ArrayLike] | None, written: _native.Model | None = None
    ) -> Agreement:
        """Compares `written`, if provided, instead of the expressions that the model emits."""
        model = self._model
        if inputs is None:
            documents = _samples.generate_documents(model, self._report["nodes"])
        else:
            documents = _samples.split_documents(model, inputs)
        reparsed = written or _prepare_for_comparison(model)
        # A `.model` omits the inputs that it does not read.
        input_names = [name for name, *_ in reparsed._describe()[1]]
        score_names = [
            port.name
            for port in self._onnx_outputs
            if _samples.is_floating(port)
            and not port.dynamic_axes
            and math.prod(port.shape) <= MAX_SCORE_CELLS
        ]
        scores = []
        max_error = 0.0
        for index, document in enumerate(documents):
            document = self._constant_inputs | document
            actual = reparsed.score({name: document[name] for name in input_names})
            actual = {
                onnx_port.name: actual[port.name]
                for port, onnx_port in zip(model.outputs, self._onnx_outputs, strict=True)
            }
            reference = self._reference.run(document, self._onnx_outputs)
            for name, expected in reference.items():
                max_error = max(max_error, _compute_errors(actual[name], expected).max(initial=0))
                if max_error > self._tolerance:
                    difference = _describe_difference(name, actual[name], expected)
                    raise self._make_mismatch(index, document, name, difference)
            if score_names and index < MAX_RANKED_DOCUMENTS:
                cells = [
                    np.concatenate([outputs[name].ravel() for name in score_names])
                    for outputs in (actual, reference)
                ]
                scores.append(np.stack(cells))
        ranking_agreement = _compute_ranking_agreement(scores)
        return Agreement(len(documents), float(max_error), self._tolerance, ranking_agreement)

    def _make_mismatch(
        self, index: int, document: Arrays, output: str, difference: str
    ) -> Mismatch:
        nodes = [node for node in self._report["nodes"] if node["in_main_graph"]]
        cause = f"{difference}, with a tolerance of {self._tolerance}"
        inferred = {value["name"] for value in self._report["variables"] if value["inferred"]}
        names = [name for node in nodes for name in node["outputs"] if name in inferred]
        differences = (
            self._find_differences(document, names) if self._reference.exposes_intermediates else {}
        )
        node_outputs = [
            (node, name) for node in _sort_topologically(nodes) for name in node["outputs"]
        ]
        for node, name in node_outputs:
            if name in differences:
                note = f"the first node that differs is {_format_node(node)}: {differences[name]}"
                return Mismatch.from_causes([cause, note], index, output, node["name"] or name)
        for node, name in node_outputs:
            if name == output:
                note = f"its producer is {_format_node(node)}; found no earlier difference"
                return Mismatch.from_causes([cause, note], index, output, node["name"] or name)
        return Mismatch.from_causes([cause], index, output, "")

    def _find_differences(self, document: Arrays, names: Sequence[str]) -> dict[str, str]:
        """Describes each value in `names` that differs. Bisects to skip invalid outputs."""
        try:
            model = Model(self._file, {**self._options, "outputs": names})
            actual = _prepare_for_comparison(model).score(
                {port.name: document[port.name] for port in model.inputs}
            )
            expected = self._reference.run(document, model.outputs)
        except Error:
            half = len(names) // 2
            if half == 0:
                return {}
            return self._find_differences(document, names[:half]) | self._find_differences(
                document, names[half:]
            )
        return {
            name: _describe_difference(name, actual[name], value)
            for name, value in expected.items()
            if _compute_errors(actual[name], value).max(initial=0) > self._tolerance
        }

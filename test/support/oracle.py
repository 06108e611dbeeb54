"""Builds single-node models, and compares the CLI's outputs with ONNX Runtime's."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from support.models import capture_scoring_error, verify_model

type Array = NDArray[Any]
type Feeds = Mapping[str, Array]


@dataclass(frozen=True)
class RuntimeInput:
    """Marks `value` as a graph input. An unwrapped array becomes an initializer."""

    value: Array


class RandomGenerator:
    def __init__(self) -> None:
        self._generator = np.random.default_rng(7)

    def sample_floats(self, *shape: int) -> Array:
        return np.asarray(self._generator.normal(size=shape), np.float32)

    def sample_ints(self, dtype: Any, low: int, end: int, *shape: int) -> Array:
        return np.asarray(self._generator.integers(low, end, size=shape), dtype)

    def sample_scales(self, *shape: int) -> Array:
        return np.asarray(self._generator.uniform(0.01, 0.03, size=shape), np.float32)


@dataclass(frozen=True)
class OracleCase:
    """A model and its inputs, for which ONNX Runtime computes the expected outputs."""

    model: onnx.ModelProto
    feeds: Feeds

    def run_onnx_runtime(self) -> list[Array]:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        return list(session.run(None, dict(self.feeds)))

    def verify_outputs(self, directory: Path) -> None:
        expected = self.run_onnx_runtime()
        verify_model(directory, self.model, self.feeds, expected, rtol=1e-4, atol=2e-5)

    def capture_error(self, directory: Path) -> str:
        return capture_scoring_error(directory, self.model, self.feeds)


def make_node_case(
    op: str,
    *inputs: RuntimeInput | Array | None,
    outputs: str = "y",
    version: int = 21,
    **attributes: Any,
) -> OracleCase:
    """`op` may have a domain prefix. `outputs` is a comma-separated list of output names."""
    domain, _, name = op.rpartition(".")
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    feeds = {
        key: value.value
        for key, value in zip(names, inputs, strict=True)
        if isinstance(value, RuntimeInput)
    }
    node = onnx.helper.make_node(name, names, outputs.split(","), domain=domain, **attributes)
    graph = onnx.helper.make_graph(
        [node],
        name,
        [
            onnx.helper.make_tensor_value_info(
                key, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
            )
            for key, value in feeds.items()
        ],
        [onnx.ValueInfoProto(name=output) for output in node.output if output],
        [
            onnx.numpy_helper.from_array(np.asarray(value), key)
            for key, value in zip(names, inputs, strict=True)
            if value is not None and not isinstance(value, RuntimeInput)
        ],
    )
    versions = {"": 21, "com.microsoft": 1, domain if domain == "ai.onnx.ml" else "": version}
    opsets = [onnx.helper.make_opsetid(*opset) for opset in versions.items()]
    return OracleCase(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds)

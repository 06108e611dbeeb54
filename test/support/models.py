"""Builds small models from ONNX's text syntax, and verifies the CLI's outputs for them."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

from support.command import CommandError, run_cli


def parse_model(text, opset=21, **weights):
    """`text` is a graph such as `(float[2] x) => (y) { y = Relu(x) }`, followed by any functions.

    Each entry of `weights` becomes an initializer.
    """
    domains = f'"": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1, "local": 1'
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]> g {text}")
    for name, value in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return proto


def to_float32(values):
    return np.array(values, np.float32)


def save_model(directory, proto):
    """Writes `directory`/model.onnx and returns its path."""
    directory.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, directory / "model.onnx")
    return directory / "model.onnx"


def write_tensors(directory, prefix, tensors):
    """Writes `tensors`, a dict or (name, value) pairs, as `prefix`_0.pb, `prefix`_1.pb, ..."""
    directory.mkdir(parents=True, exist_ok=True)
    for i, (name, value) in enumerate(tensors.items() if isinstance(tensors, dict) else tensors):
        onnx.save_tensor(
            onnx.numpy_helper.from_array(np.asarray(value), name), directory / f"{prefix}_{i}.pb"
        )
    return directory


def write_case(directory, proto, inputs, expected=None, rtol=1e-5, atol=1e-6):
    """Writes a case in ONNX's test layout. `expected` defaults to ReferenceEvaluator's outputs."""
    if expected is None:
        with np.errstate(all="ignore"):
            expected = ReferenceEvaluator(proto).run(None, inputs)
    save_model(directory, proto)
    output_names = [output.name for output in proto.graph.output]
    data_set = directory / "test_data_set_0"
    write_tensors(data_set, "input", inputs)
    write_tensors(data_set, "output", zip(output_names, expected, strict=True))
    (directory / "case.json").write_text(json.dumps({"rtol": rtol, "atol": atol}))
    return directory


def verify_model(directory, proto, inputs, expected=None, **tolerances):
    """Asserts that both the engine and the emitted expressions produce the `expected` outputs."""
    run_cli("verify", write_case(directory, proto, inputs, expected, **tolerances))


def capture_cli_error(*arguments):
    """Asserts that the CLI exits with status 1, and returns its standard error."""
    with pytest.raises(CommandError) as caught:
        run_cli(*arguments)
    return str(caught.value)


def capture_scoring_error(directory, proto, inputs, *flags):
    """Asserts that `onnx-import run` fails on `inputs`, and returns its standard error."""
    model_path = save_model(directory, proto)
    data_set = write_tensors(directory / "data", "input", inputs)
    return capture_cli_error("run", model_path, "--data", data_set, *flags)

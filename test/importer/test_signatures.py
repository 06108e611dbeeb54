"""Derived dimensions, empty inputs, map inputs, and sequence and constant outputs."""

import json

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array
from onnxruntime import InferenceSession

from support.command import run_cli
from support.models import (
    capture_cli_error,
    parse_model,
    save_model,
    to_float32,
    write_case,
    write_tensors,
)


def run_model(directory, model_path, inputs, *flags):
    """Returns the outputs by name."""
    data = write_tensors(directory / "data", "input", inputs)
    run_cli("run", model_path, "--data", data, "-o", directory / "out", *flags)
    tensors = map(onnx.load_tensor, sorted((directory / "out").glob("output_*.pb")))
    return {tensor.name: to_array(tensor) for tensor in tensors}


def emit_manifest(directory, proto, *flags):
    run_cli(save_model(directory, proto), "--emit", "json", "-o", directory / "module", *flags)
    return directory / "module" / "manifest.json"


def make_cache_model(mask_dimension):
    proto = parse_model(
        """(float[batch,total] mask, float[batch,past] cache, float[batch,length] x) => (y) {
             keys = Concat<axis = 1>(cache, x) y = Mul(keys, mask) }"""
    )
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_param = mask_dimension
    return proto


@pytest.mark.parametrize(
    "expression", ["past + length", "2*length - 1", "(length + past*4)//2", "9 - past - 2"]
)
def test_derives_dimension_from_its_name(tmp_path, expression):
    proto = make_cache_model(expression)
    manifest = emit_manifest(tmp_path, proto, "--dim", "past=2", "--shape", "x=1x3")
    inputs = {"mask": [[1, 0, 1, 0, 2]], "cache": [[1, 2]], "x": [[3, 4, 5]]}
    outputs = run_model(tmp_path, manifest, inputs)
    np.testing.assert_array_equal(outputs["y"], [[1, 0, 3, 0, 10]])


@pytest.mark.parametrize("expression", ["past + other", "past +", "(past + length", "length//0"])
def test_requires_dimension_that_cannot_be_derived(tmp_path, expression):
    model_path = save_model(tmp_path, make_cache_model(expression))
    error = capture_cli_error(model_path, "--dim", "past=2", "--dim", "length=3")
    assert f'unknown size "{expression}"' in error


def test_suggests_the_unknown_operand_once(tmp_path):
    model_path = save_model(tmp_path, make_cache_model("past + length"))
    assert capture_cli_error(model_path, "--dim", "past=0").count("--dim length=") == 1


@pytest.mark.parametrize("size_flag", ["--dim=length=2", "--max-dim=length=7"])
def test_empty_cache_needs_no_data(tmp_path, size_flag):
    model_path = save_model(tmp_path, make_cache_model("past + length"))
    inputs = {"mask": to_float32([[1, 0], [2, 1]]), "x": to_float32([[3, 4], [5, 6]])}
    outputs = run_model(tmp_path, model_path, inputs, "--dim=past=0", size_flag, "--per-document")
    np.testing.assert_array_equal(outputs["y"], [[3, 0], [10, 6]])


def test_derives_upper_bound(tmp_path):
    model_path = save_model(tmp_path, make_cache_model("past + length"))
    inputs = {"mask": [[1, 0, 2]], "cache": [[1]], "x": [[3, 4]]}
    outputs = run_model(tmp_path, model_path, inputs, "--dim=past=1", "--max-dim=length=7")
    np.testing.assert_array_equal(outputs["y"], [[1, 0, 8]])


def test_sequence_output_becomes_one_output_for_each_item(tmp_path):
    proto = parse_model(
        """(float[batch,3] x) => (parts, y) {
             parts = SplitToSequence<axis = 1>(x, sizes) y = Neg(x) }""",
        sizes=[1, 2],
    )
    inputs = {"x": to_float32([[1, 2, 3], [4, 5, 6]])}
    parts, y = InferenceSession(proto.SerializeToString()).run(None, inputs)
    outputs = run_model(tmp_path, emit_manifest(tmp_path, proto), inputs)
    np.testing.assert_equal(outputs, {"parts.0": parts[0], "parts.1": parts[1], "y": y})
    case = write_case(tmp_path, proto, inputs, [y, y])
    sequence = onnx.numpy_helper.from_list(parts, "parts")
    (case / "test_data_set_0" / "output_0.pb").write_bytes(sequence.SerializeToString())
    assert run_cli("verify", case).startswith("pass")
    flags = "--output", "parts", "--output", "y=score"
    assert "alias" in capture_cli_error(tmp_path / "model.onnx", *flags)


@pytest.mark.parametrize(
    ("key_type", "vocabulary", "features", "fields"),
    [
        ("string", 'string_vocabulary = ["age", "a b", "a_b"]', {"age": 2, "a_b": 5}, ["age"]),
        ("int64", "int64_vocabulary = [7, 3, 9]", {7: 2, 9: 5}, []),
    ],
)
def test_map_input_becomes_scalar_features(tmp_path, key_type, vocabulary, features, fields):
    proto = parse_model(
        f"""(map({key_type}, float) x) => (y) {{
              row = ai.onnx.ml.DictVectorizer<{vocabulary}>(x) y = MatMul(row, weights) }}""",
        weights=to_float32([[1], [10], [100]]),
    )
    (expected,) = InferenceSession(proto.SerializeToString()).run(None, {"x": features})
    manifest = emit_manifest(tmp_path, proto)
    bound = {entry["feature"] for entry in json.loads(manifest.read_text())["inputs"]}
    assert len(bound) == 3
    assert bound >= {f"attribute({field})" for field in fields}
    for source in (manifest, tmp_path / "model.onnx"):
        outputs = run_model(tmp_path, source, {"x": np.array([[2, np.nan, 5]])})
        np.testing.assert_array_equal(outputs["y"], expected, strict=True)


@pytest.mark.parametrize("constant", [7.0, [7.0, 8.0], [[7.0, 8.0]]])
def test_verifies_constant_output_for_each_document(tmp_path, constant):
    text = "(float[batch,2] x) => (y, z) { y = Neg(x) z = Identity(c) }"
    proto = parse_model(text, c=to_float32(constant))
    x = to_float32([[1, 2], [3, 4], [5, 6]])
    assert run_cli("verify", "--per-document", write_case(tmp_path, proto, {"x": x}))[:4] == "pass"
    write_case(tmp_path, proto, {"x": x}, [-x, to_float32(constant) + 1])
    assert "1 wrong" in capture_cli_error("verify", "--per-document", tmp_path)

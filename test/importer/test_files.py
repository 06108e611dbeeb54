"""Reading model files: tensor encodings, external data, and detection of other file formats."""

import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.command import ROOT, run_cli
from support.models import (
    capture_cli_error,
    parse_model,
    save_model,
    to_float32,
    verify_model,
    write_case,
)

X = {"x": to_float32([1, 2, 3])}
W = to_float32([4, 5, 6])


def make_scaling_model():
    return parse_model("(float[3] x) => (y) { y = Mul(x, w) }", w=W)


def make_external_data_model(**fields):
    proto = make_scaling_model()
    weight = proto.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in fields.items():
        weight.external_data.add(key=key, value=str(value))
    return proto


@pytest.mark.parametrize("length", [{}, {"length": 0}, {"length": 12}])
def test_external_data_is_read_at_offset_above_4_gb(tmp_path, length):
    offset = 2**32 + 1
    with (tmp_path / "weights.bin").open("wb") as file:  # A sparse file uses no disk space.
        file.seek(offset)
        file.write(W.tobytes())
    verify_model(
        tmp_path,
        make_external_data_model(location="weights.bin", offset=offset, **length),
        X,
        [X["x"] * W],
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"location": "../outside.bin"}, "directory"),
        ({"location": "link.bin"}, "directory"),
        ({"location": "missing.bin"}, "missing.bin"),
        ({"location": "weights.bin", "offset": 4}, "truncated"),
        ({"location": "weights.bin", "length": 8}, "8 bytes of data"),
        ({"location": "weights.bin", "offset": -1}, "expected a non-negative byte count"),
    ],
)
def test_invalid_external_data_is_rejected(tmp_path, fields, message):
    path = save_model(tmp_path / "inner", make_external_data_model(**fields))
    for file in (tmp_path / "outside.bin", path.with_name("weights.bin")):
        file.write_bytes(W.tobytes())
    path.with_name("link.bin").symlink_to(tmp_path / "outside.bin")
    assert message in capture_cli_error(path)


def test_symlinks_in_hugging_face_cache_are_followed(tmp_path):
    directory = tmp_path / "models--a--b" / "snapshots" / "0123" / "onnx"
    write_case(directory, make_external_data_model(location="weights.bin"), X, [X["x"] * W])
    (directory / "weights.bin").write_bytes(W.tobytes())
    (tmp_path / "models--a--b" / "blobs").mkdir()
    for i, name in enumerate(["model.onnx", "weights.bin"]):
        (directory / name).rename(directory / f"../../../blobs/{i}")
        (directory / name).symlink_to(f"../../../blobs/{i}")
    assert run_cli("verify", directory).startswith("pass")


@pytest.mark.parametrize("indices", [[2], [[2]]])
def test_sparse_initializer_is_densified_with_zeros(tmp_path, indices):
    proto = parse_model("(float[3] x) => (y) { y = Add(x, w) }")
    parts = (
        numpy_helper.from_array(to_float32([7]), "w"),
        numpy_helper.from_array(np.array(indices)),
    )
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3]))
    verify_model(tmp_path, proto, X, [to_float32([1, 2, 10])])


@pytest.mark.parametrize(
    "element",
    [
        "FLOAT",
        "DOUBLE",
        "FLOAT16",
        "BFLOAT16",
        "FLOAT8E4M3FN",
        "FLOAT6E2M3",
        "FLOAT6E3M2",
        "INT4",
        "UINT4",
        "INT8",
        "UINT8",
        "INT16",
        "INT32",
        "UINT32",
        "INT64",
        "UINT64",
    ],
)
def test_weights_are_read_from_typed_data_field(tmp_path, element):
    proto = parse_model("(float[3] x) => (y) { v = Cast<to = 1>(w) y = Mul(x, v) }")
    proto.graph.initializer.append(
        helper.make_tensor("w", getattr(TensorProto, element), [3], [4, 5, 6])
    )
    verify_model(tmp_path, proto, X, [X["x"] * W])


@pytest.mark.parametrize("element", [TensorProto.FLOAT6E2M3, TensorProto.FLOAT6E3M2])
def test_six_bit_floats_are_rounded_written_and_read(tmp_path, element):
    proto = parse_model(f"(float[257] x) => (y) {{ y = Cast<to = {element}>(x) }}", opset=28)
    x = {"x": to_float32(np.arange(-128, 129) ** 3 / 2**16)}
    verify_model(tmp_path, proto, x)
    data = tmp_path / "test_data_set_0"
    run_cli("run", tmp_path / "model.onnx", "--data", data, "-o", tmp_path)
    actual, expected = (
        onnx.load_tensor(directory / "output_0.pb") for directory in (tmp_path, data)
    )
    assert np.array_equal(numpy_helper.to_array(actual), numpy_helper.to_array(expected))


def test_data_field_of_another_type_is_ignored(tmp_path):
    proto = parse_model("(int32[3] x) => (y) { y = Mul(x, w) }")
    proto.graph.initializer.add(name="w", data_type=TensorProto.INT32, dims=[3], float_data=W)
    assert "0 bytes of data" in capture_cli_error(save_model(tmp_path, proto))


def test_attribute_type_selects_value_field(tmp_path):
    proto = parse_model(
        "(float[3] x) => (y) { w = Constant<value_floats = [4.0, 5.0, 6.0]>() y = Mul(x, w) }"
    )
    proto.graph.node[0].attribute[0].f = 0
    verify_model(tmp_path, proto, X, [X["x"] * W])


@pytest.mark.parametrize("version", [-1, 0, onnx.IR_VERSION + 1])
def test_rejects_unknown_ir_version(tmp_path, version):
    proto = parse_model("(float[2] x) => (y) { y = Relu(x) }")
    proto.ir_version = onnx.IR_VERSION
    run_cli(save_model(tmp_path, proto))
    proto.ir_version = version
    assert f"unknown ir_version {version}" in capture_cli_error(save_model(tmp_path, proto))


def test_ir_version_1_implies_opset_1(tmp_path):
    proto = parse_model("(float[3] x) => (y) { y = Clip<max = 2.0>(x) }")
    proto.ir_version = 1
    proto.ClearField("opset_import")
    proto.graph.node[0].attribute[0].ClearField("type")
    verify_model(tmp_path, proto, X, [to_float32([1, 2, 2])])


def test_unimported_domain_has_same_version_in_all_reports(tmp_path):
    proto = make_scaling_model()
    proto.ClearField("opset_import")
    path = save_model(tmp_path, proto)
    assert run_cli(path, "--emit", "ops").startswith("ai.onnx;14;Mul")
    assert '"version": 14' in run_cli("inspect", path, "--json")


def test_producer_name_is_not_mistaken_for_ort_identifier(tmp_path):
    proto = make_scaling_model()
    proto.producer_name = "ORTModule"
    verify_model(tmp_path, proto, X)


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ([4], "12 bytes of data"),
        ([-3], "negative size"),
        ([2**40, 2**40], "more cells"),
        ([2**40], "--limit cells"),
    ],
)
def test_data_size_must_match_shape(tmp_path, dims, message):
    proto = make_scaling_model()
    proto.graph.initializer[0].dims[:] = dims
    assert message in capture_cli_error(save_model(tmp_path, proto))


def test_unsupported_initializer_type_is_an_error_only_if_used(tmp_path):
    proto = make_scaling_model()
    proto.graph.initializer.append(onnx.TensorProto(name="z", data_type=TensorProto.COMPLEX64))
    verify_model(tmp_path, proto, X, [X["x"] * W])
    assert "complex" in capture_cli_error(tmp_path / "model.onnx", "--output", "z")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        ((ROOT / "examples" / "ranker.onnx").read_bytes()[:2000], "truncated"),
        (pickle.dumps({"weights": [1]}), "pickle"),
        (b"\x89HDF\r\n\x1a\n" + bytes(50), "Keras"),
        (b"\n\x2a\n\x01x\x12\x0bPlaceholder" + bytes(50), "TensorFlow"),
        (b'{"learner": {"attributes": {}}}', "XGBoost"),
        (b'[{"nodeid": 0, "depth": 0}]', "XGBoost"),
        (b'{"name": "tree", "version": "v4", "num_class": 1, "label_index": 0}', "LightGBM"),
        (b"CBM1" + bytes(50), "CatBoost"),
        (b"<ir_version: 10> g (float x) => (y) {}", "ONNX as text"),
        (b'{"dims": {}}', "format_version"),
        (b"<!DOCTYPE html><html></html>", "web page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_identifies_non_onnx_file_format(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    lines = capture_cli_error(tmp_path / "model.onnx").splitlines()
    assert len(lines) == 1
    assert message in lines[0].split("model.onnx")[-1]


def test_error_identifies_pytorch_checkpoint(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.onnx", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    assert "torch.onnx.export" in capture_cli_error(tmp_path / "model.onnx")


@pytest.mark.parametrize("feature", ["a ttribute(x)", "attribute(x)}\\nfunction f()", "1 + x"])
def test_manifest_feature_cannot_inject_code(tmp_path, feature):
    text = run_cli(
        save_model(tmp_path, parse_model("(float[3] x) => (y) { y = Neg(x) }")), "--emit=json"
    )
    (tmp_path / "manifest.json").write_text(text.replace('"attribute(x)"', f'"{feature}"'))
    assert "is not a rank feature" in capture_cli_error(tmp_path / "manifest.json")

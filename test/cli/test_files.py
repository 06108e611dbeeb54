"""Parsing of tensor files (.npy and JSON) and config files."""

import json

import numpy as np
import onnx
import pytest

from support.command import RANKER_PATH, run_cli
from support.models import capture_cli_error, parse_model, save_model

SAMPLE_TENSOR = np.arange(24).reshape(2, 3, 4)


@pytest.fixture
def make_identity_arguments(tmp_path):
    """Returns a builder of `run` arguments that print a tensor file through an Identity model."""

    def make_arguments(element_type, file_name):
        proto = parse_model("(float x) => (y) { y = Identity(x) }")
        proto.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", element_type, None))
        return ["run", save_model(tmp_path, proto), "--input", f"x={tmp_path / file_name}"]

    return make_arguments


def run_and_parse_output(arguments):
    return json.loads(run_cli(*arguments))["y"]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f8", ">f2", "<i8", ">i8", ">u2", "i1"])
def test_reads_npy_in_any_layout_and_byte_order(tmp_path, make_identity_arguments, dtype, order):
    np.save(tmp_path / "é=x y.npy", np.array(SAMPLE_TENSOR, dtype, order=order))
    assert (
        run_and_parse_output(make_identity_arguments(onnx.TensorProto.FLOAT, "é=x y.npy"))
        == SAMPLE_TENSOR.tolist()
    )


@pytest.mark.parametrize("dtype", ["<U5", ">U5"])
def test_reads_npy_strings(tmp_path, make_identity_arguments, dtype):
    strings = [["a", "née"], ["", "日本🙂"]]
    np.save(tmp_path / "x.npy", np.array(strings, dtype, order="F"))
    assert (
        run_and_parse_output(make_identity_arguments(onnx.TensorProto.STRING, "x.npy")) == strings
    )


def test_rejects_object_and_truncated_npy(tmp_path, make_identity_arguments):
    arguments = make_identity_arguments(onnx.TensorProto.FLOAT, "x.npy")
    np.save(tmp_path / "x.npy", np.array([{}], object))
    assert "astype" in capture_cli_error(*arguments)
    np.save(tmp_path / "x.npy", SAMPLE_TENSOR)
    file_bytes = (tmp_path / "x.npy").read_bytes()
    for length in (7, 9, 60, len(file_bytes) - 1):
        (tmp_path / "x.npy").write_bytes(file_bytes[:length])
        assert "truncated" in capture_cli_error(*arguments)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeff// a row\r\n[[1, 2.5e0], /* and */\r\n [true, -0.25]]\r\n", [[1, 2.5], [1, -0.25]]),
        ('[null, "inf", "-inf", 1]', ["nan", "inf", "-inf", 1]),
        ('["nan"]', ["nan"]),
        ('[1e-1, NaN, // "NaN\n -Infinity, /* " */ Infinity]', [0.1, "nan", "-inf", "inf"]),
        (" 7", 7),
        ('{"type": "tensor(x[2])", "values": [1, 2]}', [1, 2]),
    ],
)
def test_reads_json_tensors(tmp_path, make_identity_arguments, text, expected):
    (tmp_path / "x.json").write_bytes(text.encode())
    assert (
        run_and_parse_output(make_identity_arguments(onnx.TensorProto.FLOAT, "x.json")) == expected
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[[1, 2], [3]]", "equal length"),
        ("[1.5]", "cannot represent 1.5"),
        ("[null]", "cannot represent NaN"),
        ("[9007199254740993]", "2^53"),
        ("[9007199254740993, 1.0]", "2^53"),
        ("[true, -9007199254740993]", "2^53"),
        ('[1, "two"]', '"two"'),
        ('{"value": [1]}', 'did you mean "values"'),
        ("[1,\n2,,]", "line 2"),
        ("[" * 100_000, "limit"),
    ],
    ids=range(10),
)
def test_rejects_invalid_json_integer_tensor(
    tmp_path, make_identity_arguments, text, expected_message
):
    (tmp_path / "x.json").write_text(text)
    assert expected_message in capture_cli_error(
        *make_identity_arguments(onnx.TensorProto.INT64, "x.json")
    )


def emit_manifest(path, *flags):
    return json.loads(run_cli(path, "--emit", "json", *flags))


def test_config_matches_flags_and_flags_take_precedence(tmp_path):
    path = save_model(
        tmp_path,
        parse_model("""(float[b, n] x, float[?, ?] q, float[1] k) => (y, z) {
        s = Add(x, q) y = Mul(s, k) z = Neg(x) }"""),
    )
    (tmp_path / "k.json").write_text("[2]")
    config = tmp_path / "config.json"
    config.write_bytes(b"""\xef\xbb\xbf{\r
        "name": "mine", "dims": {"n": 3}, // The width.\r
        "shapes": {"q": [1, 3]}, "constants": {"k": "k.json"}, "limits": {"nodes": 100},\r
        "bindings": {"q": "query(q)"}, "outputs": ["y"]}""")
    flags = f"--name mine --dim n=3 --shape q=1x3 --const k={tmp_path}/k.json"
    flags += " --bind q=query(q) --output y"
    assert emit_manifest(path, "--config", config) == emit_manifest(path, *flags.split())
    overridden = emit_manifest(
        path, "--config", config, "--name", "new", "--bind", "q=query(other)"
    )
    assert (overridden["name"], overridden["inputs"][1]["feature"]) == ("new", "query(other)")


def test_config_constants_use_json_tensor_syntax(tmp_path):
    path = save_model(tmp_path, parse_model("(float[2] x) => (y) { y = Neg(x) }"))
    (tmp_path / "config.json").write_text('{"constants": {"x": [NaN, -Infinity]}}')
    assert run_and_parse_output(["run", path, "--config", tmp_path / "config.json"]) == [
        "nan",
        "inf",
    ]


def test_config_binds_columns(tmp_path):
    features = ["bm25(title)", "attribute(age)", "query(a)", "freshness(time)"]
    (tmp_path / "config.json").write_text(json.dumps({"bindings": {"query": features}}))
    inputs = emit_manifest(RANKER_PATH, "--config", tmp_path / "config.json")["inputs"]
    assert [entry["feature"] for entry in inputs[:4]] == features


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('{"bindngs": {}}', 'did you mean "bindings"'),
        ('{"dims": {"batch": 1.5}}', '"dims": "batch": expected an integer in [0, 2^62], got 1.5'),
        ('{"dims": {"batch": 1, "batch": 2}}', "duplicate key"),
        ('{"dims": [1]}', "expected an object such as"),
        ('{"shapes": {"query": "1,4"}}', "2x3"),
        ('{"constants": {"query": "absent.npy"}}', "absent.npy: no such file"),
        ("[]", "expected an object of settings"),
        ("", "not JSON"),
    ],
)
def test_rejects_invalid_config(tmp_path, text, expected_message):
    (tmp_path / "config.json").write_text(text)
    message = capture_cli_error(RANKER_PATH, "--config", tmp_path / "config.json")
    assert message.startswith(f"{tmp_path}/config.json: ") and expected_message in message

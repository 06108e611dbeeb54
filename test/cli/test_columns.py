"""Column names from files and metadata, unused columns, and output aliases."""

import json

import numpy as np
import onnx
import pytest

from support.command import run_cli
from support.models import capture_cli_error, parse_model, save_model, to_float32, write_case

FEATURES = ["bm25(title)", "distance(field,e)", "age"]
MODEL_TEXT = "(float[b, 3] x) => (y, z) { y = Exp(x) z = Neg(x) }"


def encode_ubjson(value):
    """Encodes as XGBoost does: with 64-bit lengths, and with counted arrays."""

    def encode_length(sized):
        return b"L" + len(sized).to_bytes(8)

    if isinstance(value, str):
        return b"S" + encode_length(value) + value.encode()
    if isinstance(value, np.ndarray):
        return b"[$d#" + encode_length(value) + value.astype(">f4").tobytes()
    if isinstance(value, list):
        return b"[#" + encode_length(value) + b"".join(map(encode_ubjson, value))
    members = (encode_ubjson(key)[1:] + encode_ubjson(item) for key, item in value.items())
    return b"{" + b"".join(members) + b"}"


def read_features(model, *flags):
    inputs = json.loads(run_cli(model, "--emit", "json", *flags))["inputs"]
    return [entry["feature"] for entry in inputs]


@pytest.mark.parametrize(
    "content",
    [
        b"bm25(title)\ndistance(field,e)\nage\n",
        b"\xef\xbb\xbf# Columns\r\nbm25(title) \r\n\r\n\tdistance(field, e)\r\nage  # Days.",
        b'bm25(title),"distance(field,e)",age\n',
        b"['bm25(title)', 'distance(field,e)', 'age']",
        b"0\tbm25(title)\tq\r\n1\tdistance(field,e)\tq\r\n2\tage\tint\r\n",
        json.dumps(FEATURES).encode(),
        f"tree\r\nversion=v4\r\nfeature_names={' '.join(FEATURES)}\r\n\r\nTree=0\r\n".encode(),
        json.dumps({"name": "tree", "feature_names": FEATURES, "tree_info": []}).encode(),
        json.dumps({"learner": {"feature_names": FEATURES, "splits": [np.nan]}}).encode(),
        encode_ubjson({"learner": {"feature_names": FEATURES, "splits": np.zeros(2)}}),
    ],
    ids=range(10),
)
def test_reads_column_names_from_file(tmp_path, content):
    (tmp_path / "a=b:c").write_bytes(content)
    model = save_model(tmp_path, parse_model(MODEL_TEXT))
    assert read_features(model, "--bind", f"x=@{tmp_path}/a=b:c") == FEATURES


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"a\nb\n", "3 columns, got 2"),
        (b"a\nb c\nd\n", 'column 1: "b c" is not a rank feature'),
        ("a\nb\nc\n".encode("utf-16"), "UTF-16"),
        (b'{"learner": {"feature_names": []}}', "no column names"),
        (b'[{"nodeid": 0}]', "save_model"),
        (encode_ubjson({"learner": {"feature_names": FEATURES}})[:-9], "truncated"),
    ],
    ids=range(6),
)
def test_rejects_invalid_column_file(tmp_path, content, expected_message):
    (tmp_path / "names").write_bytes(content)
    model = save_model(tmp_path, parse_model(MODEL_TEXT))
    assert expected_message in capture_cli_error(model, "--bind", f"x=@{tmp_path}/names")


@pytest.mark.parametrize("names", [json.dumps(FEATURES), ",".join(FEATURES), " ".join(FEATURES)])
def test_reads_column_names_from_metadata(tmp_path, names):
    proto = parse_model(MODEL_TEXT)
    flags = ["--bind", "x=@metadata"]
    assert "feature_names" in capture_cli_error(save_model(tmp_path, proto), *flags)
    onnx.helper.set_model_props(proto, {"feature_names": names})
    assert read_features(save_model(tmp_path, proto), *flags) == FEATURES


def test_importing_again_reads_column_file_again(tmp_path):
    arguments = [save_model(tmp_path, parse_model(MODEL_TEXT)), "--emit", "profile"]
    arguments += ["-o", tmp_path / "app"]
    (tmp_path / "names.txt").write_text("a b c")
    (tmp_path / "config.json").write_text('{"bindings": {"x": "@names.txt"}}')
    run_cli(*arguments, "--schema", "doc", "--config", tmp_path / "config.json")
    (tmp_path / "names.txt").write_text("c a b")
    run_cli(*arguments)
    assert "[c, a, b]" in (tmp_path / "app/schemas/doc/model.profile").read_text()


def test_unselected_column_is_not_read(tmp_path):
    proto = parse_model(
        "(float[b, 3] x) => (y) { e = Exp(x) y = Gather<axis = 1>(e, columns) }", columns=[-1, 0]
    )
    (tmp_path / "names.txt").write_text("\n".join(FEATURES))
    flags = ["--bind", f"x=@{tmp_path}/names.txt"]
    functions = str(
        json.loads(run_cli(save_model(tmp_path, proto), "--emit=json", *flags))["functions"]
    )
    assert [feature in functions for feature in FEATURES] == [True, False, True]
    run_cli("verify", write_case(tmp_path, proto, {"x": to_float32([[1, 2, 3]])}), *flags)


def test_output_alias_names_function(tmp_path):
    proto = parse_model(MODEL_TEXT)
    proto.graph.node[1].output[0] = proto.graph.output[1].name = "a=b"
    model = write_case(tmp_path, proto, {"x": to_float32([[1, 2, 3]])}) / "model.onnx"
    flags = ["--output", "a=b", "--output", "y=score", "--output", "a=b=y"]
    outputs = json.loads(run_cli(model, "--emit", "json", *flags))["outputs"]
    assert [output["function"] for output in outputs] == ["model_a_b", "model_score", "model_y"]
    run_cli("verify", tmp_path, *flags)
    assert "more than one" in capture_cli_error(model, "--output", "y", "--output", "a=b=y")
    assert "identifier" in capture_cli_error(model, "--output", "y=a-b")

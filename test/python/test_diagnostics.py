"""Structured errors, and suggested fixes in the syntax of Python and of the command line."""

import pickle
import subprocess

import numpy as np
import onnx
import pytest

import onnx_import
from onnx_import import ErrorCode, _samples
from support.command import CLI_PATH, RANKER_PATH, run_cli_unchecked
from support.models import parse_model, to_float32

DIMENSION_NAMES = ["sequence", "a + b", 'it\'s "$HOME" \\ `x`', "-x", "a\nb", "größe", "a=b"]


def capture_error(function, *arguments, **keywords):
    with pytest.raises(onnx_import.Error) as caught:
        function(*arguments, **keywords)
    return caught.value


def make_model_with_dimension(name):
    model = parse_model("(float[1, s] x) => (y) { y = Relu(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = name
    return model


@pytest.mark.parametrize("name", DIMENSION_NAMES)
def test_suggested_keyword_fixes_import(name):
    model = make_model_with_dimension(name)
    error = capture_error(onnx_import.load, model)
    (diagnostic,) = error.details
    assert error.code == ErrorCode.INVALID_OPTION
    assert diagnostic.context == (("input", "x"),)
    assert diagnostic.fixes[0].settings == (("dims", name, "128"),)
    keywords = eval(f"dict({str(error).partition('; set it with ')[2]})")
    assert onnx_import.load(model, **keywords).inputs[0].shape == (1, 128)


@pytest.mark.parametrize("name", DIMENSION_NAMES)
def test_suggested_flag_fixes_import_in_shell(tmp_path, name):
    onnx.save(make_model_with_dimension(name), tmp_path / "model.onnx")
    flag = run_cli_unchecked(tmp_path / "model.onnx").stderr.partition("; set it with ")[2]
    command = ["bash", "-c", f'"$0" "$1" {flag}', CLI_PATH, tmp_path / "model.onnx"]
    assert "[1,128]" in subprocess.check_output(command, text=True)


def test_each_diagnostic_has_its_own_node(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(parse_model("(float[1] x) => (y, z) { y = Unknown(x) z = Unheard(x) }"), path)
    error = capture_error(onnx_import.load, path)
    assert [dict(diagnostic.context) for diagnostic in error.details] == [
        {"file": str(path), "node": "y"},
        {"file": str(path), "node": "z"},
    ]
    assert error.code == ErrorCode.UNSUPPORTED
    assert error.diagnostics == str(error).splitlines()


def test_limit_and_file_errors_name_keywords(tmp_path):
    error = capture_error(onnx_import.load, RANKER_PATH, limits={"file_bytes": 1})
    assert error.code == ErrorCode.LIMIT_EXCEEDED
    assert str(error).endswith(f'limits={{"file_bytes": {RANKER_PATH.stat().st_size}}}')
    assert capture_error(onnx_import.load, tmp_path / "missing").code == ErrorCode.FILE_SYSTEM
    (tmp_path / "notes").write_text("mine")
    error = capture_error(onnx_import.load(RANKER_PATH).write, "expr", tmp_path / "notes")
    assert error.code == ErrorCode.FILE_CONFLICT and str(error).endswith("force=True")


def test_expression_error_has_position():
    (diagnostic,) = capture_error(onnx_import.evaluate, "1 +\n  * 2").details
    assert dict(diagnostic.context)["position"].startswith("2:")


def test_scoring_error_names_row_once():
    model = parse_model("(int64[b] ids) => (y) { y = Gather(w, ids) }", w=to_float32([1, 2, 3]))
    for bindings in ({}, {"ids": "query(q)"}):
        error = capture_error(onnx_import.load(model, bindings=bindings).score, {"ids": [0, 1, 3]})
        context = error.details[0].context
        assert (error.code, error.document) == (ErrorCode.CHECK_FAILED, 2)
        assert [name for kind, name in context if kind == "document"] == ["2"]
        assert dict(context)["node"] == "y"


def test_errors_survive_pickling():
    mismatch = onnx_import.Mismatch.from_causes(["differs", "first here"], 3, "y", "n")
    for error in (capture_error(onnx_import.load, make_model_with_dimension("s")), mismatch):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


@pytest.mark.parametrize(
    ("element_type", "body", "expected"),
    [
        ("int64", "y = Gather(w, ids)", (0, 299)),
        ("int32", "i = Cast<to=7>(ids) j = Add(i, k) y = Gather(w, j)", (0, 279)),
        ("int64", "y = Div(k, ids)", (1, 1)),
        ("int64", "y = Cast<to=1>(ids)", (0, 1)),
        ("uint8", "y = Cast<to=1>(ids)", (0, 255)),
    ],
)
def test_sampled_integer_range_comes_from_checks(element_type, body, expected):
    weights = {"w": to_float32(np.arange(300)), "k": np.array(20, np.int64)}
    model = onnx_import.load(
        parse_model(f"({element_type}[1, 4] ids) => (y) {{{body}}}", **weights)
    )
    assert _samples._get_integer_range(model, model.inputs[0]) == expected

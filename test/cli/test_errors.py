"""Each user error produces one diagnostic and the documented exit status."""

import os
import subprocess

import numpy as np
import pytest

from support.command import CLI_PATH, RANKER_PATH, run_cli_unchecked
from support.models import (
    capture_cli_error,
    capture_scoring_error,
    parse_model,
    save_model,
    to_float32,
    write_case,
)

LOOKUP_MODEL = parse_model(
    "(int64[batch, 2] ids) => (y) { y = Gather(w, ids) }", w=to_float32([1, 2, 3])
)


def check_single_diagnostic(message, path):
    """Asserts that `message` is one line that names `path` once, as its prefix. Returns it."""
    assert message.count("\n") == 1 and message.startswith(f"{path}: ")
    assert message.count(str(path)) == 1
    return message


@pytest.mark.parametrize("command", [[], ["inspect"], ["run"], ["bench"]])
@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (RANKER_PATH.read_bytes()[:2000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b'{"format_version": 2}', "version"),
    ],
    ids=["missing", "empty", "truncated", "git_lfs_pointer", "newer_format"],
)
def test_rejects_invalid_model_file(tmp_path, command, content, expected_message):
    path = tmp_path / "model.onnx"
    if content is not None:
        path.write_bytes(content)
    assert expected_message in check_single_diagnostic(
        capture_cli_error(*command, path), path
    ).removeprefix(str(path))


def test_reports_unbound_dimension(tmp_path):
    path = save_model(tmp_path, parse_model("(float[batch, sequence] x) => (y) { y = Relu(x) }"))
    assert "--dim sequence=" in check_single_diagnostic(capture_cli_error(path), path)
    assert 'did you mean "sequence"' in capture_cli_error(path, "--dim", "sequense=3")


def test_rejects_listwise_model_at_default_batch_size(tmp_path):
    path = save_model(
        tmp_path, parse_model("(float[batch, 2] x) => (y) { y = Softmax<axis = 0>(x) }")
    )
    assert "--dim batch=" in check_single_diagnostic(capture_cli_error(path), path)


def test_reports_index_out_of_range(tmp_path):
    message = capture_scoring_error(
        tmp_path, LOOKUP_MODEL, {"ids": np.array([[0, 1], [2, 3]])}, "--per-document"
    )
    assert (
        "document 1" in check_single_diagnostic(message, tmp_path / "model.onnx")
        and "Gather" in message
    )


@pytest.mark.parametrize("flags", [[], ["--per-document"]])
@pytest.mark.parametrize("shape", [(1, 3), (2,), (1, 1, 2)])
def test_rejects_wrong_input_shape(tmp_path, flags, shape):
    message = capture_scoring_error(
        tmp_path, LOOKUP_MODEL, {"ids": np.zeros(shape, np.int64)}, *flags
    )
    assert '"ids"' in check_single_diagnostic(message, tmp_path / "model.onnx")


def test_rejects_missing_inputs_misspelled_names_and_row_count_mismatch(tmp_path):
    np.save(tmp_path / "q.npy", np.zeros((2, 4)))
    np.save(tmp_path / "d.npy", np.zeros((3, 12)))
    arguments = ["run", RANKER_PATH, "--per-document", "--input", f"query={tmp_path}/q.npy"]
    assert 'input "document" is missing' in capture_cli_error(*arguments)
    assert 'did you mean "document"' in capture_cli_error(
        *arguments, "--input", f"documnt={tmp_path}/d.npy"
    )
    assert "has 3 rows" in capture_cli_error(*arguments, "--input", f"document={tmp_path}/d.npy")
    assert "no input_0.pb" in capture_cli_error("run", RANKER_PATH, "--data", tmp_path)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "MODEL"),
        (["verify"], "CASE_DIR"),
        (["inspcet", RANKER_PATH], 'did you mean "inspect"'),
        ([RANKER_PATH, "--emti", "json"], 'did you mean "--emit"'),
        ([RANKER_PATH, "--emit", "profil"], 'did you mean "profile"'),
        ([RANKER_PATH, "--emit", "profile"], "-o"),
        ([RANKER_PATH, "--schema", "doc", "-o", "app"], "--emit profile"),
        ([RANKER_PATH, "--config", ""], "the path is empty"),
        (["run", RANKER_PATH, "--input", "query=a", "--const", "query=b"], "both"),
        ([RANKER_PATH, "--dim", "batch"], "NAME=SIZE"),
        ([RANKER_PATH, "--dim", "batch=-1"], "non-negative integer"),
        ([RANKER_PATH, "--dim", "batch=1", "--dim", "batch=2"], "conflicting values"),
        ([RANKER_PATH, "--shape", "query=1,4"], "2x3"),
        ([RANKER_PATH, RANKER_PATH], "not expected"),
        (["bench", RANKER_PATH, "--documents", "0"], "--documents"),
    ],
)
def test_usage_error_exits_with_status_2(arguments, expected_message):
    result = run_cli_unchecked(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert expected_message in result.stderr


def test_write_failure_exits_with_status_1():
    with open("/dev/full", "w") as full_device:
        result = subprocess.run(
            [CLI_PATH, RANKER_PATH], stdout=full_device, stderr=subprocess.PIPE, text=True
        )
    assert result.returncode == 1 and "standard output" in result.stderr

    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    result = subprocess.run(
        [CLI_PATH, RANKER_PATH], stdout=write_fd, stderr=subprocess.PIPE, text=True
    )
    os.close(write_fd)
    assert (result.returncode, result.stderr) == (1, "")


@pytest.mark.parametrize("op", ["Relu", "Un\x1bknown"])
def test_escapes_control_characters_in_names(tmp_path, op):
    name = "a\x1b[31m\x07\x9b\u202e\r"
    proto = parse_model("(float[2] x) => (y) { y = Relu(x) }")
    node = proto.graph.node[0]
    node.op_type, node.name, proto.producer_name = op, name, name
    node.input[0] = proto.graph.input[0].name = name
    node.output[0] = proto.graph.output[0].name = name + "y"
    case = write_case(tmp_path / name, proto, {name: to_float32([1, 2])}, [to_float32([0, 0])])
    path = case / "model.onnx"
    for arguments in (
        *(
            [path, "--emit", output_format]
            for output_format in ("expr", "json", "dot", "ir", "ops")
        ),
        ["inspect", path],
        ["inspect", path, "--json"],
        ["run", path, "--data", case / "test_data_set_0"],
        ["verify", case],
        ["verify", case, "--json"],
        [path, "--" + name],
    ):
        result = run_cli_unchecked(*arguments)
        assert (result.stdout + result.stderr).replace("\n", "").isprintable(), arguments

"""End-to-end tests of each CLI command."""

import json
import os
import pty
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from support.cases import find_shared_models
from support.command import CLI_PATH, RANKER_PATH, run_cli, run_cli_unchecked
from support.models import (
    capture_cli_error,
    parse_model,
    save_model,
    to_float32,
    write_case,
    write_tensors,
)

RESHAPE_MODEL = parse_model("(float[n, 4] x, int64[2] shape) => (y) { y = Reshape(x, shape) }")
RESHAPE_INPUTS = {"x": to_float32(np.arange(8).reshape(2, 4)), "shape": np.array([4, 2])}


@pytest.fixture
def inputs():
    generator = np.random.default_rng(0)
    return {
        "query": to_float32(generator.normal(size=(5, 4))),
        "document": to_float32(generator.normal(size=(5, 12))),
    }


@pytest.fixture
def data_set(tmp_path, inputs):
    return write_tensors(tmp_path / "data", "input", inputs)


@pytest.fixture(params=["onnx", "manifest"])
def ranker_path(request, tmp_path):
    if request.param == "onnx":
        return RANKER_PATH
    run_cli(RANKER_PATH, "--emit", "json", "-o", tmp_path / "a dïrectory")
    return tmp_path / "a dïrectory" / "manifest.json"


def compute_expected_scores(inputs):
    return ReferenceEvaluator(str(RANKER_PATH)).run(None, inputs)[0]


def score_with_cli(*arguments):
    return json.loads(run_cli("run", *arguments))["score"]


def assert_close(actual, expected):
    np.testing.assert_allclose(to_float32(actual), expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("flags", [[], ["--per-document"], ["--bind", "query=query(q)"]])
def test_run_scores_each_row(ranker_path, data_set, inputs, flags):
    assert_close(
        score_with_cli(ranker_path, "--data", data_set, *flags), compute_expected_scores(inputs)
    )


def test_per_document_requires_equal_query_rows(ranker_path, data_set, inputs):
    arguments = [ranker_path, "--data", data_set, "--per-document", "--bind", r"(q)uery=query(\1)"]
    assert '"query" has rows that differ' in capture_cli_error("run", *arguments)
    inputs["query"] = inputs["query"][[3] * 5]
    write_tensors(data_set, "input", inputs)
    assert_close(score_with_cli(*arguments), compute_expected_scores(inputs))


def test_const_flag_replaces_input(ranker_path, data_set, inputs, tmp_path):
    np.save(tmp_path / "q.npy", inputs["query"][2:3])
    flags = ["--per-document", "--const", f"query={tmp_path}/q.npy"]
    assert_close(
        score_with_cli(ranker_path, "--data", data_set, *flags),
        compute_expected_scores(inputs | {"query": inputs["query"][[2] * 5]}),
    )


def test_run_overwrites_only_generated_outputs(data_set, inputs, tmp_path):
    for _ in range(2):
        assert run_cli("run", RANKER_PATH, "--data", data_set, "-o", tmp_path / "new" / "out") == ""
    written = onnx.load_tensor(tmp_path / "new" / "out" / "output_0.pb")
    assert written.name == "score"
    assert_close(onnx.numpy_helper.to_array(written), compute_expected_scores(inputs))

    user_file = write_tensors(data_set, "output", {"score": to_float32([1])}) / "output_0.pb"
    original_bytes = user_file.read_bytes()
    assert "--force" in capture_cli_error("run", RANKER_PATH, "--data", data_set, "-o", data_set)
    assert user_file.read_bytes() == original_bytes
    run_cli("run", RANKER_PATH, "--data", data_set, "-o", data_set, "--force")
    assert onnx.load_tensor(user_file) == written


def test_run_removes_stale_outputs(data_set, tmp_path):
    output_directory = tmp_path / "out"
    run_cli(
        "run",
        RANKER_PATH,
        "--data",
        data_set,
        "--output",
        "query",
        "--output",
        "score",
        "-o",
        output_directory,
    )
    run_cli("run", RANKER_PATH, "--data", data_set, "-o", output_directory)
    assert [path.name for path in output_directory.iterdir()] == ["output_0.pb"]


def test_run_rejects_unknown_input(ranker_path, data_set):
    misspelled_input = f"querry={data_set}/input_0.pb"
    assert 'did you mean "query"' in capture_cli_error(
        "run", ranker_path, "--data", data_set, "--input", misspelled_input
    )


def test_data_overrides_input_initializer(tmp_path):
    proto = parse_model("(float[1] x, float[1] w) => (y) { y = Mul(x, w) }", w=to_float32([2]))
    data_set = write_tensors(
        tmp_path / "data", "input", {"x": to_float32([3]), "w": to_float32([5])}
    )
    assert json.loads(run_cli("run", save_model(tmp_path, proto), "--data", data_set)) == {
        "y": [15]
    }


def test_only_const_freezes_shape_input_when_emitting(tmp_path):
    path, data_set = (
        save_model(tmp_path, RESHAPE_MODEL),
        write_tensors(tmp_path / "data", "input", RESHAPE_INPUTS),
    )
    assert "--const" in capture_cli_error(path)
    for output_format in ("expr", "json", "dot", "profile", "model"):
        flags = ["--data", data_set, "--emit", output_format, "-o", tmp_path / "out"]
        assert "--const shape=" in capture_cli_error(path, *flags)
    assert not (tmp_path / "out").exists()
    assert 'values of "shape"' in run_cli_unchecked("run", path, "--data", data_set).stderr
    constant = f"--const=shape={data_set}/input_1.pb"
    run_cli(path, "--data", data_set, constant, "--emit", "json", "-o", tmp_path / "out")
    for source in (path, tmp_path / "out" / "manifest.json"):
        assert json.loads(run_cli("run", source, "--data", data_set)) == {
            "y": [[0, 1], [2, 3], [4, 5], [6, 7]]
        }


def test_unnamed_tensors_map_to_inputs_by_index(tmp_path, inputs):
    for k, value in enumerate(inputs.values()):
        onnx.save_tensor(onnx.numpy_helper.from_array(value), tmp_path / f"input_{k}.pb")
    assert_close(score_with_cli(RANKER_PATH, "--data", tmp_path), compute_expected_scores(inputs))


def test_manifest_accepts_name_outputs_and_matching_sizes(tmp_path):
    proto = parse_model("(float[b, n] x) => (y, z) { y = Relu(x) z = Exp(x) }")
    run_cli(save_model(tmp_path, proto), "--dim", "n=3", "--emit", "json", "-o", tmp_path)
    manifest = tmp_path / "manifest.json"
    text = run_cli(manifest, "--name", "other", "--output", "z", "--dim", "n=3")
    assert "other_z" in text and "relu" not in text
    assert "fixed" in capture_cli_error(manifest, "--dim", "n=4")
    assert "fixed" in capture_cli_error(manifest, "--shape", "x=1x4")


def test_manifest_lists_declared_and_inferred_types():
    variables = json.loads(run_cli(RANKER_PATH, "--emit", "json"))["variables"]
    types = {"declared": "tensor(float)[batch,4]", "inferred": "tensor(float)[1,4]"}
    assert {"name": "query"} | types in variables
    assert {"name": "/Relu_output_0", "inferred": "tensor(float)[1,32]"} in variables


@pytest.mark.parametrize("output_format", ["expr", "dot", "ir", "ops"])
def test_emit_overwrites_only_unedited_generated_file(tmp_path, output_format):
    path = tmp_path / "ranker.txt"
    run_cli(RANKER_PATH, "--name", "earlier", "-o", path)
    run_cli(RANKER_PATH, "--emit", output_format, "-o", path)
    comment, text = path.read_text().split("\n", 1)
    assert comment.startswith("# ") and text == run_cli(
        RANKER_PATH, "--emit", output_format, "-o", "-"
    )
    for user_text in ("mine", f"{comment}\n{text}# Mine.\n"):
        path.write_text(user_text)
        assert "--force" in capture_cli_error(RANKER_PATH, "--emit", output_format, "-o", path)
        assert path.read_text() == user_text
    run_cli(RANKER_PATH, "-o", path, "--force")
    assert list(tmp_path.iterdir()) == [path]


def test_verify_distinguishes_pass_rejection_and_mismatch(tmp_path):
    x = {"x": to_float32([1, np.nan, np.inf])}
    relu = parse_model("(float[3] x) => (y) { y = Relu(x) }")
    cases = [
        write_case(
            tmp_path / "unsupported",
            parse_model("(float[3] x) => (y) { y = Bernoulli(x) }"),
            x,
            [x["x"]],
        ),
        write_case(tmp_path / "value", relu, x, [to_float32([1.001, np.nan, np.inf])]),
        write_case(tmp_path / "finite", relu, x, [to_float32([np.inf, np.nan, np.inf])]),
        write_case(tmp_path / "shape", relu, x, [x["x"][None]]),
        write_case(tmp_path / "type", relu, x, [x["x"].astype(np.float64)]),
        tmp_path / "missing",
        write_case(
            tmp_path / "tolerated", relu, x, [to_float32([1.001, np.nan, np.inf])], rtol=0.01
        ),
        write_case(tmp_path / "frozen", RESHAPE_MODEL, RESHAPE_INPUTS),
    ]
    expected_results = ["refused", "wrong", "wrong", "wrong", "wrong", "refused", "pass", "pass"]
    result = run_cli_unchecked("verify", *cases)
    assert result.returncode == 1
    assert [line.split()[0] for line in result.stdout.splitlines()] == expected_results
    assert "Bernoulli" in result.stdout and "element 0 is 1, expected 1.001" in result.stdout
    assert [
        case["result"] for case in json.loads(run_cli_unchecked("verify", "--json", *cases).stdout)
    ] == expected_results
    assert run_cli("verify", *cases[-2:]).splitlines() == result.stdout.splitlines()[-2:]


def test_verify_names_specialized_inputs(tmp_path):
    write_case(tmp_path, RESHAPE_MODEL, RESHAPE_INPUTS)
    assert 'specialised on the values of "shape"' in run_cli("verify", tmp_path)
    assert json.loads(run_cli("verify", "--json", tmp_path))[0]["specialized_inputs"] == ["shape"]


def test_verify_reads_every_data_set(tmp_path):
    write_case(tmp_path, RESHAPE_MODEL, RESHAPE_INPUTS)
    shutil.copytree(tmp_path / "test_data_set_0", tmp_path / "test_data_set_1")
    write_tensors(tmp_path / "test_data_set_1", "output", {"y": to_float32(np.zeros((4, 2)))})
    assert "test_data_set_1" in run_cli_unchecked("verify", tmp_path).stdout


def test_bench_reports_times_and_steps(ranker_path, data_set):
    flags = ["--documents", "3", "--bind", "query=query(q)", "--json", "--profile"]
    report = json.loads(run_cli("bench", ranker_path, "--data", data_set, *flags))
    assert report["load_ms"] > 0 and report["us_per_document"] > 0
    assert {step["per_query"] for step in report["steps"]} == {True, False}
    assert "/head/Gemm" in [node for step in report["steps"] for node in step["nodes"]]


def test_bench_generates_in_range_indexes(tmp_path):
    lookup = parse_model("(int64[b] i) => (y) { y = Gather(w, i) }", w=to_float32([[1, 2]]))
    assert "us per document" in run_cli("bench", save_model(tmp_path, lookup), "--simd", "baseline")


def test_eval_prints_literals():
    assert run_cli("eval", "0.1 + 0.2") == "0.30000000000000004\n"
    input_binding = "query(q)=tensor<float>(x[2]):[1,2]"
    assert (
        run_cli("eval", "--input", input_binding, "--", "-query(q)")
        == "tensor<float>(x[2]):[-1,-2]\n"
    )
    assert run_cli("eval", "--", "--2") == "2\n"
    assert "column 3" in capture_cli_error("eval", "1 ) 2")


def test_prints_help_and_version():
    assert run_cli("--version").startswith("onnx-import 0.")
    for command in ([], ["inspect"], ["run"], ["verify"], ["bench"], ["eval"]):
        assert "Examples:\n  onnx-import " in run_cli(*command, "--help")


def test_prints_progress_on_terminal(tmp_path):
    """The benchmark takes well over 1 s on any CPU; it is killed once progress is printed."""
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, x0)" for i in range(400))
    path = save_model(tmp_path, parse_model(f"(float[1024, 1024] x0) => (x400) {{ {nodes} }}"))
    master_fd, slave_fd = pty.openpty()
    with subprocess.Popen(
        [CLI_PATH, "bench", path, "--simd", "baseline"], stderr=slave_fd
    ) as process:
        os.close(slave_fd)
        try:
            assert b"... 1 s" in os.read(master_fd, 100)
        finally:
            process.kill()
            os.close(master_fd)


def test_inspect_reports_ports_and_costs():
    flags = [RANKER_PATH, "--bind", "query=query(q)"]
    report = json.loads(run_cli("inspect", "--json", *flags))
    assert report["inputs"][0] == {
        "name": "query",
        "onnx_type": "tensor(float)[batch,4]",
        "cpp_type": "float",
        "vespa_type": "tensor<float>(d0[1],d1[4])",
        "binding": "query(q)",
    }
    weights = onnx.load(RANKER_PATH).graph.initializer
    assert report["parameters"] == sum(np.prod(weight.dims) for weight in weights)
    assert report["per_query"]["multiply_adds"] == 4 * 8 + 8 * 32
    assert report["per_document"]["multiply_adds"] == 12 * 32 + 32
    assert report["costliest"][0]["name"] == "/hidden/Gemm"
    score = next(value for value in report["variables"] if value["name"] == "score")
    assert (score["declared"]["shape"], score["inferred"]["shape"]) == (["batch", 1], [1, 1])
    assert report["nodes"][0]["attributes"]["transB"] == "1"
    assert "tensor<float>(d0[1],d1[4])   query(q)" in run_cli("inspect", *flags)


def test_inspect_prints_partial_report_for_unsupported_model(tmp_path):
    unsupported_model = parse_model("""(float[b, n] x, seq(map(int64, float)) m) => (y, z) {
        y = Unheard(x) z = Identity(m) }""")
    result = run_cli_unchecked("inspect", save_model(tmp_path, unsupported_model))
    assert result.returncode == 1
    for fragment in ("std::vector<std::map<int64_t,float>>", "--dim n=", "Unheard", "ai.onnx 21"):
        assert fragment in result.stdout


def generate_onnxruntime_ops_config(path, directory):
    from onnxruntime.tools.ort_format_model import create_config_from_models

    create_config_from_models([path], directory / "ops.config", enable_type_reduction=True)
    lines = (directory / "ops.config").read_text().splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith("#"))


def test_emit_ops_matches_onnxruntime_tool(tmp_path):
    import onnxruntime

    source = parse_model(
        """(float[b, 2] x, int64[b] i, bool c) => (float[b, 2] y) {
        g = Gemm(x, w) r = Relu(g) h = OneHot(i, two, values) p = Gather(w, i) f = Cast<to = 9>(p)
        y = If(c) <then_branch = t () => (float[b, 2] s) { s = Where(f, r, h) },
                   else_branch = e () => (float[b, 2] d) { d = Sub(r, h) }> }""",
        w=to_float32([[1, 2], [3, 4]]),
        two=np.array(2),
        values=to_float32([0, 1]),
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(source.SerializeToString(), options)
    shared_paths = [
        case.model_path for case in find_shared_models() if case.model_path.suffix == ".ort"
    ]
    for path in [tmp_path / "model.ort", *shared_paths]:
        assert run_cli(path, "--emit", "ops") == generate_onnxruntime_ops_config(path, tmp_path)


def test_emit_ops_omits_unknown_types_for_unsupported_model(tmp_path):
    unsupported_model = parse_model(
        "(float[3] x) => (y) { r = Relu(x) n = Bernoulli(r) y = Abs(n) }"
    )
    assert run_cli(save_model(tmp_path, unsupported_model), "--emit", "ops") == (
        'ai.onnx;13;Abs\nai.onnx;14;Relu{"inputs": {"0": ["float"]}}\nai.onnx;15;Bernoulli\n'
    )

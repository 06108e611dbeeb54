"""Graph lowering: nodes, value names, opsets and model-local functions."""

import json
import re

import numpy as np
import onnx
import pytest

from support.command import ROOT, run_cli
from support.models import capture_cli_error, parse_model, save_model, to_float32, verify_model

X = {"x": to_float32([-1, 2])}


def emit_manifest(path, *flags):
    return json.loads(run_cli(path, "--emit", "json", *flags))


def test_nodes_connect_by_value_name_regardless_of_node_order_and_names(tmp_path):
    proto = parse_model(
        "(float[2] x) => (y) { [same] y = Neg(a) [same] a = Relu(b) b = Add(x, x) }"
    )
    verify_model(tmp_path, proto, X, [to_float32([0, -4])])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x, a) a = Relu(y)", "cycle"),
        ("y = Relu(y)", "cycle"),
        ("y = Relu(x) y = Neg(x)", 'duplicate definition of value "y"'),
        ("y = Relu(undefined)", 'undefined value "undefined"'),
        ("y = Add(x)", "input 1 is missing"),
        ("y = Relu<slope = 2.0>(x)", 'unknown attribute "slope"'),
        ("y = LeakyRelu<alpha = 2>(x)", 'attribute "alpha" must contain floats'),
        ("y, z = Relu(x)", "has no output 1"),
    ],
)
def test_malformed_graph_is_rejected(tmp_path, nodes, message):
    assert message in capture_cli_error(
        save_model(tmp_path, parse_model(f"(float[2] x) => (y) {{ {nodes} }}"))
    )


def test_empty_input_name_omits_optional_input(tmp_path):
    proto = parse_model(
        "(float[2] x) => (y) { y = Clip(x, , upper_bound) }", upper_bound=np.float32(1)
    )
    verify_model(tmp_path, proto, X, [to_float32([-1, 1])])


def test_feature_names_are_sanitised_and_unique(tmp_path):
    names = ["0", "a/b", "a:b", "a_b", "input.1", "bøker", "true"]
    quoted = [f'"{name}"' for name in names]
    inputs = ", ".join(f"float[1] {name}" for name in quoted)
    proto = parse_model(f"({inputs}) => (y) {{ y = Concat<axis = 0>({', '.join(quoted)}) }}")
    verify_model(
        tmp_path,
        proto,
        {name: to_float32([i]) for i, name in enumerate(names)},
        [to_float32(range(7))],
    )
    features = [entry["feature"] for entry in emit_manifest(tmp_path / "model.onnx")["inputs"]]
    assert len(set(features)) == len(names)
    assert all(re.fullmatch(r"attribute\([A-Za-z_]\w*\)", name, re.ASCII) for name in features)
    assert features[3] == "attribute(a_b)"


def test_input_with_initializer_is_constant_unless_bound(tmp_path):
    path = save_model(
        tmp_path,
        parse_model("(float[2] x, float[2] w) => (y) { y = Mul(x, w) }", w=to_float32([3, 4])),
    )
    assert [entry["onnx_name"] for entry in emit_manifest(path)["inputs"]] == ["x"]
    assert emit_manifest(path, "--bind", "w=query(w)")["inputs"][1]["feature"] == "query(w)"


def test_output_may_be_input_constant_or_duplicate(tmp_path):
    proto = parse_model("(float[2] x) => (x, w, y, y) { y = Neg(x) }", w=to_float32([3, 4]))
    verify_model(tmp_path, proto, X, [X["x"], to_float32([3, 4]), -X["x"], -X["x"]])


def test_inferred_shape_overrides_declared_shape(tmp_path):
    proto = parse_model("(float[2] x) => (float[2] y) { y = Unsqueeze(x, one) }", one=[1])
    verify_model(tmp_path, proto, X, [to_float32([[-1], [2]])])


@pytest.mark.parametrize("size", [None, -1])
def test_unnamed_batch_dimension_is_named_batch(tmp_path, size):
    proto = parse_model("(float[1,2] x) => (y) { y = Relu(x) }")
    dim = proto.graph.input[0].type.tensor_type.shape.dim[0]
    dim.CopyFrom(onnx.TensorShapeProto.Dimension(dim_value=size))
    assert (
        emit_manifest(save_model(tmp_path, proto))["inputs"][0]["type"]
        == "tensor<float>(d0[1],d1[2])"
    )
    assert "d0[5]" in run_cli(tmp_path / "model.onnx", "--dim", "batch=5")
    verify_model(tmp_path, proto, {"x": to_float32([[1, -1]] * 3)}, [to_float32([[1, 0]] * 3)])


@pytest.mark.parametrize(
    "imports", [[("", 13), ("", 13)], [("ai.onnx", 13)], [], [("", 13), ("unused", 99)]]
)
def test_default_domain_import_may_be_duplicated_aliased_or_missing(tmp_path, imports):
    proto = parse_model("(float[2] x) => (y) { y = Relu(x) }")
    del proto.opset_import[:]
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in imports)
    verify_model(tmp_path, proto, X, [to_float32([0, 2])])


def test_unsupported_opset_error_reports_supported_range(tmp_path):
    path = save_model(tmp_path, parse_model("(float[2] x) => (y) { y = Relu(x) }", opset=99))
    assert re.search(r"opset 99 .* known opsets are 1 to \d+", capture_cli_error(path))


def test_all_errors_are_reported_except_for_unused_nodes(tmp_path):
    proto = parse_model(
        """(float[2] x, float[1,length] z) => (y) {
          [first] a = Multinomial(x)
          [second] b = local.Unknown(a)
          [third] c = RandomUniformLike(x)
          [unused] d = Bernoulli(x)
          y = Sum(b, c, z)
        }"""
    )
    lines = capture_cli_error(save_model(tmp_path, proto)).splitlines()
    assert len(lines) == 4
    assert 'node "first" (Multinomial-7): random sampling is not supported' in lines[0]
    assert '"second"' in lines[1]
    assert '"third"' in lines[2]
    assert 'input "z" has an unknown size "length" on axis 1; set it with --dim length=' in lines[3]


def test_shared_unknown_dimension_is_reported_once(tmp_path):
    proto = parse_model("(float[1,n] a, float[1,n] b) => (y) { y = Add(a, b) }")
    assert capture_cli_error(save_model(tmp_path, proto)).count("--dim n=") == 1


def test_error_includes_exporter_source_location(tmp_path):
    proto = parse_model("(float[2] x) => (y) { y = Bernoulli(x) }")
    trace = (
        'File "/a/model.py", line 41, in forward\n  x\nFile "/b/torch/nn/linear.py", line 9, in f'
    )
    proto.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    assert "(Bernoulli-15, model.py:41)" in capture_cli_error(save_model(tmp_path, proto))


FUNCTIONS = """
<domain: "local", opset_import: ["": 21, "local": 1]>
Outer <slope: float = 0.5> (a) => (b) { b = local.Inner<alpha: float = @slope>(a) }
<domain: "local", opset_import: ["": 21]>
Inner <alpha> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }
<domain: "local", overload: "other", opset_import: ["": 21]>
Inner (a) => (b) { b = Neg(a) }
<domain: "local", opset_import: ["local": 1]>
Recursive (a) => (b) { b = local.Recursive(a) }
"""


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("local.Outer(x)", [-0.5, 2]),
        ("local.Outer<slope = 3.0>(x)", [-3, 2]),
        ("local.Inner(x)", [-0.01, 2]),
        ("local.Inner:other(x)", [1, -2]),
    ],
)
def test_functions_nest_with_references_defaults_and_overloads(tmp_path, call, expected):
    verify_model(
        tmp_path,
        parse_model(f"(float[2] x) => (y) {{ y = {call} }}" + FUNCTIONS),
        X,
        [to_float32(expected)],
    )


def test_recursive_function_is_rejected(tmp_path):
    proto = parse_model("(float[2] x) => (y) { y = local.Recursive(x) }" + FUNCTIONS)
    assert "calls itself" in capture_cli_error(save_model(tmp_path, proto))


def test_shape_arithmetic_is_folded(tmp_path):
    proto = parse_model(
        """(float[batch,2,3] x) => (y) {
          shape = Shape(x)
          rows = Gather(shape, zero)
          flat = Concat<axis = 0>(rows, rest)
          a = Reshape(x, flat)
          b = Reshape(a, shape)
          y = Relu(b)
        }""",
        zero=[0],
        rest=[-1],
    )
    emitted = emit_manifest(save_model(tmp_path, proto))
    assert emitted["constants"] == emitted["checks"] == []
    direct = parse_model("(float[batch,2,3] x) => (y) { y = Relu(x) }")
    assert [function["expression"] for function in emitted["functions"]] == [
        function["expression"]
        for function in emit_manifest(save_model(tmp_path, direct))["functions"]
    ]


def test_shape_input_requires_constant_value(tmp_path):
    proto = parse_model("(float[2] x, int64[2] shape) => (y) { y = Reshape(x, shape) }")
    assert "--const shape=FILE" in capture_cli_error(save_model(tmp_path, proto))
    verify_model(tmp_path, proto, X | {"shape": np.array([2, 1])})


def test_emitted_output_is_deterministic():
    assert len({run_cli(ROOT / "examples" / "ranker.onnx") for _ in range(3)}) == 1


def test_mlp_is_emitted_without_rename(tmp_path):
    layers = "a = Gemm<transB = 1>(x, u) b = Relu(a) c = MatMul(b, v) d = Tanh(c) y = Gemm(d, w)"
    u, v, w = to_float32(np.random.default_rng(0).normal(size=(3, 8, 8)))
    proto = parse_model(f"(float[batch,8] x) => (y) {{ {layers} }}", u=u, v=v, w=w)
    assert "rename" not in run_cli(save_model(tmp_path, proto))

"""Small models that require excessive work fail fast, in bounded memory, and name the limit."""

import resource
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper

from support.command import CLI_PATH, run_cli
from support.models import capture_cli_error, parse_model, save_model, to_float32

MEMORY_BYTES = 4 << 30
STACK_BYTES = 256 << 10
# Detects a hang. Every test needs far less CPU time.
CPU_TIMEOUT_SECONDS = 60


def run_with_resource_limits(*arguments):
    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, STACK_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_TIMEOUT_SECONDS, CPU_TIMEOUT_SECONDS))

    return subprocess.run(
        [CLI_PATH, *arguments],
        capture_output=True,
        text=True,
        preexec_fn=set_resource_limits,
        check=False,
    )


def make_doubling_functions(depth):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = [
        f"{header} F{i} (a) => (c) {{ b = local.F{i + 1}(a) c = local.F{i + 1}(b) }}"
        for i in range(depth)
    ]
    return "\n".join([*functions, f"{header} F{depth} (a) => (b) {{ b = Sin(a) }}"])


def make_loop(trip_count, start, step):
    signature = "(int64 i, bool condition, float[2] v) => (bool next_condition, float[2] next)"
    body = f"b {signature} {{ next_condition = Identity(condition) next = {step} }}"
    return f"Loop<body = {body}>({trip_count}, , {start})"


WEIGHTS = {
    "large_shape": [1 << 20, 1 << 20],
    "overflowing_shape": [1 << 40, 1 << 40],
    "many_axes": [1] * 40,
    "billion": 10**9,
    "millions": 50 * 10**6,
    "thousands": 5000,
    "zero": 0,
    "one": 1,
    "axis": [1],
    "pads": [0, 1 << 40],
    "repeats": [1 << 40],
}

OVERSIZED_MODELS = {
    "constant_of_shape": ("y = ConstantOfShape(large_shape)", "--limit computed_cells"),
    "overflowing_size": ("y = ConstantOfShape(overflowing_shape)", "more cells than the maximum"),
    "range": ("y = Range(zero, billion, one)", "--limit computed_cells"),
    "pad": ("y = Pad(x, pads)", "--limit computed_cells"),
    "reflecting_pad": ('y = Pad<mode = "wrap">(x, pads)', "--limit computed_cells"),
    "tile": ("y = Tile(x, repeats)", "--limit computed_cells"),
    "rank": ("y = ConstantOfShape(many_axes)", "--limit rank"),
    "shape_of_repeats": ("s = Expand(one, repeats) y = Reshape(x, s)", "--limit computed_cells"),
    "folded_product": (
        """r = Range(zero, thousands, one) f = Cast<to = 1>(r) c = Unsqueeze(f, axis) m = Add(f, c)
           p = MatMul(m, m) y = ReduceMax(p)""",
        "--limit work",
    ),
    "folded_chain": (
        "r = Range(zero, millions, one) f = Cast<to = 11>(r) a = Sqrt(f) y = Add(a, f)",
        "--limit work",
    ),
    "long_loop": (f"y = {make_loop('billion', 'x', 'Sin(v)')}", "--limit"),
    "nested_loops": (
        f"y = {make_loop('thousands', 'x', make_loop('thousands', 'v', 'Sin(v)'))}",
        "--limit",
    ),
    "exponential_calls": ("y = local.F0(x) }" + make_doubling_functions(30) + "#", "--limit nodes"),
    "deep_functions": ("y = local.F0(x) }" + make_doubling_functions(5000) + "#", "--limit"),
    "doubling_concat": (
        " ".join(f"c{i + 1} = Concat<axis = 0>(c{i}, c{i})" for i in range(70))
        + " c0 = Sin(x) y = Sin(c70)",
        "more cells than the maximum",
    ),
}


@pytest.mark.parametrize("name", OVERSIZED_MODELS)
def test_oversized_model_is_rejected(tmp_path, name):
    nodes, message = OVERSIZED_MODELS[name]
    run = run_with_resource_limits(
        save_model(tmp_path, parse_model(f"(float[2] x) => (y) {{ {nodes} }}", **WEIGHTS))
    )
    assert (run.returncode, run.stdout) == (1, "")
    assert message in run.stderr


def test_shared_subexpressions_do_not_grow_output_exponentially(tmp_path):
    nodes = " ".join(f"s{i} = Sin(v{i}) v{i + 1} = Mul(s{i}, v{i})" for i in range(200))
    run = run_with_resource_limits(
        save_model(tmp_path, parse_model(f"(float[2] v0) => (v200) {{ {nodes} }}"))
    )
    assert run.returncode == 0
    assert len(run.stdout) < 100_000


def test_node_with_many_constants_and_outputs_fits_memory_limit(tmp_path):
    def format_list(template):
        return ", ".join(template.format(i) for i in range(8000))

    steps = " ".join(f"b{i} = Add(a{i}, x)" for i in range(8000))
    body = (
        f"b (i, condition, {format_list('a{}')}) => (condition, {format_list('b{}')}) {{ {steps} }}"
    )
    nodes = f"{format_list('y{}')} = Loop<body = {body}>(one, , {format_list('w')})"
    proto = parse_model(f"(float[2] x) => (y0) {{ {nodes} }}", one=1, w=to_float32([1, 2]))
    assert run_with_resource_limits(save_model(tmp_path, proto)).returncode == 0


def test_long_chain_fits_small_stack(tmp_path):
    proto = parse_model("(float[batch,2] v0) => (v20000) { }")
    proto.graph.node.extend(
        helper.make_node("Tanh", [f"v{i}"], [f"v{i + 1}"]) for i in range(20000)
    )
    path = save_model(tmp_path, proto)
    np.save(tmp_path / "x.npy", to_float32([[0, 0]]))
    assert run_with_resource_limits(path, "--emit", "json", "-o", tmp_path / "out").returncode == 0
    for source in (path, tmp_path / "out" / "manifest.json"):
        assert "[[0,0]]" in run_with_resource_limits(
            "run", source, "--input", f"v0={tmp_path / 'x.npy'}"
        ).stdout.replace(" ", "")


def test_deeply_nested_subgraphs_fit_small_stack(tmp_path):
    def save_nested_model(depth):
        node = helper.make_node("Sin", ["x"], ["y0"])
        for level in range(depth):
            branch = helper.make_graph(
                [node], "branch", [], [onnx.ValueInfoProto(name=f"y{level}")]
            )
            other = helper.make_graph([], "other", [], [onnx.ValueInfoProto(name="x")])
            node = helper.make_node(
                "If", ["c"], [f"y{level + 1}"], then_branch=branch, else_branch=other
            )
        proto = parse_model(f"(float[2] x, bool c) => (y{depth}) {{ }}")
        proto.graph.node.append(node)
        return save_model(tmp_path, proto)

    assert run_with_resource_limits(save_nested_model(30)).returncode == 0
    assert (
        "--limit graph_nesting"
        in run_with_resource_limits(save_nested_model(30), "--limit", "graph_nesting=10").stderr
    )


@pytest.mark.parametrize(
    "limit", ["file_bytes", "nodes", "rank", "cells", "computed_cells", "emitted_bytes"]
)
def test_limit_flag_overrides_default(tmp_path, limit):
    proto = parse_model("(float[2,2] x) => (y) { a = Mul(x, w) y = Sin(a) }", w=to_float32([1, 2]))
    path = save_model(tmp_path, proto)
    assert f"--limit {limit}=" in capture_cli_error(path, "--limit", f"{limit}=1")
    assert "sin(" in run_cli(path, "--limit", f"{limit}=10000")


@pytest.mark.parametrize(
    ("limit", "nodes"),
    [
        (
            "scoring_work",
            "p0 = Add(row, column) "
            + " ".join(f"p{i + 1} = MatMul(p{i}, p0)" for i in range(40))
            + " y = Identity(p40)",
        ),
        (
            "scorer_bytes",
            "s0 = Add(row, column) "
            + " ".join(f"s{i + 1} = Softmax<axis = {i % 2}>(s{i})" for i in range(16))
            + " t16 = Sin(s16) "
            + " ".join(
                f"u{i} = Softmax<axis = {i % 2}>(t{i + 1}) t{i} = Mul(s{i}, u{i})"
                for i in reversed(range(16))
            )
            + " y = ReduceMax(t0)",
        ),
    ],
)
def test_scoring_limits_are_enforced_when_scoring(tmp_path, limit, nodes):
    path = save_model(
        tmp_path, parse_model(f"(float[1,8192] row, float[8192,1] column) => (y) {{ {nodes} }}")
    )
    run = run_with_resource_limits("bench", path)
    assert run.returncode == 1
    assert f"--limit {limit}=" in run.stderr

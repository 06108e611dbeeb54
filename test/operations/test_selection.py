"""Intermediate sizes that depend on the data, in models whose outputs have static shapes."""

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array
from onnxruntime import InferenceSession

from support.command import run_cli
from support.models import capture_cli_error, parse_model, save_model, to_float32, write_tensors

WEIGHTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "first": 0,
    "step": 1,
    "last": -1,
    "flat": [-1],
    "five": 5,
    "yes": True,
    "threshold": to_float32(0),
    "fill": to_float32(-9),
    "table": to_float32(np.arange(15).reshape(5, 3)),
}

# `at` has the coordinates of the positive elements of `x`, and `values` those elements.
SELECT = """mask = Greater(x, threshold) found = NonZero(mask) at = Transpose(found)
            values = GatherND(x, at)"""
IDS = "magnitude = Abs(x) whole = Cast<to = 7>(magnitude) ids = Mod(whole, five)"


def assert_matches_runtime(directory, nodes, shape, rows=1):
    """Imports without data, and compares the emitted expressions with ONNX Runtime."""
    proto = parse_model(f"(float[{shape}] x) => (y) {{ {nodes} }}", **WEIGHTS)
    run_cli(save_model(directory, proto), "--emit", "json", "-o", directory / "out")
    session = InferenceSession(proto.SerializeToString())
    sizes = [rows if size == "batch" else int(size) for size in shape.split(",")]
    for seed in range(3):
        x = to_float32(np.random.default_rng(seed).normal(size=sizes) * 3)
        x[..., 0] = abs(x[..., 0])
        data = write_tensors(directory / "data", "input", {"x": x})
        for source in (directory / "out" / "manifest.json", directory / "model.onnx"):
            flags = ["--per-document"] if rows > 1 else []
            run_cli("run", source, "--data", data, *flags, "-o", directory / "y", "--force")
            actual = to_array(onnx.load_tensor(directory / "y" / "output_0.pb"))
            np.testing.assert_allclose(actual, session.run(None, {"x": x})[0], 1e-5, 1e-5)


@pytest.mark.parametrize(
    "nodes",
    [
        f"{SELECT} y = ReduceMean(values)",
        f"{SELECT} p = Softmax(values) y = ReduceMax(p)",
        f"{SELECT} y = Gather(values, last)",
        f"{SELECT} sums = CumSum(values, first) y = ScatterND(x, at, sums)",
        f"{SELECT} both = Concat<axis = 0>(values, values) sums = CumSum(both, first) "
        "y = ReduceSum(sums)",
        f"{SELECT} y, i = TopK(values, one)",
        f"{SELECT} y = ArgMax(values)",
        f"{SELECT} n = Size(values) y = Cast<to = 1>(n)",
        f"{SELECT} large = Greater(values, threshold) again = Compress(values, large) "
        "y = ReduceProd(again)",
        f"{IDS} kinds, i, inverse, counts = Unique(ids) y = Gather(counts, inverse)",
        f"{IDS} kinds, i, inverse = Unique<sorted = 0>(ids) y = Gather(i, inverse)",
        f"{IDS} kinds = Unique(ids) e = Gather(table, kinds) sums = CumSum(e, first) "
        "y = ReduceSum(sums, zero)",
        f"{IDS} row = Reshape(ids, flat) end = Slice(row, zero, one) "
        "part = Slice(x, zero, end, one) "
        "y = ReduceSum(part, one)",
        f"""{IDS} row = Reshape(ids, flat) k = Gather(row, first) count = Clip(k, step, five)
            items = Loop<body = b (int64 i, bool c) => (bool d, float[3] out) {{
              d = Identity(c) out = Gather(table, i) }}>(count, yes)
            y = ReduceSum(items, zero)""",
        """total = ReduceSum<keepdims = 0>(x) positive = Greater(total, threshold)
           part = If<then_branch = a () => (r) { r = Slice(x, zero, two, one) },
                     else_branch = b () => (r) { r = Identity(x) }>(positive)
           y = ReduceMean(part)""",
    ],
)
def test_data_dependent_size_matches_onnx_runtime(tmp_path, nodes):
    assert_matches_runtime(tmp_path, nodes, "2,5")


def test_long_selection_is_compacted_by_binary_search(tmp_path):
    nodes = f"{SELECT} sums = CumSum(values, first) y = ReduceMean(sums)"
    assert_matches_runtime(tmp_path, nodes, "3,50")


@pytest.mark.parametrize(
    "nodes",
    [
        f"{SELECT} logs = Log(values) y = ScatterND(x, at, logs)",
        f"{SELECT} n = Shape(values) fills = Expand(fill, n) y = ScatterND(x, at, fills)",
        f'{SELECT} y = ScatterND<reduction = "add">(x, at, values)',
        """t = Transpose(x) mask = Greater(t, threshold) found = NonZero(mask)
           rows = Gather(found, one) at = Transpose(rows) pairs = Transpose(found)
           values = GatherND(t, pairs) zeros = ReduceMin<keepdims = 0>(x, one)
           y = ScatterND<reduction = "add">(zeros, at, values)""",
        f"""{IDS} n = Shape<end = 1>(x) count = Squeeze(n) rows = Range(first, count, step)
            column = Unsqueeze(rows, one) s = Shape(x) owners = Expand(column, s)
            a = Unsqueeze(owners, two) b = Unsqueeze(ids, two) both = Concat<axis = 2>(a, b)
            size = Concat<axis = 0>(flat, two) pairs = Reshape(both, size)
            at = Unique<axis = 0>(pairs) values = GatherND(x, at)
            y = ScatterND<reduction = "add">(x, at, values)""",
        """keys = ReduceSum<keepdims = 0>(x, one) n = Shape(keys) sorted, order = TopK(keys, n)
           packed = Gather(x, order) column = Unsqueeze(sorted, one) scaled = Mul(packed, column)
           count = Squeeze(n) rows = Range(first, count, step) zeros = Expand(first, n)
           inverse = ScatterElements(zeros, order, rows) y = Gather(scaled, inverse)""",
    ],
)
def test_selection_within_each_document_is_batch_independent(tmp_path, nodes):
    assert_matches_runtime(tmp_path, nodes, "batch,5", rows=3)


@pytest.mark.parametrize(
    "nodes",
    [
        f"{SELECT} m = ReduceMean(values) y = Sub(x, m)",
        f"{SELECT} sums = CumSum(values, first) y = ScatterND(x, at, sums)",
        f"{SELECT} n = Size(values) f = Cast<to = 1>(n) y = Mul(x, f)",
        f"""{SELECT} t = Transpose(x) other = Greater(t, threshold) f = NonZero(other)
            pairs = Transpose(f) swapped = GatherND(t, pairs) y = ScatterND(x, at, swapped)""",
        f"{IDS} kinds, i, inverse, counts = Unique(ids) y = Gather(counts, inverse)",
        """keys = ReduceSum<keepdims = 0>(x, one) n = Shape(keys) sorted, order = TopK(keys, n)
           y = Gather(x, order)""",
        """keys = ReduceSum<keepdims = 0>(x, one) n = Shape(keys) sorted, order = TopK(keys, n)
           y = Sub(keys, sorted)""",
    ],
)
def test_selection_across_documents_is_rejected(tmp_path, nodes):
    proto = parse_model(f"(float[batch,5] x) => (y) {{ {nodes} }}", **WEIGHTS)
    assert "listwise" in capture_cli_error(save_model(tmp_path, proto))


def test_masked_assignment_is_one_select(tmp_path):
    nodes = f"{SELECT} n = Shape(values) fills = Expand(fill, n) y = ScatterND(x, at, fills)"
    where = "mask = Greater(x, threshold) y = Where(mask, fill, x)"
    counts = []
    for body in (nodes, where):
        proto = parse_model(f"(float[batch,3,5] x) => (y) {{ {body} }}", **WEIGHTS)
        listing = run_cli(save_model(tmp_path, proto))
        counts.append([listing.count(word) for word in ("map(", "join(", "tensor<float>(")])
    assert counts[0] == counts[1]


def test_output_shape_that_depends_on_the_data_is_rejected_for_emitting(tmp_path):
    proto = parse_model("(float[5] x) => (y) { [find] y = NonZero(x) }")
    message = capture_cli_error(save_model(tmp_path, proto))
    assert 'node "find"' in message
    assert 'depends on the values of input "x"' in message

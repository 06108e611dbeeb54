"""The default batch size of 1 must never change a score."""

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array

from support.command import run_cli
from support.models import (
    capture_cli_error,
    capture_scoring_error,
    parse_model,
    save_model,
    to_float32,
    write_tensors,
)

WEIGHTS = {
    "zero": [0],
    "one": [1],
    "first": 0,
    "step": 1,
    "row": [1, -1],
    "flat": [-1],
    "heads": [-1, 2],
    "back": [-1, 4],
    "hundred": [100],
    "end": [2**63 - 1],
    "begin": [-(2**63)],
    "single": [1, 4],
    "pad_rows": [1, 0, -1, 0],
    "yes": True,
    "table": to_float32(np.arange(32).reshape(8, 4)),
    "initial": to_float32(np.zeros(4)),
}

# Defines the batch size as a vector and as a scalar, and each document's index.
ROWS = "n = Shape<end = 1>(x) count = Squeeze(n) rows = Range(first, count, step)"


def save_batched_model(directory, nodes):
    return save_model(
        directory,
        parse_model(f"(float[batch,4] x, float[batch,4] q) => (y) {{ {nodes} }}", **WEIGHTS),
    )


@pytest.mark.parametrize(
    "nodes",
    [
        "[rejected] y = Softmax<axis = 0>(x)",
        "[rejected] m = ReduceMean(x, zero) y = Sub(x, m)",
        "[rejected] y = ReduceMax(x)",
        "[rejected] y = CumSum(x, first)",
        "[rejected] y, i = TopK<axis = 0>(x, one)",
        "t = Transpose(x) [rejected] s = MatMul(x, t) y = MatMul(s, x)",
        "s = ReduceSum(x, one) r = Reshape(s, row) [rejected] y = Softmax(r)",
        "[rejected] top = Gather(x, zero) y = Sub(x, top)",
        "best = ArgMax<axis = 1>(x) cells = Reshape(x, flat) [rejected] y = Gather(cells, best)",
        "p = Mul(x, q) [rejected] y = ReduceSum(p, zero)",
        "n = Shape<end = 1>(x) f = Cast<to = 1>(n) [rejected] y = Div(x, f)",
        "n = Shape<end = 1>(x) i = Cast<to = 7>(x) [rejected] y = Mul(i, n)",
        "n = Shape<end = 1>(x) f = Cast<to = 1>(n) [rejected] r = Div(q, f) y = Add(x, r)",
        """n = Shape<end = 1>(x) count = Squeeze(n) rows = Range(first, count, step)
           f = Cast<to = 1>(rows) position = Unsqueeze(f, one) [rejected] y = Sub(x, position)""",
        """s = Shape(x) ones = ConstantOfShape<value = float[1] {1}>(s)
           [rejected] n = ReduceSum(ones, zero) all = Expand(n, s) y = Concat<axis = 1>(x, all)""",
        "[rejected] y = Slice(x, zero, hundred, zero)",
        "[rejected] y = Slice(x, flat, end, zero)",
        "[rejected] y = Pad(x, pad_rows)",
        "[rejected] y = Trilu(x)",
        "[rejected] y = Slice(x, flat, begin, zero, flat)",
        "t = Transpose(x) a = Reshape(t, flat) b = Reshape(x, flat) [rejected] y = Add(a, b)",
        f"{ROWS} [rejected] e = Gather(table, rows) y = Add(x, e)",
        f"{ROWS} next = Add(rows, step) [rejected] at = Mod(next, count) y = Gather(x, at)",
        """n = Shape<end = 1>(x) [rejected] many = Greater(n, one)
           y = If<then_branch = a () => (r) { r = Sigmoid(x) },
                  else_branch = b () => (r) { r = Identity(x) }>(many)""",
        """n = Shape<end = 1>(x) [rejected] many = Greater(n, hundred)
           y = If<then_branch = a () => (r) { r = Sigmoid(x) },
                  else_branch = b () => (r) { r = Identity(x) }>(many)""",
        """[rejected] last, y = Scan<num_scan_inputs = 1, body = b (sum, v) => (next, out) {
             next = Add(sum, v) out = Identity(next) }>(initial, x)""",
        f"""{ROWS} y = Loop<body = b (i, c) => (d, out) {{
              d = Identity(c) v = Gather(x, i) [rejected] p = Mul(x, v)
              out = ReduceMax<keepdims = 0>(p, zero) }}>(count, yes)""",
    ],
)
def test_listwise_model_requires_explicit_batch_size(tmp_path, nodes):
    path = save_batched_model(tmp_path, nodes)
    message = capture_cli_error(path, "--bind", "q=query(q)")
    assert 'node "rejected"' in message
    assert "--dim batch=" in message
    assert "d0[5]" in run_cli(path, "--dim", "batch=5")
    assert "d0[1]" in run_cli(path, "--dim", "batch=1")


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softmax(x)",
        "h = Reshape(x, heads) s = Softmax(h) y = Reshape(s, back)",
        "t = Transpose(x) y = ReduceSum(t, zero)",
        "c = Concat<axis = 0>(x, x) r = Relu(c) a, b = Split<num_outputs = 2>(r) y = Mul(a, b)",
        "m = ReduceMean(q, zero) y = Mul(x, m)",
        "top = Gather(q, zero) y = Mul(x, top)",
        """n = Shape<end = 1>(x) count = Squeeze(n) rows = Range(first, count, step)
           best = ArgMax<axis = 1>(x) column = Unsqueeze(rows, one)
           pairs = Concat<axis = 1>(column, best) y = GatherND(x, pairs)""",
        """all = Size(x) four = Shape<start = 1>(x) width = Squeeze(four)
           starts = Range(first, all, width) best = ArgMax<axis = 1, keepdims = 0>(x)
           at = Add(best, starts) cells = Reshape(x, flat) y = Gather(cells, at)""",
        "y, scale, offset = DynamicQuantizeLinear(x)",
        """n = Shape<end = 1>(x) is_single = Equal(n, one)
           y = If<then_branch = a () => (r) { r = Relu(x) },
                  else_branch = b () => (r) { p = Relu(x) r = Identity(p) }>(is_single)""",
        "n = Shape<start = 1>(x) f = Cast<to = 1>(n) y = Div(x, f)",
        """n = Shape<end = 1>(x) times = Concat<axis = 0>(n, one) u = Unsqueeze(heads, zero)
           f = Cast<to = 1>(u) tiled = Tile(f, times) y = Concat<axis = 1>(x, tiled)""",
        """n = Shape<end = 1>(x) count = Squeeze(n) rows = Range(first, count, step)
           four = Size(x) width = Div(four, count) at = Mul(rows, width)
           cells = Reshape(x, flat) gathered = Gather(cells, at) column = Unsqueeze(gathered, one)
           y = Mul(x, column)""",
        "s = ReduceSum(x, one) y = Squeeze(s)",
        "s = Slice(x, zero, end, zero) y = Relu(s)",
        "t = Transpose(x) f = Reshape(t, flat) r = Relu(f) s = Shape(t) y = Reshape(r, s)",
        """n = Shape<end = 1>(x) many = Greater(n, hundred)
           y = If<then_branch = a () => (r) { r = Relu(x) },
                  else_branch = b () => (r) { r = Relu(x) }>(many)""",
        f"""{ROWS} t = Transpose(x) cells = Reshape(t, flat)
        best = ArgMax<axis = 1, keepdims = 0>(x)
            start = Mul(best, count) at = Add(start, rows) y = Gather(cells, at)""",
        f"""{ROWS} column = Unsqueeze(rows, one) best = ArgMax<axis = 1>(x)
            pairs = Concat<axis = 1>(column, best) sums = ReduceSum<keepdims = 0>(x, one)
            y = ScatterND(x, pairs, sums)""",
        f"""{ROWS} y = Loop<body = b (i, c) => (d, out) {{
              d = Identity(c) v = Gather(x, i) out = Softmax(v) }}>(count, yes)""",
        f"""{ROWS} none = SequenceEmpty()
            total, items = Loop<body = b (i, c, k, before) => (d, next, after) {{
              v = Gather(x, k) e = Exp(v) after = SequenceInsert(before, e)
              next = Add(k, step) d = Less(next, count) }}>(, yes, first, none)
            y = ConcatFromSequence<axis = 0, new_axis = 1>(items)""",
        """cells = Reshape(x, flat) all = Size(x) four = Shape<start = 1>(x) width = Squeeze(four)
           starts = Range(first, all, width) last = Unsqueeze(all, zero)
           offsets = Concat<axis = 0>(starts, last) ends = Slice(offsets, one, end, zero)
           bags = Size(ends)
           y = Loop<body = b (i, c) => (d, out) {
             d = Identity(c) k = Unsqueeze(i, zero) a = Gather(offsets, k) z = Gather(ends, k)
             bag = Slice(cells, a, z, zero) out = ReduceMean(bag) }>(bags, yes)""",
        """y = Scan<num_scan_inputs = 1, body = b (v) => (out) { out = Softmax(v) }>(x)""",
        """items = SplitToSequence<keepdims = 0>(x)
           mapped = SequenceMap<body = b (v) => (out) { out = Softmax(v) }>(items)
           y = ConcatFromSequence<axis = 0, new_axis = 1>(mapped)""",
    ],
)
def test_batch_independent_model_is_imported(tmp_path, nodes):
    path = save_batched_model(tmp_path, nodes)
    assert "model_y" in run_cli(path, "--bind", "q=query(q)")

    # Each document gets the scores that a batch of 3 gives it, except where it has its own scale.
    x = to_float32(np.random.default_rng(0).normal(size=(3, 4)))
    data = write_tensors(tmp_path / "data", "input", {"x": x, "q": to_float32([[1, 2, 3, 4]] * 3)})
    run_cli(
        "run", path, "--data", data, "--bind", "q=query(q)", "--per-document", "-o", tmp_path / "a"
    )
    run_cli("run", path, "--data", data, "-o", tmp_path / "b")
    alone, batch = (to_array(onnx.load_tensor(tmp_path / name / "output_0.pb")) for name in "ab")
    if "DynamicQuantizeLinear" not in nodes:
        np.testing.assert_allclose(np.sort(alone, None), np.sort(batch, None), rtol=1e-6)


def test_model_that_is_valid_for_one_document_only_is_imported(tmp_path):
    path = save_batched_model(tmp_path, "r = Reshape(x, single) y = Softmax<axis = 0>(r)")
    assert "model_y" in run_cli(path)


def test_single_query_row_does_not_exempt_the_documents(tmp_path):
    proto = parse_model(
        """(float[queries,4] q, float[documents,4] x) => (y) {
             r = Reshape(q, single) p = Mul(x, r) y = Softmax<axis = 0>(p) }""",
        **WEIGHTS,
    )
    assert "listwise" in capture_cli_error(save_model(tmp_path, proto))


def test_offset_outside_its_row_fails_when_scoring(tmp_path):
    proto = parse_model(
        f"""(float[batch,4] x, int64[batch] offset) => (y) {{
              {ROWS} four = Shape<start = 1>(x) starts = Mul(rows, four) at = Add(starts, offset)
              cells = Reshape(x, flat) y = Gather(cells, at) }}""",
        **WEIGHTS,
    )
    for offset in (-1, 4):
        inputs = {"x": to_float32(np.ones((2, 4))), "offset": np.array([3, offset])}
        message = capture_scoring_error(tmp_path, proto, inputs, "--per-document")
        assert "document 1" in message
        assert "selects an element of another document" in message


def test_two_axes_with_the_batch_name_require_a_shape(tmp_path):
    path = save_model(tmp_path, parse_model("(float[batch,batch] x) => (y) { y = Relu(x) }"))
    assert "--shape x=1x128" in capture_cli_error(path)
    assert "d1[3]" in run_cli(path, "--shape", "x=1x3")


def test_listwise_model_is_rejected_for_per_document_scoring(tmp_path):
    path = save_batched_model(tmp_path, "y = Softmax<axis = 0>(x)")
    np.save(tmp_path / "rows.npy", to_float32(np.ones((3, 4))))
    inputs = [f"--input={name}={tmp_path / 'rows.npy'}" for name in "xq"]
    assert "listwise" in capture_cli_error("run", path, *inputs, "--per-document")
    assert "0.333" in run_cli("run", path, *inputs)


def test_exceeded_limit_does_not_skip_batch_check(tmp_path):
    path = save_batched_model(tmp_path, "y = Softmax<axis = 0>(x)")
    assert "--dim batch=" in capture_cli_error(path, "--limit", "computed_cells=4")

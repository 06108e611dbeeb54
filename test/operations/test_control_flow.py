"""Conditions and trip counts that are known only at run time, and the checks that they guard."""

from pathlib import Path

import numpy as np
import pytest

from support.command import run_cli
from support.models import capture_cli_error, parse_model, save_model, to_float32, verify_model
from support.oracle import Feeds, OracleCase

GUARDED_LOOKUP = """
(int64 i, bool enabled) => (float y) <float[3] table = {1, 2, 3}> {
  y = If(enabled) <
    then_branch = t () => (float element) { element = Gather(table, i) },
    else_branch = e () => (float fallback) { fallback = Constant<value_float = -1.0>() }>
}"""

GUARDED_CONSTANT = """
(int64 i, bool enabled) => (int64 y) <int64 seven = {7}, int64[2] table = {1, 2}> {
  y = If(enabled) <
    then_branch = t () => (int64 element) { element = Gather(table, seven) },
    else_branch = e () => (int64 unchanged) { unchanged = Identity(i) }>
}"""

# Doubles x while the result is below 10. Iterations 4 and 5 would index `table` out of bounds.
DOUBLING_LOOP = """
(float x) => (float y) <int64 max_trips = {6}, bool condition = {1}, float ten = {10},
                          float[4] table = {2, 2, 2, 2}> {
  y = Loop(max_trips, condition, x) <
      body = b (int64 i, bool c, float a) => (bool proceed, float next) {
    factor = Gather(table, i)
    next = Mul(a, factor)
    proceed = Less(next, ten)
  }>
}"""

# Equivalent to `while n < 5 and x < 10`, with no trip count input.
WHILE_LOOP = """
(float x) => (float y, int64 n) <bool condition = {1}, int64 zero = {0}, int64 one = {1},
                                  int64 five = {5}, float ten = {10}> {
  y, n = Loop("", condition, x, zero) <
    body = b (int64 i, bool c, float a, int64 k) => (bool proceed, float next, int64 count) {
      next = Add(a, a)
      count = Add(k, one)
      below_count = Less(count, five)
      below_limit = Less(next, ten)
      proceed = And(below_count, below_limit)
    }>
}"""

MASK_COUNTED_LOOP = """
(float x, bool[4] mask) => (float y) <bool condition = {1}> {
  ones = Cast<to = 7>(mask)
  trips = ReduceSum<keepdims = 0>(ones)
  y = Loop(trips, condition, x) <body = b (int64 i, bool c, float a) => (bool proceed, float next) {
    next = Add(a, a)
    proceed = Identity(c)
  }>
}"""

SCAN = """
(float[2] start, float[2, 3] x) => (float[2] last, float[2, 3] sums) {
  last, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
    scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
    body = b (float[2] sum, float[2] row) => (float[2] next, float[2] scan_output) {
      next = Add(sum, row)
      scan_output = Identity(next)
    }>
}"""

SEQUENCE_AT = """
(float[3, 2] x, int64 i) => (float[2] y) {
  rows = SplitToSequence<keepdims = 0>(x)
  y = SequenceAt(rows, i)
}"""

SEQUENCE_MAP = """
(float[5] x) => (float[5] y) <int64 two = {2}> {
  parts = SplitToSequence(x, two)
  wrapped = Optional(parts)
  unwrapped = OptionalGetElement(wrapped)
  total = ReduceSum(x)
  shares = SequenceMap(unwrapped, total) <
    body = b (float[N] part, float[1] divisor) => (float[N] share) { share = Div(part, divisor) }>
  y = ConcatFromSequence<axis = 0>(shares)
}"""

BRANCH_SHAPE_MISMATCH = """
(float[2] x, bool wide) => (float[N] y) {
  y = If(wide) <
    then_branch = t () => (float[4] doubled) { doubled = Concat<axis = 0>(x, x) },
    else_branch = e () => (float[2] unchanged) { unchanged = Identity(x) }>
}"""

INFINITE_LOOP = """
(float x) => (float y) <bool condition = {1}> {
  y = Loop("", condition, x) <body = b (int64 i, bool c, float a) => (bool proceed, float next) {
    next = Identity(a)
    proceed = Identity(c)
  }>
}"""


def make_x_feeds(value: object) -> Feeds:
    return {"x": np.array(value, np.float32)}


def make_branch_feeds(i: int, enabled: bool) -> Feeds:
    return {"i": np.array(i), "enabled": np.array(enabled)}


def make_mask_feeds(*mask: int) -> Feeds:
    return {**make_x_feeds(1), "mask": np.array(mask, bool)}


CASES = {
    "lookup_in_taken_branch": (GUARDED_LOOKUP, make_branch_feeds(1, True)),
    "lookup_in_untaken_branch": (GUARDED_LOOKUP, make_branch_feeds(7, False)),
    "constant_in_untaken_branch": (GUARDED_CONSTANT, make_branch_feeds(7, False)),
    "exits_after_four_iterations": (DOUBLING_LOOP, make_x_feeds(1)),
    "exits_after_one_iteration": (DOUBLING_LOOP, make_x_feeds(20)),
    "while_exits_on_count": (WHILE_LOOP, make_x_feeds(0.01)),
    "while_exits_on_value": (WHILE_LOOP, make_x_feeds(3)),
    "zero_iterations": (MASK_COUNTED_LOOP, make_mask_feeds(0, 0, 0, 0)),
    "three_iterations": (MASK_COUNTED_LOOP, make_mask_feeds(1, 0, 1, 1)),
    "reverse_scan": (
        SCAN,
        {"start": np.ones(2, np.float32), **make_x_feeds([[1, 2, 3], [4, 5, 6]])},
    ),
    "sequence_map": (SEQUENCE_MAP, make_x_feeds([1, 2, 3, 4, 5])),
    "sequence_at": (SEQUENCE_AT, {**make_x_feeds([[1, 2], [3, 4], [5, 6]]), "i": np.array(-1)}),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name: str, tmp_path: Path) -> None:
    graph, feeds = CASES[name]
    OracleCase(parse_model(graph), feeds).verify_outputs(tmp_path)
    # The model also imports without --data, so no input was frozen as a constant.
    emitted_text = run_cli(tmp_path / "model.onnx")
    assert all(f"attribute({name})" in emitted_text for name in feeds)


@pytest.mark.parametrize(
    ("graph", "feeds"),
    [
        (GUARDED_LOOKUP, make_branch_feeds(7, True)),
        (GUARDED_CONSTANT, make_branch_feeds(7, True)),
        (DOUBLING_LOOP, make_x_feeds(0.1)),
    ],
)
def test_executed_path_is_bounds_checked(graph: str, feeds: Feeds, tmp_path: Path) -> None:
    assert "out of range" in OracleCase(parse_model(graph), feeds).capture_error(tmp_path)


@pytest.mark.parametrize(
    ("graph", "message"), [(BRANCH_SHAPE_MISMATCH, "--const wide=FILE"), (INFINITE_LOOP, "limit")]
)
def test_rejects_unsupported_control_flow(graph: str, message: str, tmp_path: Path) -> None:
    assert message in capture_cli_error(save_model(tmp_path, parse_model(graph)))


def test_loop_passes_the_iteration_number_in_its_declared_rank(tmp_path):
    proto = parse_model(
        """(float[3,2] x) => (y) {
             y = Loop<body = b (int64[1] i, bool c, float[2] sum) => (d, next) {
               d = Identity(c) row = Gather(x, i) total = ReduceSum<keepdims = 0>(row, zero)
               next = Add(sum, total) }>(three, yes, initial) }""",
        zero=[0],
        three=3,
        yes=True,
        initial=to_float32([0, 0]),
    )
    x = to_float32([[1, 10], [2, 20], [3, 30]])
    verify_model(tmp_path, proto, {"x": x}, [to_float32([6, 60])])

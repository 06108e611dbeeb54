"""Nodes that violate the specification are rejected, even if the lowering could compute a value."""

from pathlib import Path

import numpy as np
import pytest

from support.oracle import OracleCase, RandomGenerator, RuntimeInput, make_node_case

generator = RandomGenerator()
FLOATS = RuntimeInput(generator.sample_floats(2, 3, 3))
INTEGERS = RuntimeInput(generator.sample_ints(np.int32, 1, 9, 2, 3, 3))
CHANNEL_SCALES = generator.sample_scales(3)
BYTES = RuntimeInput(np.arange(4, dtype=np.uint8))


@pytest.mark.parametrize(
    "op",
    [
        "Sigmoid",
        "Sqrt",
        "Asinh",
        "Reciprocal",
        "Softsign",
        "LeakyRelu",
        "Softmax",
        "Mean",
        "GlobalAveragePool",
        "Det",
    ],
)
def test_floating_point_operator_rejects_integers(op: str, tmp_path: Path) -> None:
    assert "expected a floating-point type, got int32" in make_node_case(
        op, INTEGERS
    ).capture_error(tmp_path)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (make_node_case("Add", FLOATS, FLOATS, FLOATS), "input 2 is not supported"),
        (
            make_node_case("ReduceSum", FLOATS, np.array([0]), axes=[1], version=11),
            "input 1 is not",
        ),
        (make_node_case("And", INTEGERS, INTEGERS), "must be bool, got int32"),
        (make_node_case("Xor", INTEGERS, INTEGERS), "must be bool, got int32"),
        (make_node_case("Where", FLOATS, FLOATS, FLOATS), "must be bool, got float"),
        (
            make_node_case("Reshape", FLOATS, np.array([2.4, 9], np.float32)),
            "must be an exactly representable integer",
        ),
        (make_node_case("Clip", FLOATS, CHANNEL_SCALES), "must have exactly 1 element"),
        (
            make_node_case("Split", FLOATS, axis=1, outputs="a,b", version=13),
            "is not divisible into 2 equal parts",
        ),
        (make_node_case("Split", FLOATS, np.array([1, 1, 1]), axis=1, outputs="a,b"), "2 outputs"),
        (make_node_case("Pad", BYTES, np.array([-3, -2])), "negative size"),
        (make_node_case("Pad", BYTES, np.array([-(2**63), 2])), "negative size"),
        (make_node_case("ReverseSequence", FLOATS, np.array([1, 2]), batch_axis=0), "are both 0"),
        (make_node_case("GatherND", FLOATS, np.zeros((2, 1), np.int64), batch_dims=-1), "negative"),
        (
            make_node_case("InstanceNormalization", FLOATS, CHANNEL_SCALES[None], CHANNEL_SCALES),
            "shape [3]",
        ),
        (make_node_case("SwiGLU", FLOATS, CHANNEL_SCALES, version=28), "must have shape"),
        (
            make_node_case("Unpack", BYTES, np.array(3), bits=4, version=29),
            "require 2 words, got 4",
        ),
        (
            make_node_case("DequantizeLinear", FLOATS, generator.sample_scales()),
            "is not a quantised type",
        ),
    ],
)
def test_rejects_invalid_node(case: OracleCase, message: str, tmp_path: Path) -> None:
    assert message in case.capture_error(tmp_path)

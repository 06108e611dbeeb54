"""Convolution, pooling, recurrence and quantisation cases that ONNX's tests do not cover."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from support.command import run_cli
from support.models import save_model
from support.oracle import Array, OracleCase, RandomGenerator, RuntimeInput, make_node_case

generator = RandomGenerator()
sample_floats, sample_scales = generator.sample_floats, generator.sample_scales
IMAGE = RuntimeInput(sample_floats(2, 4, 7, 6))
HUGE_SIZE = 2**62


def make_conv(**attributes: Any) -> OracleCase:
    weights = sample_floats(6, 4 // attributes.get("group", 1), 3, 2)
    return make_node_case("Conv", IMAGE, weights, sample_floats(6), **attributes)


def make_conv_transpose(**attributes: Any) -> OracleCase:
    return make_node_case(
        "ConvTranspose", IMAGE, sample_floats(4, 3, 3, 2), sample_floats(6), group=2, **attributes
    )


def make_recurrent(op: str, lengths: list[int] | None = None, **attributes: Any) -> OracleCase:
    """A bidirectional layer with sequence length 5, batch size 3 and every optional input."""
    gate_width = {"RNN": 4, "GRU": 12, "LSTM": 16}[op]
    inputs: list[RuntimeInput | Array | None] = [
        *(
            RuntimeInput(sample_floats(5, 3, 2)),
            sample_floats(2, gate_width, 2),
            sample_floats(2, gate_width, 4) / 2,
            sample_floats(2, 2 * gate_width),
        ),
        None if lengths is None else RuntimeInput(np.array(lengths, np.int32)),
        RuntimeInput(sample_floats(2, 3, 4)),
    ]
    if op == "LSTM":
        inputs += [RuntimeInput(sample_floats(2, 3, 4)), sample_floats(2, 12)]
    attributes |= {"outputs": "y,h,c" if op == "LSTM" else "y,h", "direction": "bidirectional"}
    return make_node_case(op, *inputs, **{"hidden_size": 4} | attributes)


def sample_uint8(*shape: int) -> Array:
    return generator.sample_ints(np.uint8, 0, 256, *shape)


CASES = {
    "conv_groups": make_conv(group=2, dilations=[2, 1], strides=[1, 2], pads=[1, 0, 2, 3]),
    "conv_same_upper": make_conv(auto_pad="SAME_UPPER", strides=[2, 3]),
    "conv_same_lower": make_conv(auto_pad="SAME_LOWER"),
    "conv_valid": make_conv(auto_pad="VALID", strides=[3, 3]),
    "conv_transpose": make_conv_transpose(
        strides=[2, 3], dilations=[2, 1], pads=[1, 0, 2, 1], output_padding=[1, 2]
    ),
    "conv_transpose_same_lower": make_conv_transpose(strides=[2, 1], auto_pad="SAME_LOWER"),
    "conv_transpose_output_shape": make_conv_transpose(strides=[2, 2], output_shape=[12, 11]),
    "max_pool_indices": make_node_case(
        "MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], pads=[1] * 4, outputs="y,indices"
    ),
    "max_pool_column_major": make_node_case(
        "MaxPool", IMAGE, kernel_shape=[2, 3], storage_order=1, outputs="y,indices"
    ),
    "max_pool_ties": make_node_case(
        "MaxPool", RuntimeInput(np.full((1, 1, 5), -128, np.int8)), kernel_shape=[2], pads=[1, 1]
    ),
    "average_pool_ceil_mode": make_node_case(
        "AveragePool",
        IMAGE,
        kernel_shape=[3, 3],
        strides=[3, 2],
        pads=[1, 1, 1, 1],
        ceil_mode=1,
        count_include_pad=1,
    ),
    "global_lp_pool": make_node_case("GlobalLpPool", IMAGE, p=3),
    "rnn": make_recurrent(
        "RNN",
        [5, 1, 3],
        activations=["LeakyRelu", "ScaledTanh"],
        activation_alpha=[0.2, 1.5],
        activation_beta=[0.7],
    ),
    "gru": make_recurrent("GRU", [2, 5, 0], clip=0.8),
    "gru_linear": make_recurrent("GRU", [2, 5, 4], linear_before_reset=1),
    "lstm": make_recurrent("LSTM", [5, 0, 3]),
    "lstm_coupled": make_recurrent("LSTM", input_forget=1, clip=0.6),
    "lstm_activations": make_recurrent(
        "LSTM",
        activations=["HardSigmoid", "Softsign", "Elu", "Sigmoid", "Affine", "Softplus"],
        activation_alpha=[0.3, 0.9, 0.5],
        activation_beta=[0.4, 0.1],
    ),
    # The sums exceed 2^24, so float accumulation would round them.
    "large_integer_sums": make_node_case(
        "MatMulInteger",
        RuntimeInput(sample_uint8(2, 2000) | 192),
        sample_uint8(2000, 3) | 192,
        sample_uint8() & 7,
        sample_uint8(3) & 7,
    ),
    "quantized_conv": make_node_case(
        "QLinearConv",
        *(
            RuntimeInput(sample_uint8(1, 2, 5)),
            sample_scales(),
            sample_uint8(),
            sample_uint8(3, 2, 2),
            sample_scales(3),
            sample_uint8(),
        ),
        *(np.array(0.1, np.float32), sample_uint8(), generator.sample_ints(np.int32, -999, 999, 3)),
        pads=[1, 1],
    ),
    "quantize_extremes": make_node_case(
        "QuantizeLinear",
        RuntimeInput(np.array([np.inf, -np.inf, 1e30, 0.5, 1.5, -2.5], np.float32)),
        np.array(1, np.float32),
        np.array(3, np.int8),
    ),
    "partial_last_block": make_node_case(
        "DequantizeLinear",
        RuntimeInput(sample_uint8(2, 7)),
        sample_scales(2, 3),
        sample_uint8(2, 3),
        block_size=3,
    ),
    "quantize_zeros": make_node_case(
        "DynamicQuantizeLinear", RuntimeInput(np.zeros(4, np.float32)), outputs="y,scale,zero"
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name: str, tmp_path: Path) -> None:
    CASES[name].verify_outputs(tmp_path)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (make_conv(strides=[0, 1]), '"strides" must have sizes in [1,'),
        (make_conv(dilations=[HUGE_SIZE, 1]), '"dilations" must have sizes in [1,'),
        (make_conv(pads=[1, 1]), '"pads" must have 4 sizes'),
        (make_conv(dilations=[9, 1]), "does not fit"),
        (make_conv(group=3), "do not divide into 3 groups"),
        (make_conv(kernel_shape=[2, 2]), '"kernel_shape" must match'),
        (make_conv_transpose(strides=[4, 4], auto_pad="SAME_UPPER"), "runtimes disagree"),
        (make_conv_transpose(pads=[9] * 4), "negative size"),
        (make_conv_transpose(output_shape=[HUGE_SIZE, 1]), "more cells"),
        (make_node_case("MaxPool", IMAGE, kernel_shape=[2]), "differ in rank"),
        (make_node_case("MaxPool", IMAGE, kernel_shape=[2, 2], ceil_mode=2), "must be 0 or 1"),
        (make_node_case("GlobalLpPool", IMAGE, p=0), "must be positive"),
        (make_recurrent("GRU", hidden_size=HUGE_SIZE), "more cells"),
        (make_recurrent("LSTM", activations=["Tanh"]), '"activations" must have 6 values'),
        (make_recurrent("RNN", [5, 6, 1]), "length is out of range"),
        (
            make_node_case("DequantizeLinear", RuntimeInput(sample_uint8(2, 7)), sample_scales(3)),
            "must have shape",
        ),
    ],
)
def test_rejects_invalid_node(case: OracleCase, message: str, tmp_path: Path) -> None:
    assert message in case.capture_error(tmp_path)


def test_quantized_matmul_emits_no_runtime_checks(tmp_path: Path) -> None:
    case = make_node_case(
        "com.microsoft.DynamicQuantizeMatMul",
        RuntimeInput(sample_floats(2, 300)),
        sample_uint8(300, 4),
        sample_scales(),
        sample_uint8(),
    )
    assert json.loads(run_cli(save_model(tmp_path, case.model), "--emit", "json"))["checks"] == []

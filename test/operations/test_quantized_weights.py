"""Weights that are large enough to stay in their quantised form, against ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

from support.oracle import Array, OracleCase, RandomGenerator, RuntimeInput, make_node_case

generator = RandomGenerator()
INT4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
UINT4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.UINT4)


def sample_uint8(*shape: int) -> Array:
    return generator.sample_ints(np.uint8, 0, 256, *shape)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_n_bits(bits: int, has_zero_points: bool, tmp_path: Path) -> None:
    """K=150 with block_size=32 gives five blocks, of which the last is partial."""
    zero_points = [sample_uint8(1001, 3 if bits == 4 else 5)] if has_zero_points else []
    make_node_case(
        "com.microsoft.MatMulNBits",
        RuntimeInput(generator.sample_floats(3, 150) / 16),
        sample_uint8(1001, 5, 4 * bits),
        generator.sample_scales(1001, 5),
        *zero_points,
        K=150,
        N=1001,
        bits=bits,
        block_size=32,
    ).verify_outputs(tmp_path)


@pytest.mark.parametrize(
    ("dtype", "low", "end"),
    [(np.uint8, 0, 256), (np.int8, -128, 128), (INT4, -8, 8), (UINT4, 0, 16)],
)
@pytest.mark.parametrize(
    ("parameter_shape", "attributes"),
    [
        ((), {}),
        ((71,), {"axis": 0}),
        ((67,), {"axis": 1}),
        ((5, 67), {"axis": 0, "block_size": 16}),
        ((71, 5), {"axis": -1, "block_size": 16}),
    ],
)
def test_dequantized_matmul_and_gather(
    dtype: Any,
    low: int,
    end: int,
    parameter_shape: tuple[int, ...],
    attributes: dict[str, int],
    tmp_path: Path,
) -> None:
    model = make_node_case(
        "DequantizeLinear",
        generator.sample_ints(dtype, low, end, 71, 67),
        generator.sample_scales(*parameter_shape),
        generator.sample_ints(dtype, low, end, *parameter_shape),
        outputs="weights",
        **attributes,  # type: ignore[arg-type]
    ).model
    feeds = {"rows": generator.sample_floats(3, 71) / 16, "ids": np.array([70, 0, 33, -2])}
    del model.graph.output[:]
    for op, name, inputs in [
        ("MatMul", "rows", ["rows", "weights"]),
        ("Gather", "ids", ["weights", "ids"]),
    ]:
        element = onnx.helper.np_dtype_to_tensor_dtype(feeds[name].dtype)
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name, element, feeds[name].shape)
        )
        model.graph.node.append(onnx.helper.make_node(op, inputs, [op]))
        model.graph.output.append(onnx.ValueInfoProto(name=op))
    OracleCase(model, feeds).verify_outputs(tmp_path)


@pytest.mark.parametrize("zero_points", [np.uint8(128), np.uint8(3), sample_uint8(300)])
def test_matmul_integer_with_uint8_weights(zero_points: Array, tmp_path: Path) -> None:
    make_node_case(
        "MatMulInteger",
        RuntimeInput(sample_uint8(5, 250)),
        sample_uint8(250, 300),
        sample_uint8(),
        zero_points,
    ).verify_outputs(tmp_path)


@pytest.mark.parametrize("bits", [4, 8])
def test_gather_block_quantized(bits: int, tmp_path: Path) -> None:
    make_node_case(
        "com.microsoft.GatherBlockQuantized",
        sample_uint8(200, 8 * bits),
        RuntimeInput(np.array([[199, 0, 7]])),
        generator.sample_scales(200, 2),
        bits=bits,
        block_size=32,
    ).verify_outputs(tmp_path)

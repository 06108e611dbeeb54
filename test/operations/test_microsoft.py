"""The com.microsoft operators, against ONNX Runtime, which defines them."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

from support.oracle import Array, OracleCase, RandomGenerator, RuntimeInput, make_node_case

generator = RandomGenerator()
sample_floats, sample_scales = generator.sample_floats, generator.sample_scales

SWIGLU_ATTRIBUTES: dict[str, Any] = {
    "swiglu_fusion": 1,
    "swiglu_limit": 1.5,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
}


def make_contrib_case(
    op: str, *inputs: RuntimeInput | Array | None, **attributes: Any
) -> OracleCase:
    return make_node_case("com.microsoft." + op, *inputs, **attributes)


def sample_input(*shape: int) -> RuntimeInput:
    return RuntimeInput(sample_floats(*shape))


def sample_uint8(*shape: int) -> Array:
    return generator.sample_ints(np.uint8, 0, 256, *shape)


def sample_int7(*shape: int) -> Array:
    """Returns int8 in [-64, 64): with larger weights, ONNX Runtime saturates on some CPUs."""
    return generator.sample_ints(np.int8, -64, 64, *shape)


def to_int32(values: Any) -> Array:
    return np.array(values, np.int32)


def sample_quantized(*shape: int) -> tuple[RuntimeInput, Array, Array]:
    """Returns a uint8 input, its scale and its zero point."""
    return RuntimeInput(sample_uint8(*shape)), sample_scales(), sample_uint8()


OUTPUT_QUANTIZATION = (np.array(0.037, np.float32), np.array(120, np.uint8))
PADDING_MASK = RuntimeInput(to_int32([[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]]))


def make_attention(*inputs: RuntimeInput | None, **attributes: Any) -> OracleCase:
    weights = sample_floats(8, 24) / 3
    return make_contrib_case(
        "Attention",
        sample_input(2, 5, 8),
        weights,
        sample_floats(24),
        *inputs,
        num_heads=2,
        **attributes,
    )


def make_multi_head(*inputs: RuntimeInput | Array | None, **attributes: Any) -> OracleCase:
    qkv = sample_input(2, 5, 8), sample_input(2, 5, 8), sample_input(2, 5, 8)
    return make_contrib_case("MultiHeadAttention", *qkv, *inputs, num_heads=2, **attributes)


def make_group_query(
    *inputs: RuntimeInput | Array | None,
    packed: bool = False,
    last_token_index: int = 4,
    **attributes: Any,
) -> OracleCase:
    qkv = (
        (sample_input(2, 5, 128), None, None)
        if packed
        else (sample_input(2, 5, 64), sample_input(2, 5, 32), sample_input(2, 5, 32))
    )
    lengths = RuntimeInput(to_int32([4, last_token_index])), to_int32(5)
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "outputs": "y,keys,values"}
    return make_contrib_case(
        "GroupQueryAttention", *qkv, None, None, *lengths, *inputs, **attributes
    )


def make_matmul_n_bits(bits: int, *inputs: Array | None) -> OracleCase:
    """K=40 with block_size=16 gives three blocks, of which the last is partial."""
    weights = sample_uint8(6, 3, 2 * bits), sample_scales(6, 3)
    return make_contrib_case(
        "MatMulNBits", sample_input(2, 40), *weights, *inputs, K=40, N=6, bits=bits, block_size=16
    )


def make_embed_layer_norm(*inputs: RuntimeInput) -> OracleCase:
    ids = (
        RuntimeInput(generator.sample_ints(np.int32, 0, 9, 2, 5)),
        RuntimeInput(generator.sample_ints(np.int32, 0, 2, 2, 5)),
    )
    tables = (
        sample_floats(9, 8),
        sample_floats(7, 8),
        sample_floats(2, 8),
        sample_floats(8),
        sample_floats(8),
    )
    return make_contrib_case(
        "EmbedLayerNormalization", *ids, *tables, *inputs, outputs="y,count,sum"
    )


def make_quantized_embed_layer_norm() -> OracleCase:
    ids = (
        RuntimeInput(generator.sample_ints(np.int32, 0, 9, 2, 5)),
        RuntimeInput(generator.sample_ints(np.int32, 0, 2, 2, 5)),
    )
    tables = (
        sample_uint8(9, 8),
        sample_uint8(7, 8),
        sample_uint8(2, 8),
        sample_uint8(8),
        sample_uint8(8),
    )
    quantization = [sample_scales() for _ in tables] + [sample_uint8() for _ in tables]
    return make_contrib_case(
        "QEmbedLayerNormalization", *ids, *tables, PADDING_MASK, *quantization, outputs="y,count"
    )


def make_qlinear_softmax(scale: float) -> OracleCase:
    quantization = np.array(scale, np.float32), np.array(0, np.uint8)
    return make_contrib_case("QLinearSoftmax", *sample_quantized(9, 5), *quantization, opset=13)


def make_fused_gemm(activation: str, **attributes: Any) -> OracleCase:
    operands = sample_input(3, 4), sample_floats(5, 4), sample_floats(5)
    return make_contrib_case(
        "FusedGemm", *operands, transB=1, alpha=0.5, activation=activation, **attributes
    )


def make_qgemm(*quantization: Array) -> OracleCase:
    weights = (
        sample_int7(5, 4),
        sample_scales(5),
        np.zeros(5, np.int8),
        generator.sample_ints(np.int32, -999, 999, 5),
    )
    return make_contrib_case(
        "QGemm", *sample_quantized(3, 4), *weights, *quantization, transB=1, alpha=0.75
    )


CASES = {
    "gemm_relu": make_fused_gemm("Relu"),
    "gemm_leaky": make_fused_gemm("LeakyRelu", activation_alpha=0.3),
    "gemm_hard_sigmoid": make_fused_gemm("HardSigmoid", activation_alpha=0.3, activation_beta=0.4),
    "gemm_celu": make_fused_gemm("Celu", activation_alpha=0.7),
    "gemm_selu": make_fused_gemm("Selu", activation_alpha=1.5, activation_gamma=1.2),
    "matmul": make_contrib_case(
        "FusedMatMul", sample_input(2, 4, 3), sample_input(2, 5, 4), transA=1, transB=1, alpha=0.25
    ),
    "matmul_batch": make_contrib_case(
        "FusedMatMul",
        sample_input(3, 2, 4),
        sample_input(5, 2, 4),
        transBatchA=1,
        transBatchB=1,
        transB=1,
    ),
    "conv": make_contrib_case(
        "FusedConv",
        *(
            sample_input(1, 2, 4, 4),
            sample_floats(3, 2, 2, 2),
            sample_floats(3),
            sample_input(1, 3, 3, 3),
        ),
        activation="Clip",
        activation_params=[-0.5, 2.0],
    ),
    "gelu": make_contrib_case("Gelu", sample_input(2, 5)),
    "bias_gelu": make_contrib_case("BiasGelu", sample_input(2, 5), sample_floats(5)),
    "fast_gelu": make_contrib_case("FastGelu", sample_input(2, 5), sample_floats(5)),
    "quick_gelu": make_contrib_case("QuickGelu", sample_input(2, 5), alpha=1.3),
    "distances": make_contrib_case(
        "CDist", sample_input(2, 5), sample_floats(3, 5), metric="euclidean"
    ),
    "skip_norm": make_contrib_case(
        "SkipLayerNormalization",
        *(
            sample_input(2, 3, 8),
            sample_input(3, 8),
            sample_floats(8),
            sample_floats(8),
            sample_floats(8),
        ),
        outputs="y,,,sum",
    ),
    "skip_rms_norm": make_contrib_case(
        "SkipSimplifiedLayerNormalization",
        *(sample_input(2, 3, 8), sample_input(2, 3, 8), sample_floats(8), sample_floats(8)),
        outputs="y,,,sum",
        epsilon=0.1,
    ),
    "embed": make_embed_layer_norm(),
    "embed_positions": make_embed_layer_norm(
        RuntimeInput(to_int32([[1, 1, 1, 0, 0], [1] * 5])),
        RuntimeInput(generator.sample_ints(np.int32, 0, 7, 1, 5)),
    ),
    "embed_quantized": make_quantized_embed_layer_norm(),
    "attention_ends_and_offsets": make_attention(
        RuntimeInput(to_int32([3, 5, 0, 5, 10, 0, 5, 10]))
    ),
    "attention_one_column": make_attention(
        RuntimeInput(to_int32([[0], [1]])), mask_filter_value=-np.inf
    ),
    "attention_left_padding": make_attention(
        RuntimeInput(to_int32([[0, 0, 1, 1, 1], [1] * 5])),
        unidirectional=1,
        mask_filter_value=-np.inf,
    ),
    "attention_mask": make_attention(PADDING_MASK, mask_filter_value=-3.0),
    "attention_ends": make_attention(RuntimeInput(to_int32([3, 5])), scale=0.3),
    "attention_ends_and_starts": make_attention(RuntimeInput(to_int32([4, 5, 1, 2]))),
    "attention_3d_mask": make_attention(RuntimeInput(np.tril(np.ones((2, 5, 5), np.int32)))),
    "attention_bias": make_attention(PADDING_MASK, None, sample_input(1, 2, 5, 5)),
    "attention_past": make_attention(
        None, sample_input(2, 2, 2, 3, 4), unidirectional=1, outputs="y,present"
    ),
    "attention_sizes": make_attention(qkv_hidden_sizes=[6, 6, 12]),
    "multi_head": make_multi_head(sample_floats(24), PADDING_MASK, sample_input(2, 1, 5, 5)),
    "multi_head_causal": make_multi_head(None, RuntimeInput(to_int32([3, 5])), unidirectional=1),
    "multi_head_past": make_multi_head(
        None,
        None,
        None,
        sample_input(2, 2, 3, 4),
        sample_input(2, 2, 3, 4),
        outputs="y,keys,values",
    ),
    "multi_head_cached_keys": make_contrib_case(
        "MultiHeadAttention",
        *(
            sample_input(2, 5, 8),
            sample_input(2, 2, 3, 4),
            sample_input(2, 2, 3, 4),
            sample_floats(24),
        ),
        num_heads=2,
    ),
    "group_query": make_group_query(softcap=2.0),
    "group_query_padded": make_group_query(last_token_index=2),
    "group_query_window": make_group_query(packed=True, local_window_size=2),
    "group_query_rotary": make_group_query(
        sample_floats(9, 8), sample_floats(9, 8), do_rotary=1, rotary_interleaved=1
    ),
    "group_query_positions": make_group_query(
        sample_floats(9, 8),
        sample_floats(9, 8),
        RuntimeInput(np.array([[2, 0, 0, 1, 1]] * 2)),
        do_rotary=1,
    ),
    "group_query_sink": make_group_query(None, None, None, None, sample_floats(4)),
    "group_query_smooth": make_group_query(smooth_softmax=1),
    "rotary_offset": make_contrib_case(
        "RotaryEmbedding",
        sample_input(2, 3, 16),
        RuntimeInput(np.array([2])),
        sample_floats(9, 4),
        sample_floats(9, 4),
    ),
    "rotary_partial": make_contrib_case(
        "RotaryEmbedding",
        *(
            sample_input(2, 2, 3, 8),
            RuntimeInput(generator.sample_ints(np.int64, 0, 9, 2, 3)),
            sample_floats(9, 2),
            sample_floats(9, 2),
        ),
        interleaved=1,
        num_heads=2,
        rotary_embedding_dim=4,
    ),
    "quantized_attention": make_contrib_case(
        "QAttention",
        *(
            RuntimeInput(sample_uint8(2, 5, 8)),
            sample_int7(8, 24),
            sample_floats(24),
            sample_scales(),
            sample_scales(24),
            PADDING_MASK,
            sample_uint8(),
            sample_int7(24),
        ),
        num_heads=2,
    ),
    "dynamic_matmul": make_contrib_case(
        "DynamicQuantizeMatMul",
        sample_input(2, 3, 8),
        sample_int7(8, 5),
        sample_scales(5),
        sample_int7(5),
        sample_floats(5),
    ),
    "matmul_to_float": make_contrib_case(
        "MatMulIntegerToFloat",
        RuntimeInput(sample_uint8(3, 8)),
        sample_uint8(8, 5),
        sample_scales(1),
        sample_scales(5),
        sample_uint8(1),
        sample_uint8(5),
    ),
    "matmul_to_float_swapped_scales": make_contrib_case(
        "MatMulIntegerToFloat",
        RuntimeInput(sample_uint8(5, 8)),
        sample_uint8(8, 5),
        sample_scales(5),
        sample_scales(),
    ),
    "dynamic_lstm": make_contrib_case(
        "DynamicQuantizeLSTM",
        *(
            sample_input(4, 1, 3),
            sample_int7(2, 3, 20),
            sample_int7(2, 5, 20),
            sample_floats(2, 40),
            None,
            None,
            None,
            None,
        ),
        *(sample_scales(2), np.zeros(2, np.int8), sample_scales(2, 20), np.zeros((2, 20), np.int8)),
        hidden_size=5,
        direction="bidirectional",
        outputs="y,h,c",
    ),
    "q_gemm": make_qgemm(*OUTPUT_QUANTIZATION),
    "q_gemm_to_float": make_qgemm(),
    "q_add": make_contrib_case(
        "QLinearAdd", *sample_quantized(2, 5), *sample_quantized(5), *OUTPUT_QUANTIZATION
    ),
    "q_mul": make_contrib_case(
        "QLinearMul", *sample_quantized(2, 5), *sample_quantized(5), *OUTPUT_QUANTIZATION
    ),
    "q_sigmoid": make_contrib_case("QLinearSigmoid", *sample_quantized(2, 5), *OUTPUT_QUANTIZATION),
    "q_leaky": make_contrib_case(
        "QLinearLeakyRelu", *sample_quantized(2, 5), *OUTPUT_QUANTIZATION, alpha=0.2
    ),
    "q_softmax": make_qlinear_softmax(1 / 256),
    "q_softmax_with_scale_1_over_255": make_qlinear_softmax(1 / 255),
    "q_conv_channels_last": make_contrib_case(
        "QLinearConv",
        *sample_quantized(1, 4, 3, 2),
        sample_int7(5, 2, 2, 2),
        sample_scales(5),
        np.array(0, np.int8),
        *OUTPUT_QUANTIZATION,
        channels_last=1,
    ),
    "q_max_pool": make_contrib_case(
        "NhwcMaxPool",
        RuntimeInput(sample_uint8(1, 5, 4, 3)),
        kernel_shape=[3, 2],
        pads=[1, 0, 1, 1],
    ),
    "q_pool_ceil_mode": make_contrib_case(
        "QLinearAveragePool",
        *sample_quantized(1, 2, 7),
        *OUTPUT_QUANTIZATION,
        kernel_shape=[3],
        strides=[3],
        ceil_mode=1,
        count_include_pad=1,
    ),
    "q_concat": make_contrib_case(
        "QLinearConcat",
        *OUTPUT_QUANTIZATION,
        *sample_quantized(2, 3),
        *sample_quantized(2, 4),
        axis=1,
    ),
    "q_where": make_contrib_case(
        "QLinearWhere",
        RuntimeInput(sample_floats(2, 3) > 0),
        *sample_quantized(2, 3),
        *sample_quantized(2, 3),
        *OUTPUT_QUANTIZATION,
    ),
    "q_pool": make_contrib_case(
        "QLinearAveragePool",
        *sample_quantized(1, 2, 4, 4),
        *OUTPUT_QUANTIZATION,
        kernel_shape=[2, 3],
    ),
    "q_global_pool": make_contrib_case(
        "QLinearGlobalAveragePool",
        *sample_quantized(1, 3, 3, 2),
        *OUTPUT_QUANTIZATION,
        channels_last=1,
    ),
    "two_bits": make_matmul_n_bits(2),
    "four_bits": make_matmul_n_bits(4, sample_uint8(6, 2), None, sample_floats(6)),
    "four_bits_float_zeros": make_matmul_n_bits(4, sample_floats(6, 3)),
    "four_bits_reordered": make_matmul_n_bits(
        4, sample_floats(6, 3), generator.sample_ints(np.int32, 0, 3, 48)
    ),
    "eight_bits": make_matmul_n_bits(8, sample_uint8(6, 3)),
    "fp4": make_contrib_case(
        "MatMulBnb4",
        sample_input(2, 9),
        sample_uint8(23),
        sample_floats(3),
        K=9,
        N=5,
        block_size=16,
        quant_type=0,
    ),
    "nf4": make_contrib_case(
        "MatMulBnb4",
        sample_input(2, 9),
        sample_uint8(23),
        sample_floats(3),
        K=9,
        N=5,
        block_size=16,
        quant_type=1,
    ),
    "gather_blocks": make_contrib_case(
        "GatherBlockQuantized",
        *(
            sample_uint8(7, 24),
            RuntimeInput(np.array([[0, -1], [3, 3]])),
            sample_scales(7, 3),
            sample_uint8(7, 2),
        ),
        block_size=16,
    ),
    "gather_bytes": make_contrib_case(
        "GatherBlockQuantized",
        sample_uint8(7, 32),
        RuntimeInput(np.array([6])),
        sample_scales(7, 2),
        block_size=16,
        bits=8,
    ),
    "gather_float8_rows": make_contrib_case(
        "GatherBlockQuantized",
        sample_floats(7, 20).astype(float8_e4m3fn),
        RuntimeInput(np.array([[6, 0]])),
        sample_scales(7, 1),
        block_size=0,
    ),
    "gather_float8_shared_scales": make_contrib_case(
        "GatherBlockQuantized",
        sample_floats(7, 20).astype(float8_e4m3fn),
        RuntimeInput(np.array([6, 0])),
        sample_scales(1, 2),
        block_size=16,
    ),
    "experts_without_biases": make_contrib_case(
        "MoE",
        *(sample_input(5, 4), sample_input(5, 3), sample_floats(3, 6, 4)),
        *(None, sample_floats(3, 4, 6)),
        k=1,
        activation_type="relu",
    ),
    "experts_with_equal_logits": make_contrib_case(
        "MoE",
        sample_input(2, 4),
        RuntimeInput(np.array([[1, 1, 1, 1], [0, 2, 0, -1]], np.float32)),
        *(sample_floats(4, 6, 4), None, sample_floats(4, 4, 6)),
        k=2,
        activation_type="identity",
    ),
    **{
        f"experts_{activation}": make_contrib_case(
            "MoE",
            *(sample_input(2, 3, 4), sample_input(6, 5)),
            *(sample_floats(5, width, 4), sample_floats(5, width)),
            *(sample_floats(5, 4, 6), sample_floats(5, 4)),
            k=2,
            activation_type=activation,
            **attributes,
        )
        for activation, width, attributes in (
            ("gelu", 6, {}),
            ("silu", 6, {"normalize_routing_weights": 1}),
            ("swiglu", 12, SWIGLU_ATTRIBUTES),
        )
    },
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name: str, tmp_path: Path) -> None:
    CASES[name].verify_outputs(tmp_path)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (make_fused_gemm("Swirl"), 'the activation "Swirl" is not supported'),
        (make_attention(do_rotary=1), '"do_rotary" is not supported'),
        (make_attention(qkv_hidden_sizes=[8, 8, 2**62]), "sum to the axis size"),
        (make_matmul_n_bits(4, None, generator.sample_ints(np.int32, 3, 4, 40)), "out of range"),
        (
            make_group_query(*[None] * 7, sample_floats(16), sample_floats(16)),
            "input 14 is not supported",
        ),
        (
            make_contrib_case(
                "MultiHeadAttention",
                sample_input(1, 2, 8),
                sample_input(1, 3, 8),
                sample_input(1, 3, 8),
                num_heads=2,
                unidirectional=1,
            ),
            "one new key for each query",
        ),
        (
            make_contrib_case("BiasGelu", sample_input(5, 5), sample_floats(5, 1)),
            "must have shape [5]",
        ),
        (
            make_contrib_case(
                "QLinearSigmoid",
                RuntimeInput(sample_uint8(2, 2)),
                sample_scales(2),
                sample_uint8(),
                *OUTPUT_QUANTIZATION,
            ),
            "must have exactly 1 element",
        ),
        (make_matmul_n_bits(3), "bit width of 3"),
        (
            make_embed_layer_norm(PADDING_MASK, RuntimeInput(to_int32([[0, 1, 2, 3, -1]]))),
            "out of range",
        ),
    ],
)
def test_rejects_invalid_node(case: OracleCase, message: str, tmp_path: Path) -> None:
    assert message in case.capture_error(tmp_path)

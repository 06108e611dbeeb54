"""NaN in reductions, exact results after cancellation, quantisation scales and long DFTs."""

import itertools

import numpy as np
import pytest

from support.command import run_cli
from support.models import parse_model, save_model, to_float32, verify_model
from support.oracle import RandomGenerator, RuntimeInput, make_node_case

NAN = np.nan

NAN_SENSITIVE_NODES = """
    a = ReduceMax(x, axes)
    b = ReduceMin(x, axes)
    c = ArgMax<axis = 1>(x)
    d = ArgMin<axis = 1>(x)
    e = ArgMax<axis = 1, select_last_index = 1>(x)
    f = ArgMin<axis = 1, select_last_index = 1>(x)
    g, h = TopK(x, k)
    i, j = TopK<largest = 0>(x, k)
    l = Hardmax(x)
    m = ReduceMax(x)
    image = Unsqueeze(x, axes)
    n = GlobalMaxPool(image)
"""


def make_special_rows(column_count):
    """Returns every row of three special values, repeated to `column_count` columns."""
    rows = to_float32(list(itertools.product([NAN, -np.inf, 1, np.inf], repeat=3)))
    return np.resize(rows.T, (column_count, len(rows))).T.copy()


@pytest.mark.parametrize(("row_count", "column_count"), [(64, 3), (64, 70), (1, 3)])
def test_reductions_follow_reference_evaluator_on_nan(tmp_path, row_count, column_count):
    outputs = "a, b, c, d, e, f, g, h, i, j, l, m, n"
    signature = f"(float[{row_count}, {column_count}] x) => ({outputs})"
    proto = parse_model(f"{signature} {{ {NAN_SENSITIVE_NODES} }}", axes=[1], k=[2])
    x = np.roll(make_special_rows(column_count), -34, axis=0)[:row_count]
    verify_model(tmp_path, proto, {"x": x})


def test_masked_nan_does_not_reach_max_sim(tmp_path):
    proto = parse_model(
        """(float[8, 4] q, float[4, 20] d, bool[20] mask) => (y) {
            logits = MatMul(q, d)
            masked = Where(mask, logits, fill)
            y = ReduceMax(masked, axes)
        }""",
        fill=to_float32(-9),
        axes=[1],
    )
    random = RandomGenerator()
    q, d = random.sample_floats(8, 4), random.sample_floats(4, 20)
    q[2, 0] = d[1, 19] = NAN
    verify_model(tmp_path, proto, {"q": q, "d": d, "mask": np.arange(20) < 17})
    assert "maxsim" in run_cli("bench", save_model(tmp_path, proto), "--profile")


@pytest.mark.parametrize(
    ("attributes", "values", "indexes"),
    [
        ("strides = [2]", [1, 2, 3, NAN], [1, 2, 5, 6]),
        ("strides = [3], pads = [1, 1]", [NAN, 2, 3, NAN], [0, 2, 5, 8]),
    ],
)
def test_max_pool_skips_nan_unless_window_has_no_number(tmp_path, attributes, values, indexes):
    node = f"y, i = MaxPool<kernel_shape = [2], {attributes}>(x)"
    proto = parse_model(f"(float[1, 1, 9] x) => (y, i) {{ {node} }}")
    x = to_float32([[[NAN, 1, 2, NAN, -np.inf, 3, NAN, NAN, NAN]]])
    verify_model(tmp_path, proto, {"x": x}, [to_float32([[values]]), np.array([[indexes]])])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Div(sum, sixty)",
        "scaled = Mul(sum, tenth) y = GreaterOrEqual(scaled, zero)",
        "biased = Add(sum, tenth) y = Mul(biased, sixty)",
        "y = BatchNormalization(sum, tenth, tenth, sixty, sixty)",
    ],
)
def test_operations_after_cancelling_sum_keep_its_exact_result(tmp_path, nodes):
    proto = parse_model(
        f"(float[3, 3] x) => (y) {{ sum = MatMul(x, w) {nodes} }}",
        w=to_float32([[0.5], [1], [-1.5]]),
        sixty=to_float32([60]),
        tenth=to_float32([0.1]),
        zero=to_float32([0]),
    )
    x = to_float32([[1, 1, 1], [2**30 + 256, 2**29, 0], [3 * 2**28 + 256, 0, 2**28]])
    verify_model(tmp_path, proto, {"x": x}, rtol=1e-6, atol=0)


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_quantized_lstm_excludes_padding_from_its_scale(tmp_path, direction):
    random = RandomGenerator()
    x = random.sample_floats(5, 1, 4)
    weights = [random.sample_ints(np.int8, -64, 64, 1, size, 12) for size in (4, 3)]
    quantization = [random.sample_scales(1), np.zeros(1, np.int8)]

    def make_case(steps, lengths):
        inputs = [RuntimeInput(steps), *weights, None, lengths, None, None, None]
        return make_node_case(
            "com.microsoft.DynamicQuantizeLSTM",
            *inputs,
            *quantization * 2,
            outputs=",h",
            hidden_size=3,
            direction=direction,
        )

    expected = make_case(x[:2], None).run_onnx_runtime()
    x[2:] = -999
    padded = make_case(x, RuntimeInput(np.int32([2])))
    verify_model(tmp_path, padded.model, padded.feeds, expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(
    ("input_length", "length", "attributes"),
    [
        (512, 512, "onesided = 1"),
        (600, 1000, "onesided = 0"),
        (521, 521, "onesided = 1"),
        (601, 1200, "onesided = 1, inverse = 1"),
    ],
)
def test_long_dft_matches_numpy(tmp_path, input_length, length, attributes):
    part_count = 1 if attributes == "onesided = 1" else 2
    x = RandomGenerator().sample_floats(2, input_length, part_count)
    signal = x.astype(np.float64) @ np.array([1, 1j][:part_count])
    if "inverse" in attributes:
        expected = np.fft.irfft(signal, length)[..., None]
    else:
        spectrum = np.fft.rfft(signal, length) if part_count == 1 else np.fft.fft(signal, length)
        expected = np.stack([spectrum.real, spectrum.imag], -1)
    signature = f"(float[2, {input_length}, {part_count}] x) => (y)"
    proto = parse_model(f"{signature} {{ y = DFT<{attributes}>(x, n) }}", n=np.int64(length))
    tolerance = 1e-6 * float(np.abs(expected).max())
    verify_model(tmp_path, proto, {"x": x}, [to_float32(expected)], atol=tolerance)

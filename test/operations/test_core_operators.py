"""Edge cases of the core operators that importers often miss and ONNX's tests do not cover."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from support.models import (
    capture_cli_error,
    capture_scoring_error,
    parse_model,
    save_model,
    to_float32,
    verify_model,
)

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
RANK3_INPUT = to_float32(np.arange(24).reshape(2, 3, 4) % 7)


@pytest.mark.parametrize(
    ("start", "end", "step", "expected"),
    [
        (-1, INT64_MIN, -1, [4, 3, 2, 1, 0]),
        (INT64_MAX, -4, -2, [4, 2]),
        (INT64_MIN, INT64_MIN, -1, [0]),
        (INT64_MIN, INT64_MAX, INT64_MAX, [0]),
        (3, INT64_MIN, INT64_MIN, [3]),
        (2, INT64_MAX, -1, []),
    ],
)
def test_slice_clamps_by_step_sign(tmp_path, start, end, step, expected):
    proto = parse_model(
        "(float[5] x) => (y) { y = Slice(x, a, b, , c) }", a=[start], b=[end], c=[step]
    )
    verify_model(tmp_path, proto, {"x": to_float32(range(5))}, [to_float32(expected)])


@pytest.mark.parametrize(("opset", "axes"), [(11, (1, 2)), (13, (2,))])
def test_softmax_log_softmax_and_hardmax_flatten_before_opset_13(tmp_path, opset, axes):
    x = RANK3_INPUT + to_float32(np.arange(24).reshape(2, 3, 4)) / 100
    proto = parse_model(
        "(float[2,3,4] x) => (a, b, c) { a = Softmax(x) b = LogSoftmax(x) c = Hardmax(x) }", opset
    )
    softmax = np.exp(x) / np.exp(x).sum(axes, keepdims=True)
    verify_model(
        tmp_path,
        proto,
        {"x": x},
        [softmax, np.log(softmax), to_float32(x == x.max(axes, keepdims=True))],
    )


def test_reshape_copies_input_size_for_zero_unless_allowzero(tmp_path):
    text = "(float[2,3,4] x) => (y) {{ y = Reshape<allowzero = {}>(x, shape) }}"
    verify_model(
        tmp_path,
        parse_model(text.format(0), shape=[0, 12]),
        {"x": RANK3_INPUT},
        [RANK3_INPUT.reshape(2, 12)],
    )
    assert "to [0,12]: the cell counts differ" in capture_cli_error(
        save_model(tmp_path, parse_model(text.format(1), shape=[0, 12]))
    )


@pytest.mark.parametrize(
    ("opset", "node", "expected"),
    [
        (11, "ReduceSum<axes = [1]>(x)", RANK3_INPUT.sum(1, keepdims=True)),
        (13, "ReduceSum(x, one)", RANK3_INPUT.sum(1, keepdims=True)),
        (13, "ReduceSum<noop_with_empty_axes = 1>(x)", RANK3_INPUT),
        (17, "ReduceMax<axes = [-1], keepdims = 0>(x)", RANK3_INPUT.max(-1)),
        (18, "ReduceSumSquare<noop_with_empty_axes = 1>(x)", RANK3_INPUT**2),
        (11, "Unsqueeze<axes = [-1, 0]>(x)", RANK3_INPUT[None, ..., None]),
        (9, "Slice<starts = [1], ends = [9]>(x)", RANK3_INPUT[1:]),
        (6, "Clip<max = 3.0>(x)", RANK3_INPUT.clip(max=3)),
        (
            10,
            "Pad<pads = [0, 0, 1, 0, 0, -1], value = 9.0>(x)",
            np.insert(RANK3_INPUT[..., :3], 0, 9, 2),
        ),
        (
            6,
            "Add<broadcast = 1, axis = 0>(x, two)",
            RANK3_INPUT + to_float32([10, 20])[:, None, None],
        ),
    ],
)
def test_reads_attribute_or_input_by_opset_version(tmp_path, opset, node, expected):
    proto = parse_model(
        f"(float[2,3,4] x) => (y) {{ y = {node} }}", opset, one=[1], two=to_float32([10, 20])
    )
    verify_model(tmp_path, proto, {"x": RANK3_INPUT}, [expected])


def test_rejects_attribute_from_other_opset(tmp_path):
    proto = parse_model("(float[2,3] x) => (y) { y = ReduceSum<axes = [1]>(x) }", 13)
    assert 'unknown attribute "axes" in opset 13' in capture_cli_error(save_model(tmp_path, proto))


@pytest.mark.parametrize("node", ["Gather(x, i)", "GatherElements(x, i)", "GatherND(x, column)"])
def test_gather_supports_negative_indexes_and_checks_bounds(tmp_path, node):
    proto = parse_model(
        f"(float[3] x, int64[2] i) => (y) {{ column = Unsqueeze(i, one) [gather] y = {node} }}",
        one=[1],
    )
    x = to_float32([1, 2, 3])
    verify_model(tmp_path, proto, {"x": x, "i": np.array([-3, 2])}, [to_float32([1, 3])])
    for invalid_index in (3, -4):
        message = capture_scoring_error(
            tmp_path, proto, {"x": x, "i": np.array([0, invalid_index])}
        )
        assert 'node "gather"' in message
        assert f"out of range: {invalid_index} is not in [-3, 2]" in message


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_crops_with_negative_padding(tmp_path, mode):
    proto = parse_model(
        f'(float[2,3,4] x) => (y) {{ y = Pad<mode = "{mode}">(x, pads, , axes) }}',
        pads=[-1, 5],
        axes=[-1],
    )
    verify_model(
        tmp_path,
        proto,
        {"x": RANK3_INPUT},
        [np.pad(RANK3_INPUT[..., 1:], [(0, 0), (0, 0), (0, 5)], mode)],
    )


@pytest.mark.parametrize("k", [-9, -1, 0, 2])
def test_eye_like_supports_any_diagonal_and_dtype(tmp_path, k):
    proto = parse_model(f"(float[3,5] x) => (y) {{ y = EyeLike<k = {k}, dtype = 6>(x) }}")
    verify_model(tmp_path, proto, {"x": to_float32(np.zeros((3, 5)))}, [np.eye(3, 5, k, np.int32)])


SPARSE_TENSOR = onnx.helper.make_sparse_tensor(
    *map(onnx.numpy_helper.from_array, (to_float32([5]), np.array([[1, 0]]))), [2, 2]
)


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ({"value_float": 1.5}, to_float32(1.5)),
        ({"value_floats": [1.5, 2.0]}, to_float32([1.5, 2])),
        ({"value_int": 7}, np.array(7)),
        ({"value_ints": [7, 8]}, np.array([7, 8])),
        ({"value_string": "a"}, np.array("a", object)),
        ({"value_strings": ["a", "bøker"]}, np.array(["a", "bøker"], object)),
        ({"sparse_value": SPARSE_TENSOR}, to_float32([[0, 0], [5, 0]])),
    ],
)
def test_constant_accepts_every_value_attribute(tmp_path, attribute, expected):
    proto = parse_model("() => (y) { }")
    proto.graph.node.append(onnx.helper.make_node("Constant", [], ["y"], **attribute))
    verify_model(tmp_path, proto, {}, [expected])


def test_integer_div_truncates_and_mod_sign_follows_fmod(tmp_path):
    proto = parse_model(
        "(int64[4] a, int64[4] b) => (q, m, f)"
        "{ q = Div(a, b) m = Mod(a, b) f = Mod<fmod = 1>(a, b) }"
    )
    a, b = np.array([7, -7, 7, -7]), np.array([2, 2, -2, -2])
    verify_model(
        tmp_path, proto, {"a": a, "b": b}, [np.array([3, -3, -3, 3]), a % b, np.fmod(a, b)]
    )
    assert "divided by zero" in capture_scoring_error(tmp_path, proto, {"a": a, "b": b + 2})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32"])
def test_integer_overflow_wraps(tmp_path, dtype):
    info = np.iinfo(dtype)
    a, b = np.random.default_rng(0).integers(info.min, info.max, (2, 50), dtype)
    nodes = "s = Add(a, b) d = Sub(a, b) p = Mul(a, b) o = BitwiseOr(a, b) c = Cast<to = 3>(a)"
    proto = parse_model(f"({dtype}[50] a, {dtype}[50] b) => (s, d, p, o, c) {{ {nodes} }}")
    verify_model(
        tmp_path, proto, {"a": a, "b": b}, [a + b, a - b, a * b, a | b, a.astype(np.int8)], rtol=0
    )


def test_rejects_integers_above_2_to_the_53(tmp_path):
    proto = parse_model("(int64[1] a) => (y) { [square] b = Mul(a, a) y = Mod(b, ten) }", ten=[10])
    verify_model(tmp_path, proto, {"a": np.array([2**26 + 1])}, rtol=0)
    proto = parse_model("(int64[1] a) => (y) { [square] b = Mul(a, a) y = Div(b, ten) }", ten=[10])
    assert 'node "square"' in capture_scoring_error(tmp_path, proto, {"a": np.array([2**27 + 1])})
    assert 'input "a"' in capture_scoring_error(tmp_path, proto, {"a": np.array([2**53 + 1])})
    for node in ("Identity(huge)", "Add(a, huge)", "Mod(huge, ten)", "Equal(huge, other)"):
        proto = parse_model(
            f"(int64[1] a) => (y) {{ y = {node} }}", huge=[2**60 + 1], other=[2**60], ten=[10]
        )
        assert "2^53" in capture_cli_error(save_model(tmp_path, proto))


def test_accepts_out_of_range_constant_that_folding_discards(tmp_path):
    nodes = """l = Log(d) i = Cast<to = 7>(l) clamped = Min(i, huge)
               small = Less(d, two) b = Where(small, zero, clamped) y = Add(a, b)"""
    proto = parse_model(
        f"(int64[2] a) => (y) {{ {nodes} }}",
        d=to_float32([0, 30]),
        huge=INT64_MAX,
        two=to_float32(2),
        zero=0,
    )
    verify_model(tmp_path, proto, {"a": np.array([1, 1])}, [np.array([1, 4])])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_cast_rounds_every_tie_to_even(tmp_path, dtype):
    byte_count = np.dtype(dtype).itemsize
    with np.errstate(all="ignore"):
        exact = (
            np.arange(2 ** (8 * byte_count - 1), dtype=f"u{byte_count}")
            .view(dtype)
            .astype(np.float32)
        )
        ties = to_float32(exact[:-1] / 2 + exact[1:] / 2)
        x = np.concatenate([exact, ties, -ties, np.nextafter(ties, np.inf), np.nextafter(ties, 0)])
        expected = x.astype(dtype).astype(np.float32)
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    proto = parse_model(
        f"(float[{len(x)}] x) => (y) {{ s = Cast<to = {to}, saturate = 0>(x) y = Cast<to = 1>(s) }}"
    )
    verify_model(tmp_path, proto, {"x": x}, [expected], rtol=0, atol=0)


def test_scalar_rounds_to_float32(tmp_path):
    proto = parse_model("(float x) => (y) { a = Mul(x, ten) y = Floor(a) }", ten=to_float32(10))
    verify_model(tmp_path, proto, {"x": to_float32(0.7)}, [to_float32(7)])


def test_where_ignores_nan_and_inf_in_unselected_operand(tmp_path):
    proto = parse_model("(bool[2] c, float[2] a, float[2] b) => (y) { y = Where(c, a, b) }")
    inputs = {
        "c": np.array([True, False]),
        "a": to_float32([1, np.nan]),
        "b": to_float32([np.inf, 2]),
    }
    verify_model(tmp_path, proto, inputs, [to_float32([1, 2])])


def test_max_min_and_clip_propagate_nan(tmp_path):
    proto = parse_model(
        "(float[2] a, float[2] b) => (h, l, c) { h = Max(a, b) l = Min(a, b) c = Clip(a, one) }",
        one=to_float32(1),
    )
    nans = to_float32([np.nan, np.nan])
    verify_model(
        tmp_path,
        proto,
        {"a": to_float32([np.nan, 0]), "b": to_float32([0, np.nan])},
        [nans, nans, to_float32([np.nan, 1])],
    )


def test_ties_select_lowest_index_unless_select_last_index(tmp_path):
    nodes = "a = ArgMax(x) b = ArgMax<select_last_index = 1>(x) v, i = TopK(x, k)"
    proto = parse_model(f"(float[40] x) => (a, b, i) {{ {nodes} }}", k=[25])
    order = np.array([*range(1, 40, 2), 0, 2, 4, 6, 8])
    verify_model(
        tmp_path, proto, {"x": to_float32([0, 1] * 20)}, [np.array([1]), np.array([39]), order]
    )


def test_arg_max_and_arg_min_of_all_nan_return_index_0(tmp_path):
    proto = parse_model("(float[3] x) => (a, b) { a = ArgMax(x) b = ArgMin(x) }")
    verify_model(tmp_path, proto, {"x": to_float32([np.nan] * 3)}, [np.array([0])] * 2)


@pytest.mark.parametrize(("size", "k", "largest"), [(333, 3, 1), (1000, 20, 0), (30522, 5, 1)])
def test_top_k_on_long_axis_matches_stable_sort(tmp_path, size, k, largest):
    x = to_float32(np.random.default_rng(0).integers(0, size // 4, (size, 2)))
    x[:: size // 2] = np.nan
    node = f"v, i = TopK<axis = 0, largest = {largest}>(x, k)"
    proto = parse_model(f"(float[{size}, 2] x) => (v, i) {{ {node} }}", k=[k])
    keys = np.where(np.isnan(x), np.inf, x)
    order = np.argsort(-keys if largest else keys, axis=0, kind="stable")[:k]
    verify_model(tmp_path, proto, {"x": x}, [np.take_along_axis(x, order, 0), order])


@pytest.mark.parametrize(
    ("opset", "input_type", "node", "x"),
    [
        (29, "float[2, 2]", "LogCumSumExp(x)", to_float32([[1, 2], [3, 4]])),
        (21, "float[2, 0]", "Hardmax(x)", to_float32([[], []])),
        (21, "int32[2, 2]", "Gemm<alpha = 0.5, beta = 0.5>(x, x, x)", np.int32([[1, 2], [0, 3]])),
        (21, "bool[3]", 'ScatterElements<reduction = "add">(x, i, x)', np.array([1, 0, 0], bool)),
        (21, "bool[3]", 'ScatterElements<reduction = "mul">(x, i, x)', np.array([1, 0, 1], bool)),
    ],
)
def test_matches_reference_evaluator(tmp_path, opset, input_type, node, x):
    proto = parse_model(f"({input_type} x) => (y) {{ y = {node} }}", opset, i=[1, 2, 1])
    verify_model(tmp_path, proto, {"x": x})


def test_integer_reduce_l2_does_not_overflow(tmp_path):
    proto = parse_model("(int32[2] x) => (y) { y = ReduceL2(x) }")
    verify_model(tmp_path, proto, {"x": np.int32([60000, 80000])}, [np.int32([100000])])


def test_softplus_and_asinh_are_accurate_at_extreme_magnitudes(tmp_path):
    x = to_float32([-80, -20, -1e-20, 1e-20, 200, 1e30])
    proto = parse_model("(float[6] x) => (s, a) { s = Softplus(x) a = Asinh(x) }")
    verify_model(tmp_path, proto, {"x": x}, [np.logaddexp(0, x), np.arcsinh(x)], atol=0)


@pytest.mark.parametrize(
    "equation", ["ij,jk,kl->li", "ii,jk,jk", "...j,k...,ab->...k", "ij,ij,ij->"]
)
def test_einsum_accepts_three_operands(tmp_path, equation):
    a, b, c = to_float32(np.random.default_rng(0).integers(-3, 4, (3, 3, 3)))
    proto = parse_model(
        "(float[3,3] a, float[3,3] b, float[3,3] c) => (y)"
        f'{{ y = Einsum<equation = "{equation}">(a, b, c) }}'
    )
    verify_model(tmp_path, proto, {"a": a, "b": b, "c": c}, [np.einsum(equation, a, b, c)])


def test_clip_defaults_omitted_bound_to_finite_limit(tmp_path):
    proto = parse_model("(float[2] x) => (y) { y = Clip(x, zero) }", zero=to_float32(0))
    verify_model(
        tmp_path,
        proto,
        {"x": to_float32([np.inf, -1])},
        [to_float32([np.finfo(np.float32).max, 0])],
    )


def test_squeeze_with_empty_axes_keeps_shape(tmp_path):
    proto = parse_model(
        "(float[1,2] x) => (y) { y = Squeeze(x, none) }", none=np.array([], np.int64)
    )
    verify_model(tmp_path, proto, {"x": to_float32([[1, 2]])})


def test_rejects_loop_with_runtime_dependent_semantics(tmp_path):
    body = "b (int64 i, bool c, float[1] v) => (bool d, float[1] w) { d = Less(i, one) w = Neg(v) }"
    proto = parse_model(
        f"(float[1] x) => (y) {{ y = Loop<body = {body}>(five, , x) }}", one=1, five=5
    )
    assert "add a condition input" in capture_cli_error(save_model(tmp_path, proto))

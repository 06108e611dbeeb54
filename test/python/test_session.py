"""Tests of InferenceSession and of run-time sizes, against ONNX Runtime."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_import
from support.cases import find_shared_models
from support.command import RANKER_PATH, run_cli
from support.models import (
    capture_cli_error,
    parse_model,
    save_model,
    write_case,
    write_tensors,
)
from support.text_model import TEXT_MODEL, make_tokens

GENERATOR = np.random.default_rng(0)
BOUND = {"max_dims": {"sequence": 40}}


def make_floats(*shape):
    return GENERATOR.standard_normal(shape, np.float32)


def run_reference(proto, feed):
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feed)


def assert_outputs_match(session, proto, feed):
    for actual, expected in zip(session.run(None, feed), run_reference(proto, feed), strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_text_of_any_length_needs_few_plans():
    session = onnx_import.InferenceSession(TEXT_MODEL)
    for batch, length in [(1, 1), (1, 7), (3, 128), (2, 129), (1, 300), (5, 2), (1, 200)]:
        assert_outputs_match(session, TEXT_MODEL, {"ids": make_tokens(batch, length)})
    assert session.get_statistics() == (3, 1)


@pytest.mark.parametrize(
    ("text", "shape_lists"),
    [
        pytest.param(
            "(float[b,3] x) => (y) { y = Softmax<axis=0>(x) }",
            [[(1, 3)], [(4, 3)], [(3, 3)], [(1, 3)], [(9, 3)]],
            id="listwise",
        ),
        pytest.param(
            """(float[b,s] x) => (y) { q, scale, zero = DynamicQuantizeLinear(x)
                                       y = DequantizeLinear(q, scale, zero) }""",
            [[(1, 5)], [(4, 5)], [(3, 9)], [(1, 2)]],
            id="quantization scale of the batch",
        ),
        pytest.param(
            "(float[b,3] x) => (y) { y = Transpose(x) }",
            [[(1, 3)], [(5, 3)]],
            id="batch on axis 1 of the output",
        ),
        pytest.param(
            "(float[b,3] x) => (y) { y = Flatten<axis=0>(x) }",
            [[(1, 3)], [(5, 3)]],
            id="flattened batch",
        ),
        pytest.param(
            "(float[b,3] q, float[b,3] d) => (y) { y = Mul(q, d) }",
            [[(1, 3), (1, 3)], [(1, 3), (6, 3)], [(6, 3), (6, 3)], [(4, 3), (1, 3)]],
            id="broadcast row",
        ),
        pytest.param(
            "(float[3] q, float[b,3] d) => (y, z) { y = Mul(q, d)\n z = Neg(q) }",
            [[(3,), (1, 3)], [(3,), (6, 3)]],
            id="input and output without a batch axis",
        ),
        pytest.param(
            "(float[q,3] a, float[d,3] b) => (y) { y = Gemm<transB=1>(a, b) }",
            [[(1, 3), (1, 3)], [(4, 3), (4, 3)], [(2, 3), (5, 3)], [(1, 3), (5, 3)]],
            id="all pairs",
        ),
        pytest.param(
            "(float[1,m] a, float[1,n] b) => (y) { y = Add(a, b) }",
            [[(1, 4), (1, 4)], [(1, 1), (1, 5)], [(1, 5), (1, 1)], [(1, 6), (1, 6)]],
            id="broadcast between run-time sizes",
        ),
        pytest.param(
            "(float[?,?] a, float[?,?] b) => (y) { y = Concat<axis=1>(a, b) }",
            [[(2, 3), (2, 4)], [(1, 0), (1, 2)], [(0, 3), (0, 1)], [(3, 50), (3, 1)]],
            id="unnamed and empty axes",
        ),
        pytest.param(
            "(float[n,n] x) => (y) { y = MatMul(x, x) }",
            [[(1, 1)], [(3, 3)], [(5, 5)]],
            id="square",
        ),
        pytest.param(
            "(float[n,a,b,c,d,e,f] x) => (y) { y = Neg(x) }",
            [[(2, 1, 2, 3, 1, 2, 3)]],
            id="many dynamic axes",
        ),
        pytest.param(
            "(float[] x) => (y) { y = Relu(x) }", [[(2,)], [(2, 3, 4)], [()]], id="unknown rank"
        ),
        pytest.param(
            "(float[b,1,h,w] x) => (y) { y = MaxPool<kernel_shape=[2,2],strides=[2,2]>(x) }",
            [[(1, 1, 4, 6)], [(3, 1, 4, 6)], [(2, 1, 7, 5)]],
            id="image",
        ),
    ],
)
def test_outputs_are_those_of_the_whole_batch(text, shape_lists):
    proto = parse_model(text)
    session = onnx_import.InferenceSession(proto)
    names = [value.name for value in proto.graph.input]
    for shapes in shape_lists * 2:
        feed = {name: make_floats(*shape) for name, shape in zip(names, shapes, strict=True)}
        assert_outputs_match(session, proto, feed)


def test_cache_is_bounded_for_an_input_that_determines_a_shape():
    proto = parse_model("(float[1] x, int64[1] size) => (y) { y = Expand(x, size) }")
    session = onnx_import.InferenceSession(proto)
    for size in [*range(1, 50), 49, 48]:
        assert_outputs_match(session, proto, {"x": make_floats(1), "size": np.array([size])})
    statistics = session.get_statistics()
    assert statistics.cached_plan_count == 16
    assert statistics.compile_count <= 50


def test_loading_does_not_assume_training_mode():
    proto = parse_model(
        "(float[b] x, float p, bool training) => (y) { y = Dropout(x, p, training) }"
    )
    feed = {"x": make_floats(3), "p": np.array(0.5, np.float32), "training": np.array(False)}
    assert_outputs_match(onnx_import.InferenceSession(proto), proto, feed)


def read_arrays(directory, prefix):
    tensors = map(onnx.load_tensor, sorted(directory.glob(f"{prefix}_*.pb")))
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


@pytest.mark.parametrize("case", find_shared_models(), ids=lambda case: case.name)
def test_shared_model_needs_no_settings(case):
    session = onnx_import.InferenceSession(case.model_path)
    tolerances = {key: case.settings[key] for key in ("rtol", "atol")}
    for data_set in sorted(case.model_path.parent.glob("test_data_set_*")):
        expected = read_arrays(data_set, "output")
        outputs = session.run(list(expected), read_arrays(data_set, "input"))
        for actual, values in zip(outputs, expected.values(), strict=True):
            if isinstance(actual, list):
                actual = np.array([list(row.values()) for row in actual], np.float32)
            if values.dtype == object:
                np.testing.assert_array_equal(actual, values, strict=True)
            else:
                np.testing.assert_allclose(actual, values, **tolerances, strict=True)


def test_threads_share_a_session():
    session = onnx_import.InferenceSession(TEXT_MODEL)
    feeds = [{"ids": make_tokens(1 + i % 3, 1 + i * 37 % 290)} for i in range(32)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda feed: session.run(["score"], feed)[0], feeds))
    for feed, result in zip(feeds, results, strict=True):
        np.testing.assert_allclose(result, session.run(["score"], feed)[0], rtol=1e-5, atol=1e-6)


def test_interface_matches_onnx_runtime():
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 2
    arguments = {"sess_options": settings, "providers": ["CPUExecutionProvider"]}
    session = onnx_import.InferenceSession(str(RANKER_PATH), **arguments)
    reference = onnxruntime.InferenceSession(str(RANKER_PATH), **arguments)
    assert session.get_inputs() + session.get_outputs() == [
        (value.name, value.type, value.shape)
        for value in reference.get_inputs() + reference.get_outputs()
    ]
    assert session.get_provider_options() == reference.get_provider_options()
    feed = {"query": make_floats(3, 4), "document": make_floats(3, 12)}
    np.testing.assert_allclose(
        session.run(output_names=["score"], input_feed=feed, run_options=None),
        reference.run(["score"], feed),
        atol=1e-5,
    )


def test_selects_and_renames_outputs():
    session = onnx_import.InferenceSession(TEXT_MODEL, outputs=["score=relevance", "pooled"])
    assert [output.name for output in session.get_outputs()] == ["relevance", "pooled"]
    feed = {"ids": make_tokens(2, 3)}
    expected = run_reference(TEXT_MODEL, feed)[1]
    np.testing.assert_allclose(session.run(["relevance"], feed)[0], expected, atol=1e-5)


def test_maps_and_strings():
    proto = parse_model(
        """(float[b,2] x, string[b] text) => (seq(map(int64, float)) y, string[b] copy) {
          y = ai.onnx.ml.ZipMap<classlabels_int64s=[3, 7]>(x)
          copy = Identity(text) }"""
    )
    feed = {"x": make_floats(2, 2), "text": np.array(["a", "bé"], object)}
    session = onnx_import.InferenceSession(proto)
    maps, strings = session.run(None, feed)
    assert maps == run_reference(proto, feed)[0]
    assert strings.tolist() == ["a", "bé"]
    assert session.get_outputs()[0].type == "seq(map(int64,tensor(float)))"


@pytest.mark.parametrize(
    ("output_names", "feed", "message"),
    [
        (None, {}, 'required input "ids" is missing'),
        (None, {"id": [[1]]}, 'no input "id"; did you mean "ids"'),
        (None, {"ids": [1, 2]}, r"expected the shape \[batch,sequence\], got \[2\]"),
        (None, {"ids": [[0.5]]}, "cannot represent 0.5"),
        (None, {"ids": [[1, 2], [3, 999]]}, "document 1: .*999"),
        (None, {"ids": make_tokens(1, 41)}, '"sequence" has size 41, which exceeds .* 40'),
        (["scores"], {"ids": [[1]]}, "no output 'scores'"),
    ],
)
def test_invalid_call_leaves_the_session_usable(output_names, feed, message):
    session = onnx_import.InferenceSession(TEXT_MODEL, **BOUND)
    with pytest.raises(onnx_import.Error, match=message):
        session.run(output_names, feed)
    assert_outputs_match(session, TEXT_MODEL, {"ids": make_tokens(2, 40)})


def test_text_longer_than_the_position_table_is_an_error():
    session = onnx_import.InferenceSession(TEXT_MODEL)
    with pytest.raises(onnx_import.Error, match="301"):
        session.run(None, {"ids": make_tokens(1, 301)})
    assert_outputs_match(session, TEXT_MODEL, {"ids": make_tokens(1, 300)})


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (parse_model("(float[b,s] x) => (y) { y = RandomNormalLike(x) }"), {}, "RandomNormalLike"),
        (TEXT_MODEL, {"max_dims": {"sequense": 8}}, 'did you mean "sequence"'),
        (TEXT_MODEL, {"outputs": ["scor"]}, 'did you mean "score"'),
        (TEXT_MODEL, {"precision": "int4"}, "int4"),
        (TEXT_MODEL, {"threads": 0}, "expected 1 to 256 threads, got 0"),
    ],
)
def test_loading_rejects_a_model_or_an_option(model, options, message):
    with pytest.raises(onnx_import.Error, match=message):
        onnx_import.InferenceSession(model, **options)


def test_model_scores_lists_of_different_lengths():
    model = onnx_import.load(TEXT_MODEL, **BOUND)
    assert [(port.name, port.shape, port.dynamic_axes) for port in model.inputs] == [
        ("ids", (1, 40), (1,))
    ]
    documents = [make_tokens(1, 1 + i * 7 % 40)[0] for i in range(300)]
    outputs = model.score({"ids": documents})
    assert outputs["score"].shape == (300, 1)
    for i in (0, 1, 17, 255, 256, 299):
        hidden, score = run_reference(TEXT_MODEL, {"ids": documents[i][None]})
        np.testing.assert_allclose(outputs["hidden"][i], hidden[0], atol=1e-5, strict=True)
        np.testing.assert_allclose(outputs["score"][i], score[0], atol=1e-5)
    assert model.score({"ids": make_tokens(3, 5)})["hidden"].shape == (3, 5, 8)
    assert model.score({"ids": []})["hidden"] == []
    with pytest.raises(onnx_import.Error, match="size 41, which exceeds") as caught:
        model.score({"ids": [*documents, make_tokens(1, 41)]})
    assert caught.value.document == 300


def test_query_has_its_own_length():
    proto = parse_model(
        """(float[b,m,4] q, float[b,n,4] d) => (y) {
          t = Transpose<perm=[0,2,1]>(d)
          y = MatMul(q, t) }"""
    )
    model = onnx_import.load(proto, max_dims={"m": 8, "n": 8}, bindings={"q": "query(q)"})
    query, documents = make_floats(3, 4), [make_floats(2, 4), make_floats(7, 4)]
    outputs = model.score({"q": query, "d": documents})["y"]
    for actual, document in zip(outputs, documents, strict=True):
        np.testing.assert_allclose(actual, query @ document.T, atol=1e-5, strict=True)


def test_check_with_run_time_sizes():
    assert onnx_import.check(TEXT_MODEL, **BOUND).documents == 16
    inputs = {"ids": [make_tokens(1, length)[0] for length in (3, 40, 11)]}
    agreement = onnx_import.check(TEXT_MODEL, inputs, **BOUND)
    assert (agreement.documents, agreement.ranking_agreement) == (3, 1)


def test_check_reports_the_effect_of_a_reduced_precision():
    proto = parse_model(
        "(float[b,64,256] x) => (y) { h = MatMul(x, w)\n r = Relu(h)\n y = ReduceMax(r, axes) }",
        w=make_floats(256, 256) / 16,
        axes=[1, 2],
    )
    exact, reduced = (onnx_import.check(proto, precision=name) for name in ("float32", "int16"))
    assert (exact.tolerance, reduced.tolerance) == (1e-4, 1e-2)
    assert reduced.largest_error < 1e-3
    assert reduced.ranking_agreement == 1


def test_ranking_agreement_counts_the_pairs_in_another_order():
    from onnx_import._comparison import _compute_ranking_agreement

    scores = [np.array([[actual], [expected]]) for actual, expected in [(1, 1), (3, 2), (2, 3)]]
    assert _compute_ranking_agreement(scores) == pytest.approx(2 / 3)


def test_commands_accept_any_length_up_to_the_bound(tmp_path):
    feed = {"ids": make_tokens(3, 9)}
    expected = run_reference(TEXT_MODEL, feed)
    case = write_case(tmp_path / "case", TEXT_MODEL, feed, expected, rtol=1e-4, atol=1e-5)
    (tmp_path / "config.json").write_text(json.dumps(BOUND | {"precision": "int16", "threads": 2}))
    data = ["--data", case / "test_data_set_0"]
    bound = ["--max-dim", "sequence=40"]
    overridden = ["--config", tmp_path / "config.json", "--precision", "float32"]
    for flags in (bound, [*bound, "--per-document", "--threads", "2"], overridden):
        run_cli("verify", case, *flags)
        outputs = json.loads(run_cli("run", case / "model.onnx", *data, *flags))
        np.testing.assert_allclose(outputs["hidden"], expected[0], atol=1e-5)
    timing = json.loads(run_cli("bench", case / "model.onnx", *data, *bound, "--json"))
    assert set(timing) == {"load_ms", "us_per_document", "documents"}
    assert "ids" in run_cli("inspect", case / "model.onnx", *bound)


def test_commands_reject_longer_text_and_emitting(tmp_path):
    model = save_model(tmp_path, TEXT_MODEL)
    data = write_tensors(tmp_path / "data", "input", {"ids": make_tokens(1, 9)})
    for command in ("run", "bench"):
        message = capture_cli_error(command, model, "--data", data, "--max-dim", "sequence=8")
        assert 'input "ids": dimension "sequence" has size 9' in message
        assert "--max-dim sequence=9" in message
    for flags in ([], ["--emit", "profile", "-o", tmp_path / "app"]):
        assert "--dim sequence=8" in capture_cli_error(model, "--max-dim", "sequence=8", *flags)
    assert not (tmp_path / "app").exists()

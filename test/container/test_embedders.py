"""Vespa's embedders with a nested RuntimeProvider, in a container."""

import pytest

from container.models import POSITION_COUNT, make_text

VECTOR = "tensor<float>(x[32])"


def find_fallback_log_lines(server, file_name):
    lines = server.log_path.read_text().splitlines()
    return [line for line in lines if "falls back to the built-in" in line and file_name in line]


@pytest.mark.parametrize("word_count", [0, 1, 8, 100, POSITION_COUNT - 3])
@pytest.mark.parametrize(
    ("embedder", "tensor_type", "destination"),
    [
        ("embedder", VECTOR, "doc.embedding"),
        ("colbert", "tensor<float>(token{},x[32])", "doc.embedding"),
        ("colbert", "tensor<float>(token{},x[32])", "query(q)"),
        ("splade", "tensor<float>(term{})", "doc.terms"),
    ],
)
def test_embedding_equals_built_in_runtime(server, embedder, tensor_type, destination, word_count):
    arguments = (make_text(word_count), tensor_type, destination)
    call_count = server.get_metric(embedder, "calls")
    expected = server.embed(f"{embedder}_builtin", *arguments)
    assert expected and "error" not in expected
    assert server.embed(embedder, *arguments) == pytest.approx(expected, abs=1e-4)
    assert server.get_metric(embedder, "calls") == call_count + 1
    assert server.get_metric(embedder, "latency") > 0
    assert server.get_metric(embedder, "fallbacks") == 0


def test_threads_do_not_change_embedding(server):
    arguments = (make_text(100), "tensor<float>(x[256])")
    expected = server.embed("wide", *arguments)
    assert len(expected) == 256
    assert server.embed("wide_threads", *arguments) == expected


def test_int16_precision_rounds_embedding(server):
    arguments = (make_text(100), "tensor<float>(x[256])")
    exact, rounded = server.embed("wide", *arguments), server.embed("wide_int16", *arguments)
    assert rounded != exact
    assert rounded == pytest.approx(exact, abs=5e-3)


def test_rejected_model_runs_on_built_in_runtime_with_one_log_line(server):
    for word_count in (3, 5):
        expected = server.embed("embedder_builtin", make_text(word_count), VECTOR)
        actual = server.embed("rejected", make_text(word_count), VECTOR)
        assert actual == pytest.approx(expected, abs=1e-6)
    assert server.get_metric("rejected", "fallbacks") == 2
    (line,) = find_fallback_log_lines(server, "rejected.onnx")
    assert "RandomUniformLike" in line


def test_only_rejected_shapes_run_on_built_in_runtime(server):
    for word_count, fallback_count in [(8, 0), (150, 1), (9, 1), (155, 2)]:
        expected = server.embed("embedder_builtin", make_text(word_count), VECTOR)
        actual = server.embed("limited", make_text(word_count), VECTOR)
        assert actual == pytest.approx(expected, abs=1e-4)
        assert server.get_metric("limited", "fallbacks") == fallback_count
    (line,) = find_fallback_log_lines(server, "embedder.onnx")
    assert "computed_cells" in line


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("aa outside", "out of range"), (make_text(POSITION_COUNT), str(POSITION_COUNT))],
    ids=["id out of range", "text too long"],
)
def test_invalid_input_fails_only_its_request(server, text, expected_message):
    error_count = server.get_metric("embedder", "errors")
    error = server.embed("embedder", text, VECTOR)["error"]
    assert "InvalidInputException" in error and expected_message in error
    assert server.get_metric("embedder", "errors") == error_count + 1
    assert server.get_metric("embedder", "fallbacks") == 0
    assert len(server.embed("embedder", "aa", VECTOR)) == 32


def test_jvm_reports_no_misuse_of_jni(server):
    """The container runs with -Xcheck:jni, which prints a stack trace for each misuse."""
    server.embed("embedder", "aa", VECTOR)
    server.embed("embedder", "outside", VECTOR)
    assert "NativeEngine" not in server.log_path.read_text()

"""Reading valid and corrupt files in the ORT format."""

import struct
from pathlib import Path

import flatbuffers
import numpy as np
import onnxruntime
import pytest

from support.command import CommandError, run_cli
from support.models import capture_cli_error, parse_model, save_model, write_case
from support.oracle import OracleCase

MODEL = """
(float[batch, 2] x, bool twice) => (float[batch, 3] y, int64[batch] best)
    <float[2, 3] w = {1, -2, 3, 0.5, 5, -6}, float[3] b = {0.1, 0.2, 0.3}> {
  product = Gemm(x, w, b)
  h = LeakyRelu<alpha = 0.25>(product)
  y = If(twice) <
    then_branch = t () => (float[batch, 3] sum) { sum = Add(h, h) },
    else_branch = e () => (float[batch, 3] shifted) { shifted = Sub(h, b) }>
  best = ArgMax<axis = 1, keepdims = 0>(y)
}"""


@pytest.fixture
def ort_path(tmp_path: Path) -> Path:
    x = np.array([[1, 2], [-3, 0.5]], np.float32)
    case = OracleCase(parse_model(MODEL), {"x": x, "twice": np.array(False)})
    write_case(tmp_path, case.model, case.feeds, case.run_onnx_runtime())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    (tmp_path / "model.onnx").unlink()
    return tmp_path / "model.ort"


def test_scores_fused_operators_and_subgraphs(ort_path: Path) -> None:
    assert b"FusedGemm" in ort_path.read_bytes()
    assert run_cli("verify", ort_path.parent).startswith("pass")


def test_format_is_detected_by_content(ort_path: Path) -> None:
    assert "tensor<float>(d0[1],d1[2])" in run_cli(ort_path.rename(ort_path.with_suffix(".onnx")))


def test_rejects_cpu_specific_nchwc_operators(tmp_path: Path) -> None:
    proto = parse_model("(float[1, 8, 2, 2] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    assert "ORT_ENABLE_EXTENDED" in capture_cli_error(save_model(tmp_path, proto))


def test_rejects_truncated_file(ort_path: Path) -> None:
    original = ort_path.read_bytes()
    for length in (8, 20, len(original) // 2, len(original) - 8):
        ort_path.write_bytes(original[:length])
        with pytest.raises(CommandError, match="truncated or corrupt"):
            run_cli(ort_path)


def test_rejects_newer_format_version(ort_path: Path) -> None:
    six, seven = (struct.pack("<I2s", 1, digit) for digit in (b"6", b"7"))
    ort_path.write_bytes(ort_path.read_bytes().replace(six, seven))
    with pytest.raises(CommandError, match='version "7" of the ORT format'):
        run_cli(ort_path)


def test_corrupt_file_does_not_crash(ort_path: Path) -> None:
    original = np.frombuffer(ort_path.read_bytes(), np.uint8)
    generator = np.random.default_rng(1)
    error_count = 0
    for _ in range(60):
        corrupted = original.copy()
        corrupted[generator.integers(8, len(original), 6)] = generator.integers(0, 256, 6)
        ort_path.write_bytes(corrupted.tobytes())
        try:
            run_cli(ort_path)
        except CommandError:
            error_count += 1
    assert error_count > 0


def test_rejects_graphs_that_expand_exponentially(tmp_path: Path) -> None:
    builder = flatbuffers.Builder()

    def build_table(offsets: dict[int, int], attribute_type: int = 0) -> int:
        builder.StartObject(13)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        builder.PrependInt32Slot(2, attribute_type, 0)
        return int(builder.EndObject())

    def build_repeated_vector(offset: int) -> int:
        builder.StartVector(4, 10, 4)
        for _ in range(10):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    graph = build_table({})
    for _ in range(10):
        node = build_table({10: build_repeated_vector(build_table({7: graph}, attribute_type=5))})
        graph = build_table({2: build_repeated_vector(node)})
    builder.Finish(build_table({0: builder.CreateString("6"), 1: build_table({7: graph})}), b"ORTM")
    (tmp_path / "model.ort").write_bytes(builder.Output())
    with pytest.raises(CommandError, match="shared offsets expand the file"):
        run_cli(tmp_path / "model.ort")

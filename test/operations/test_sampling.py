"""Image sampling and the mel matrix, against ONNX Runtime."""

import numpy as np
import pytest

from support.oracle import RandomGenerator, RuntimeInput, make_node_case

sample_floats = RandomGenerator().sample_floats


def sample_input(*shape):
    return RuntimeInput(sample_floats(*shape))


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample_matches_inside_and_outside_the_image(tmp_path, mode, padding, align_corners):
    grid = RuntimeInput(2 * sample_floats(2, 3, 6, 2))
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    case = make_node_case("GridSample", sample_input(2, 3, 4, 5), grid, **attributes)
    case.verify_outputs(tmp_path)


def make_roi_case(**attributes):
    rois = np.array([[0.3, 1.1, 9.2, 7.7], [-6.1, -5.3, 20.4, 4.9], [3, 3, 3.2, 3.1]], np.float32)
    inputs = sample_input(2, 3, 5, 6), RuntimeInput(rois), RuntimeInput(np.array([1, 0, 1]))
    return make_node_case(
        "RoiAlign", *inputs, output_height=2, output_width=3, spatial_scale=0.5, **attributes
    )


CASES = {
    "volume": make_node_case(
        "GridSample", sample_input(1, 2, 3, 1, 4), sample_input(1, 2, 2, 3, 3)
    ),
    "affine_2d": make_node_case("AffineGrid", sample_input(2, 2, 3), np.array([2, 3, 4, 5])),
    "affine_3d": make_node_case(
        "AffineGrid", sample_input(2, 3, 4), np.array([2, 1, 2, 4, 3]), align_corners=1
    ),
    "roi_average": make_roi_case(sampling_ratio=2),
    "roi_maximum": make_roi_case(sampling_ratio=3, mode="max"),
    "roi_opset_10": make_roi_case(sampling_ratio=1, version=10),
    "deformable": make_node_case(
        "DeformConv",
        *(sample_input(2, 4, 5, 6), sample_floats(6, 2, 2, 3), sample_input(2, 24, 3, 4)),
        *(sample_floats(6), sample_input(2, 12, 3, 4)),
        group=2,
        offset_group=2,
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 1, 2],
    ),
    "mel": make_node_case(
        "MelWeightMatrix",
        *(np.array(12), np.array(64), np.array(16000)),
        *(np.array(20, np.float32), np.array(7600, np.float32)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(tmp_path, name):
    CASES[name].verify_outputs(tmp_path)


def test_rejects_adaptive_sampling_ratio(tmp_path):
    assert "positive sampling_ratio" in make_roi_case().capture_error(tmp_path)

"""ONNX's backend tests with one axis made a run-time size, so that every operator sees padding."""

import json

import onnx
import pytest

from support.cases import find_package_cases
from support.command import run_cli_unchecked

SIZE_BOUND = 13


def write_variant(case, axis, directory):
    """Names `axis` in the inputs that share the first one's size. Returns whether it applies."""
    model = onnx.load(case.model_path)
    constants = {tensor.name for tensor in model.graph.initializer}
    shapes = [
        value.type.tensor_type.shape.dim
        for value in model.graph.input
        if value.name not in constants
    ]
    if not shapes or len(shapes[0]) <= abs(axis) or not 0 < shapes[0][axis].dim_value < SIZE_BOUND:
        return False
    rank, size = len(shapes[0]), shapes[0][axis].dim_value
    for shape in shapes:
        if len(shape) == rank and shape[axis].dim_value == size:
            shape[axis].dim_param = "length"
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    directory.mkdir()
    onnx.save(model, directory / "model.onnx")
    for path in case.directory.iterdir():
        if path != case.model_path:
            (directory / path.name).symlink_to(path)
    return True


@pytest.mark.parametrize(("axis", "min_pass_count"), [(-1, 700), (-2, 500)])
def test_no_case_is_wrong(tmp_path, axis, min_pass_count):
    directories = [
        tmp_path / case.name
        for case in find_package_cases()
        if write_variant(case, axis, tmp_path / case.name)
    ]
    result = run_cli_unchecked("verify", "--json", f"--max-dim=length={SIZE_BOUND}", *directories)
    outcomes = json.loads(result.stdout)
    assert [outcome for outcome in outcomes if outcome["result"] == "wrong"] == []
    assert sum(outcome["result"] == "pass" for outcome in outcomes) >= min_pass_count

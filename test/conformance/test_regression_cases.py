"""The optional regression cases, imported with no sample data and scored from their manifests.

`verify` would hide most of their failures, because it takes sizes and constants from the data. The
`expect` setting of a case is "score" for its stored outputs, "reject" for a failed import, or
"error" for a failed import or run. unsupported/regression-cases.txt lists the cases that should
score but are rejected. ONNX_IMPORT_UPDATE=1 regenerates it.
"""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.cases import find_regression_cases
from support.command import CommandError, run_cli

UNSUPPORTED_PATH = Path(__file__).parent / "unsupported" / "regression-cases.txt"


def load_outputs(directory):
    output_count = len(list(directory.glob("output_*.pb")))
    protos = [onnx.load_tensor(directory / f"output_{i}.pb") for i in range(output_count)]
    return [onnx.numpy_helper.to_array(proto) for proto in protos]


def score_data_sets(case, directory, *run_flags):
    """Returns the outputs for each data set. Raises CommandError if the import or a run fails."""
    flags = case.settings["flags"]
    if case.settings.get("engine_only"):
        model_arguments = [case.model_path, *flags]
    else:
        run_cli(case.model_path, *flags, "--emit", "json", "-o", directory / "module")
        model_arguments = [directory / "module" / "manifest.json"]
    for data_set in case.data_sets:
        output_directory = directory / data_set.name
        run_cli("run", *model_arguments, *run_flags, "--data", data_set, "-o", output_directory)
    return [load_outputs(directory / data_set.name) for data_set in case.data_sets]


def assert_outputs_match(case, actual_outputs, expected_outputs):
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        if expected.dtype.kind == "f":
            tolerances = {key: case.settings[key] for key in ("rtol", "atol")}
            np.testing.assert_allclose(actual, expected, **tolerances, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def check_support_status(case, is_rejected):
    names = set(UNSUPPORTED_PATH.read_text().split())
    if os.environ.get("ONNX_IMPORT_UPDATE"):
        names = names | {case.name} if is_rejected else names - {case.name}
        UNSUPPORTED_PATH.write_text("".join(f"{name}\n" for name in sorted(names)))
    assert is_rejected == (case.name in names), f"{UNSUPPORTED_PATH.name} must list rejected cases"


@pytest.mark.parametrize("case", find_regression_cases(), ids=lambda case: case.name)
def test_case_has_expected_result(tmp_path, case):
    expectation = case.settings["expect"]
    if expectation == "reject":
        with pytest.raises(CommandError):
            run_cli(case.model_path, *case.settings["flags"], "--emit", "json", "-o", tmp_path)
        return
    if expectation == "error":
        with pytest.raises(CommandError):
            score_data_sets(case, tmp_path, "--per-document")
        return

    assert expectation == "score"
    try:
        outputs = score_data_sets(case, tmp_path)
    except CommandError:
        check_support_status(case, is_rejected=True)
        return
    for data_set, actual_outputs in zip(case.data_sets, outputs, strict=True):
        assert_outputs_match(case, actual_outputs, load_outputs(data_set))
    check_support_status(case, is_rejected=False)

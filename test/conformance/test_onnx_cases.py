"""ONNX's backend tests, and the ranking models from real exporters.

Each case must pass or be rejected; none may produce a wrong value or crash. The files in
unsupported/ list each rejected case with its cause. ONNX_IMPORT_UPDATE=1 regenerates them.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support.cases import find_archive_cases, find_package_cases, find_shared_models
from support.command import CLI_PATH, run_cli

OTHER_SUITES = ("pytorch-converted", "pytorch-operator", "simple")

# Maps a suite name to the function that finds its cases, and the minimum number that must pass.
SUITES = {
    "package": (find_package_cases, 1500),
    "archive-node": (find_archive_cases, 1700),
    "archive-other": (
        lambda: [case for name in OTHER_SUITES for case in find_archive_cases(name)],
        120,
    ),
}


def extract_first_cause(reason):
    """Returns the first diagnostic, with its node context reduced to the operator and no fix."""
    cause = reason.split(" | ")[0].split("model.onnx: ")[-1]
    cause = re.sub(r'^(?:the producer of|node) "[^"]*" \(([^)]*)\)', r"\1", cause)
    return re.sub(r"^\S*/(test_data_set)", r"\1", cause).split("; ")[0]


@pytest.mark.parametrize("suite", SUITES)
def test_each_case_passes_or_is_listed_as_unsupported(suite):
    find_cases, min_pass_count = SUITES[suite]
    cases = find_cases()
    if not cases:
        pytest.skip("the optional archive of ONNX's tests, onnx-tests.tar.xz, is missing")
    command = [CLI_PATH, "verify", "--json", *(case.directory for case in cases)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    assert result.returncode in (0, 1), result.stdout[-500:] + result.stderr

    failures = [outcome for outcome in json.loads(result.stdout) if outcome["result"] != "pass"]
    assert [
        failure for failure in failures if failure["result"] == "wrong" or failure["from_text"]
    ] == []
    lines = sorted(
        f"{Path(failure['case']).name}: {extract_first_cause(failure['reason'])}\n"
        for failure in failures
    )
    expected_path = Path(__file__).parent / "unsupported" / f"{suite}.txt"
    if os.environ.get("ONNX_IMPORT_UPDATE"):
        expected_path.write_text("".join(lines))
    assert lines == expected_path.read_text().splitlines(keepends=True)
    assert len(cases) - len(failures) >= min_pass_count


@pytest.mark.parametrize("case", find_shared_models(), ids=lambda case: case.name)
def test_verifies_exported_model(case):
    assert run_cli("verify", case.directory).startswith("pass")

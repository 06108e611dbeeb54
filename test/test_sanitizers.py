"""Runs the C++ unit tests under the Clang sanitizers."""

import subprocess

import pytest

from support.command import ROOT


@pytest.mark.full
@pytest.mark.parametrize(
    ("preset", "suites"),
    [
        ("asan", ["base", "tensor", "expression", "operations", "config", "engine", "api"]),
        ("tsan", ["engine", "api"]),
    ],
)
def test_unit_tests_pass_under_sanitizer(preset, suites):
    def run_command(*command):
        subprocess.run(command, cwd=ROOT, check=True)

    run_command("scripts/setup", "sanitizers")
    run_command("cmake", "--preset", preset)
    run_command(
        "cmake", "--build", "--preset", preset, "--target", *(f"{name}_test" for name in suites)
    )
    run_command("ctest", "--preset", preset, "--no-tests=error", "--tests-regex", "|".join(suites))

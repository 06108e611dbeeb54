"""Helpers for the tests of the installed command, library and wheel."""

import subprocess
from pathlib import Path

from support.command import RANKER_PATH, ROOT

BUILD_DIRECTORY = ROOT / "build" / "release"


def run_command(*command: str | Path, cwd: Path | None = None) -> str:
    """Asserts that `command` succeeds, and returns its standard output."""
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def assert_emits_ranker(*command: str | Path, model: str | Path = RANKER_PATH) -> None:
    assert "ranker_score" in run_command(*command, model)

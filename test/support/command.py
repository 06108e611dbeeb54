"""Runs the built `onnx-import` executable."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CLI_PATH = os.environ.get("ONNX_IMPORT", ROOT / "build" / "release" / "onnx-import")
RANKER_PATH = ROOT / "examples" / "ranker.onnx"


class CommandError(Exception):
    """The command exited with status 1. The message is its standard error."""


def run_cli_unchecked(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [CLI_PATH, *arguments], capture_output=True, encoding="utf-8", check=False
    )


def run_cli(*arguments: str | Path) -> str:
    """Returns standard output. Raises CommandError on status 1; any other failure asserts."""
    result = run_cli_unchecked(*arguments)
    if result.returncode == 1:
        raise CommandError(result.stderr)
    assert result.returncode == 0, f"exit status {result.returncode}: {result.stderr}"
    return result.stdout

"""Runs the FastEmbed example, which downloads a trained model."""

import os
import subprocess
import sys

import pytest

from support.command import ROOT

pytestmark = pytest.mark.full

REQUIREMENT = "fastembed==0.10.1"


def test_fastembed_computes_equal_vectors(tmp_path):
    packages = tmp_path / "packages"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*install, "--target", packages, REQUIREMENT], check=True)
    variables = {
        "PYTHONPATH": f"{ROOT}/build/release/python:{packages}",
        "FASTEMBED_CACHE_PATH": str(tmp_path / "models"),
    }
    example = [sys.executable, ROOT / "examples" / "fastembed_session.py"]
    output = subprocess.check_output(example, env=os.environ | variables, text=True)
    assert "5 vectors from onnx_import." in output
    assert float(output.split()[-1]) < 1e-5

"""Runs the examples of the README and the documentation, and checks their links."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.command import CLI_PATH, RANKER_PATH, ROOT
from support.models import write_case

BUILD_DIRECTORY = Path(CLI_PATH).parent


def extract_code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    blocks = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert blocks
    return blocks


@pytest.fixture(autouse=True)
def example_directory(tmp_path, monkeypatch):
    """Changes to a temporary directory that contains the files that the examples refer to."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BUILD_DIRECTORY}:{os.environ['PATH']}")
    shutil.copy(RANKER_PATH, tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    inputs = {"query": np.ones((3, 4), np.float32), "document": np.eye(3, 12, dtype=np.float32)}
    write_case(tmp_path / "case", onnx.load(RANKER_PATH), inputs)
    np.save("documents.npy", inputs["document"])
    Path("app/schemas").mkdir(parents=True)
    Path("app/schemas/doc.sd").write_text("schema doc { document doc {} }\n")


def split_tokens(text):
    """Truncates numbers to 4 decimals, since later digits depend on the CPU's kernels."""
    return re.sub(r"(\.\d{4})\d+", r"\1", text).split()


@pytest.mark.parametrize("page", ["../README.md", "command-line.md", "worked-example.md"])
def test_runs_command_line_examples(page):
    Path("ranker.json").write_text(extract_code_blocks("command-line.md", "jsonc")[0])
    for session in extract_code_blocks(page, "console"):
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", session, re.MULTILINE):
            actual = subprocess.check_output(command, shell=True, text=True)
            assert not expected or split_tokens(actual) == split_tokens(expected), command


@pytest.mark.parametrize("page", ["python.md", "sessions.md"])
def test_runs_python_examples(page):
    exec("\n".join(extract_code_blocks(page, "python")), {})


def test_runs_tutorial_on_example_model():
    """Omits training and export, which require PyTorch."""
    blocks = [code for code in extract_code_blocks("tutorial.md", "python") if "torch" not in code]
    exec("\n".join(blocks), {})
    assert "function ranker_score_scalar" in Path("app/schemas/doc/ranker.profile").read_text()


def test_runs_embedding_example():
    Path("main.cc").write_text(extract_code_blocks("embedding.md", "cpp")[0])
    flags = [
        f"-I{ROOT}/api/include",
        f"-L{BUILD_DIRECTORY}",
        f"-Wl,-rpath,{BUILD_DIRECTORY}",
        "-lonnx_import",
    ]
    subprocess.check_call(["c++", "-std=c++20", "main.cc", *flags])
    assert split_tokens(subprocess.check_output("./a.out", text=True)) == split_tokens(
        extract_code_blocks("embedding.md", "text")[0]
    )


def test_runs_readme_examples():
    readme = "../README.md"
    assert extract_code_blocks(readme, "text")[0].split("\n")[1] in subprocess.check_output(
        ["onnx-import", RANKER_PATH], text=True
    )
    deploy_command = extract_code_blocks(readme, "sh")[1].replace(
        "scripts/run examples/", "onnx-import "
    )
    assert "inherits ranker" in subprocess.check_output(deploy_command, shell=True, text=True)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_relative_links_resolve():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to the missing file {path}"
            assert not anchor or anchor in list_anchors(target), f"{page.name}: {path}#{anchor}"

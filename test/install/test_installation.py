"""Tests each installation method by running its result outside the checkout."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from support.command import RANKER_PATH, ROOT
from support.installation import BUILD_DIRECTORY, assert_emits_ranker, run_command

pytestmark = pytest.mark.full

# The `check` extra has no build for this version, so the test suite itself runs on an older one.
LATEST_PYTHON = "python3.15"
SCORING_SCRIPT = f"""
import onnx_import
model = onnx_import.load({str(RANKER_PATH)!r})
print(model.score({{"query": [[1] * 4], "document": [[2] * 12]}})["score"].shape)
"""


@pytest.fixture(autouse=True)
def isolate_from_checkout(tmp_path, tmp_path_factory, monkeypatch):
    """Gives all builds the same relative paths, so that they share ccache entries."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("CMAKE_GENERATOR", "Ninja")
    monkeypatch.setenv("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    monkeypatch.setenv("CXX", os.environ.get("CXX", "c++"))
    monkeypatch.setenv("CMAKE_CXX_COMPILER_LAUNCHER", "ccache")
    monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("SKBUILD_BUILD_DIR", "build/release")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A Git repository with one commit, which is a snapshot of the work tree."""
    directory = tmp_path_factory.mktemp("repository")
    tracked_files = run_command(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT
    )
    for name in filter(lambda name: (ROOT / name).is_file(), tracked_files.split("\0")):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    git = ["git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run_command(*git, "init", "--initial-branch=main")
    run_command(*git, "add", "--all")
    run_command(*git, "commit", "--no-gpg-sign", "--message=Snapshot")
    return directory


def assert_example_builds_and_runs(cmake_option):
    shutil.copytree(ROOT / "examples" / "embed", "embed")
    run_command("cmake", "-S", "embed", "-B", "embed/build", cmake_option)
    run_command("cmake", "--build", "embed/build", "--target", "reranker")
    assert "and 0 failed, across 20 swaps" in run_command("embed/build/reranker", RANKER_PATH)


def assert_pip_installs(python, requirement):
    run_command(python, "-m", "venv", "venv")
    run_command("venv/bin/pip", "install", requirement)
    assert run_command("venv/bin/python", "-c", SCORING_SCRIPT) == "(1, 1)\n"
    assert_emits_ranker("venv/bin/onnx-import")


def build_debian_package(directory):
    run_command("cpack", "--config", BUILD_DIRECTORY / "CPackConfig.cmake", "-B", directory)
    (package,) = directory.glob("onnx-import_*.deb")
    return package


def build_wheel(repository, directory):
    run_command(LATEST_PYTHON, "-m", "pip", "wheel", "--no-deps", "-w", directory, repository)
    (wheel,) = directory.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def debian_template(tmp_path_factory):
    """A minimal Debian 12 file system, with examples/ranker.onnx in its root directory."""
    if os.geteuid() != 0:
        pytest.skip("debootstrap and chroot require root privileges")
    run_command(ROOT / "scripts" / "setup", "packaging")
    directory = tmp_path_factory.mktemp("debian")
    run_command("debootstrap", "--variant=minbase", "bookworm", directory)
    shutil.copy(RANKER_PATH, directory)
    return directory


@pytest.fixture
def debian_root(debian_template, tmp_path):
    run_command("cp", "--archive", debian_template, tmp_path / "debian")
    return tmp_path / "debian"


def test_cmake_install_and_find_package(tmp_path):
    run_command("cmake", "--install", BUILD_DIRECTORY, "--prefix", "first")
    prefix = Path("first").rename(tmp_path / "relocated prefix")
    assert_emits_ranker(prefix / "bin" / "onnx-import")
    assert_example_builds_and_runs(f"-DCMAKE_PREFIX_PATH={prefix}")
    for header in (prefix / "include" / "onnx_import").iterdir():
        for included in re.findall(r"#include (.*)", header.read_text()):
            assert re.fullmatch(r'<\w+(\.h)?>|"onnx_import/\w+\.h"', included)
    exported = run_command(
        "nm", "-DC", "--defined-only", next(prefix.glob("lib*/libonnx_import.so"))
    )
    assert all("onnx_import::" in line or " OnnxImport" in line for line in exported.splitlines())


def test_debian_package(tmp_path):
    package = build_debian_package(tmp_path)
    assert "libprotobuf" in run_command("dpkg-deb", "--field", package, "Depends")
    run_command("dpkg-deb", "--extract", package, "root")
    assert_emits_ranker("root/usr/bin/onnx-import")
    assert_example_builds_and_runs(f"-DCMAKE_PREFIX_PATH={tmp_path}/root/usr")


def test_debian_package_runs_on_debian_12(debian_root, tmp_path):
    shutil.copy(build_debian_package(tmp_path), debian_root / "package.deb")
    chroot = ["chroot", debian_root, "env", "--unset=TMPDIR"]
    run_command(*chroot, "apt-get", "update")
    run_command(*chroot, "apt-get", "install", "--yes", "--no-install-recommends", "/package.deb")
    assert_emits_ranker(*chroot, "onnx-import", model="/ranker.onnx")
    run_command(*chroot, "onnx-import", "bench", "/ranker.onnx")


def test_wheel_runs_on_debian_12(repository, debian_root, tmp_path):
    """Debian 12 has only Python 3.11, so the module is resolved by the loader but not imported."""
    run_command(
        sys.executable, "-m", "zipfile", "-e", build_wheel(repository, tmp_path), debian_root
    )
    (debian_root / "onnx_import" / "onnx-import").chmod(0o755)
    # The loader needs /proc to expand $ORIGIN for an executable.
    chroot = ["chroot", debian_root, "env", "LD_ORIGIN_PATH=/onnx_import"]
    assert_emits_ranker(*chroot, "/onnx_import/onnx-import", model="/ranker.onnx")
    (module,) = debian_root.glob("onnx_import/_native*.so")
    script = f"ldd /onnx_import/{module.name} 2>&1"
    assert "not found" not in run_command(*chroot, "sh", "-c", script)


def test_fetch_content(repository):
    assert_example_builds_and_runs(f"-DONNX_IMPORT_GIT={repository.as_uri()}")


def test_wheel_bundles_dependencies(repository, tmp_path):
    assert_pip_installs(LATEST_PYTHON, build_wheel(repository, tmp_path))
    (package,) = tmp_path.glob("venv/lib/*/site-packages/onnx_import")
    assert (package / "py.typed").exists()
    for binary in (package / "onnx-import", *package.glob("_native*.so")):
        dependencies = re.findall(r"lib(\S+)\.so\S* => (\S+)", run_command("ldd", binary))
        unbundled = {name for name, path in dependencies if Path(path).parent != package}
        assert unbundled <= {"c", "gcc_s", "m", "stdc++", "z"}


def test_pip_install_from_git_url(repository):
    assert_pip_installs(sys.executable, f"git+{repository.as_uri()}")

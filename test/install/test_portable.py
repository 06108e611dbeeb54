"""The binaries of scripts/build-vespa and scripts/build-wheel need nothing beyond glibc 2.28."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

from container import jvm
from support.command import RANKER_PATH, ROOT

pytestmark = pytest.mark.full

GLIBC_LIBRARY = r"ld-linux.*|lib(c|dl|m|pthread|rt)\.so\.\d"


def run_command(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def list_dependencies(binary):
    dynamic_section = run_command("readelf", "--dynamic", binary)
    for path in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic_section):
        assert path == "$ORIGIN"
    return re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic_section)


def run_on_old_glibc(*arguments):
    """Runs the dynamic loader of the toolchain's sysroot, which binds every symbol at once."""
    (loader,) = ROOT.glob("build/portable-inputs/toolchain/*/sysroot/lib64/ld-2.28.so")
    libgcc_directory = loader.parents[3] / "lib"  # The sysroot has only glibc.
    options = ["--inhibit-cache", "--library-path", f"{loader.parent}:{libgcc_directory}"]
    environment = {**os.environ, "LD_BIND_NOW": "1"}
    return run_command(loader, *options, *arguments, env=environment, stderr=subprocess.STDOUT)


@pytest.fixture(params=["libonnx_import_jni.so", "libonnxruntime.so.1"])
def plugin(request, tmp_path):
    jar = jvm.build_packaged_jar()
    with zipfile.ZipFile(jar) as archive:
        archive.extractall(tmp_path)
    (path,) = [*jar.parent.glob(request.param), *tmp_path.glob(f"native/*/{request.param}")]
    return path


def test_plugin_needs_only_glibc_2_28(plugin):
    assert all(re.fullmatch(GLIBC_LIBRARY, name) for name in list_dependencies(plugin))
    symbols = run_command("nm", "--dynamic", "--undefined-only", plugin)
    versions = set(re.findall(r"@(\S+)", symbols))
    assert versions
    for version in versions:
        name, number = version.split("_")
        assert name == "GLIBC" and list(map(int, number.split("."))) <= [2, 28], version
    assert re.findall(r" U ([^@\s]+)$", symbols, re.MULTILINE) == []


def test_plugin_exports_only_entry_points(plugin):
    symbols = re.findall(r" [^A] (\w+)", run_command("nm", "--dynamic", "--defined-only", plugin))
    prefix = "Java_onnximport_vespa_" if "jni" in plugin.name else "Ort"
    assert symbols and all(symbol.startswith(prefix) for symbol in symbols)


def test_bundle_has_class_files_for_java_17():
    with zipfile.ZipFile(jvm.build_packaged_jar()) as archive:
        classes = [name for name in archive.namelist() if name.endswith(".class")]
        assert {int.from_bytes(archive.read(name)[6:8]) for name in classes} == {61}


def test_command_scores_on_glibc_2_28(tmp_path):
    run_command(ROOT / "scripts" / "build-portable", "onnx-import")
    command = ROOT / "build" / "portable" / "onnx-import"
    assert "ranker_score" in run_on_old_glibc(command, RANKER_PATH)
    assert "score" in run_on_old_glibc(command, "bench", RANKER_PATH)


def test_manylinux_wheel_installs_and_scores(tmp_path):
    run_command(ROOT / "scripts" / "build-wheel", env={**os.environ, "PYTHON": sys.executable})
    wheels = ROOT.glob("build/wheel-dist/*-manylinux_2_28_*.whl")
    wheel = max(wheels, key=lambda path: path.stat().st_mtime)
    run_command(sys.executable, "-m", "venv", tmp_path)
    run_command(tmp_path / "bin" / "pip", "install", wheel)
    (package,) = tmp_path.glob("lib/*/site-packages/onnx_import")
    for binary in [package / "onnx-import", *package.glob("*.so*")]:
        for name in list_dependencies(binary):
            assert re.fullmatch(rf"{GLIBC_LIBRARY}|lib(gcc_s|onnx_import)\.so.*", name)
    script = f"""
import onnx_import
model = onnx_import.load({str(RANKER_PATH)!r})
print(model.score({{"query": [[1] * 4], "document": [[2] * 12]}})["score"].shape)
"""
    assert run_command(tmp_path / "bin" / "python", "-I", "-c", script) == "(1, 1)\n"

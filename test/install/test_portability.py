"""The shipped binaries and headers work with Debian 12's C++ runtime and compiler."""

import re
from pathlib import Path

import pytest

from support.command import RANKER_PATH
from support.installation import BUILD_DIRECTORY, assert_emits_ranker, run_command

# The latest symbol versions of GCC 12's libstdc++ and libgcc_s.
MAX_SYMBOL_VERSIONS = {"GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0)}
SYSTEM_COMPILER = ["g++-12", "-std=c++20", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prefix")
    run_command("cmake", "--install", BUILD_DIRECTORY, "--prefix", directory)
    return directory


@pytest.fixture(autouse=True)
def clear_library_path(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


def find_library(prefix):
    (library,) = prefix.glob("lib*/libonnx_import.so")
    return library


@pytest.mark.parametrize(
    "pattern", ["onnx-import", "libonnx_import.so", "python/onnx_import/_native*.so"]
)
def test_binary_requires_no_newer_symbol_version(pattern):
    (binary,) = BUILD_DIRECTORY.glob(pattern)
    symbols = run_command("nm", "--dynamic", "--undefined-only", binary)
    required = re.findall(r"(\S+)@(GLIBCXX|CXXABI|GCC)_([\d.]+)", symbols)
    assert required, "expected at least the unwinder's symbols"
    assert [
        f"{symbol}@{family}_{version}"
        for symbol, family, version in required
        if tuple(map(int, version.split("."))) > MAX_SYMBOL_VERSIONS[family]
    ] == []


def test_installed_binaries_have_only_relative_rpaths(prefix):
    for binary in (prefix / "bin" / "onnx-import", find_library(prefix)):
        rpaths = re.findall(r"R(?:UN)?PATH.*\[(.*)\]", run_command("readelf", "--dynamic", binary))
        directories = [directory for rpath in rpaths for directory in rpath.split(":")]
        assert all(directory.startswith("$ORIGIN") for directory in directories), directories
    assert_emits_ranker(prefix / "bin" / "onnx-import")


def test_installed_headers_compile_with_system_compiler(prefix, tmp_path):
    headers = sorted((prefix / "include" / "onnx_import").iterdir())
    source = tmp_path / "headers.cc"
    source.write_text("".join(f"#include <onnx_import/{header.name}>\n" for header in headers))
    run_command(*SYSTEM_COMPILER, "-fsyntax-only", "-I", prefix / "include", source)


def test_system_compiler_program_catches_result_exception(prefix, tmp_path):
    library = find_library(prefix)
    source = Path(__file__).with_name("consumer.cc")
    link_flags = [library, f"-Wl,-rpath,{library.parent}", "-o", tmp_path / "consumer"]
    run_command(*SYSTEM_COMPILER, "-I", prefix / "include", source, *link_flags)
    assert run_command(tmp_path / "consumer", RANKER_PATH).splitlines() == [
        "caught an invalid option",
        "0 uncaught exceptions",
        "2 inputs",
    ]

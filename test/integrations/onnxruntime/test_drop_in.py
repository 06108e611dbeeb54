"""Runs ONNX Runtime's C++ and Java clients on the drop-in library and on the real one."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.command import ROOT
from support.models import save_model
from support.text_model import TEXT_MODEL

pytestmark = pytest.mark.full

BUILD_DIRECTORY = ROOT / "build" / "release"
DROP_IN_DIRECTORY = BUILD_DIRECTORY / "integrations" / "onnxruntime"
CLIENT_PATH = BUILD_DIRECTORY / "test" / "onnxruntime_client"
REAL_DIRECTORY = Path(os.environ.get("ONNXRUNTIME_ROOT", ROOT / "build" / "onnxruntime")) / "lib"
# The release in Vespa. It lacks a function that the drop-in library uses with newer ones.
JAVA_RELEASE = "1.23.2"


@pytest.fixture(scope="module", autouse=True)
def build_targets():
    subprocess.run([ROOT / "scripts" / "use-onnxruntime"], check=True)
    targets = ["onnx_import_onnxruntime", "onnxruntime_client"]
    subprocess.run(["cmake", "--build", BUILD_DIRECTORY, "--target", *targets], check=True)


def run_process(command, **environment):
    environment = os.environ | {key: str(value) for key, value in environment.items()}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def run_cpp_clients(directory, proto, mode):
    """Returns the finished processes on the drop-in library and on the real one."""
    command = [CLIENT_PATH, save_model(directory, proto), directory / "profile", mode]
    real_library = REAL_DIRECTORY / "libonnxruntime.so.1"
    return [
        run_process(command, LD_LIBRARY_PATH=path, ONNX_IMPORT_ORT_LIBRARY=real_library)
        for path in (DROP_IN_DIRECTORY, REAL_DIRECTORY)
    ]


def read_results(process):
    """Returns the printed numbers, and the number of calls that ONNX Runtime executed."""
    assert process.returncode == 0, process.stderr
    numbers, profile_path = process.stdout.splitlines()
    events = json.loads(Path(profile_path).read_text())
    return np.array(numbers.split(), float), sum(event["name"] == "model_run" for event in events)


def assert_same_results(drop_in, real, *, is_forwarded):
    (actual, forwarded_count), (expected, call_count) = read_results(drop_in), read_results(real)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    assert call_count > 0
    assert forwarded_count == (call_count if is_forwarded else 0)


@pytest.mark.parametrize("mode", ["path", "bytes"])
def test_engine_answers_every_call_of_the_cpp_client(tmp_path, mode):
    drop_in, real = run_cpp_clients(tmp_path, TEXT_MODEL, mode)
    assert_same_results(drop_in, real, is_forwarded=False)
    assert drop_in.stderr.count("runs on the engine") == 2


def test_forwards_a_rejected_model(tmp_path):
    proto = onnx.ModelProto.FromString(TEXT_MODEL.SerializeToString())
    proto.graph.node[-1].output[0] = "exact"
    proto.graph.node.extend(
        [
            onnx.helper.make_node("RandomNormalLike", ["exact"], ["noise"], scale=1e-9),
            onnx.helper.make_node("Add", ["exact", "noise"], ["score"]),
        ]
    )
    drop_in, real = run_cpp_clients(tmp_path, proto, "path")
    assert_same_results(drop_in, real, is_forwarded=True)
    assert "runs on ONNX Runtime" in drop_in.stderr
    assert "RandomNormalLike" in drop_in.stderr


def test_forwards_a_session_with_replaced_weights(tmp_path):
    drop_in, real = run_cpp_clients(tmp_path, TEXT_MODEL, "replace-weights")
    assert_same_results(drop_in, real, is_forwarded=True)


def test_invalid_input_gets_the_error_of_the_real_library(tmp_path):
    drop_in, real = run_cpp_clients(tmp_path, TEXT_MODEL, "invalid-id")
    assert drop_in.returncode == real.returncode == 1
    assert "out of data bounds" in real.stderr
    assert drop_in.stderr.splitlines()[-1] == real.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("library", "cause"),
    [
        (DROP_IN_DIRECTORY / "missing.so", "No such file"),
        (DROP_IN_DIRECTORY / "libonnxruntime.so.1", "the drop-in library itself"),
        (BUILD_DIRECTORY / "libonnx_import.so", "does not export OrtGetApiBase"),
    ],
)
def test_names_the_variable_if_the_real_library_is_unusable(library, cause):
    process = run_process(
        [CLIENT_PATH, "model", "profile", "path"],
        LD_LIBRARY_PATH=DROP_IN_DIRECTORY,
        ONNX_IMPORT_ORT_LIBRARY=library,
    )
    assert process.returncode == 1
    assert cause in process.stderr
    assert "set ONNX_IMPORT_ORT_LIBRARY" in process.stderr


def test_engine_answers_every_call_of_the_java_client(tmp_path):
    artifact = f"-Dartifact=com.microsoft.onnxruntime:onnxruntime:{JAVA_RELEASE}"
    download = ["mvn", "--quiet", "--batch-mode", "dependency:copy", artifact]
    subprocess.run([*download, f"-DoutputDirectory={tmp_path}"], cwd=tmp_path, check=True)
    jar = tmp_path / f"onnxruntime-{JAVA_RELEASE}.jar"
    with zipfile.ZipFile(jar) as archive:
        real_library = archive.extract(
            "ai/onnxruntime/native/linux-x64/libonnxruntime.so", tmp_path
        )
    arguments = [Path(__file__).parent / "Client.java", save_model(tmp_path, TEXT_MODEL)]
    drop_in, real = (
        run_process(
            [
                "java",
                "--enable-native-access=ALL-UNNAMED",
                f"-Donnxruntime.native.onnxruntime.path={path}",
                f"--class-path={jar}",
                *arguments,
                tmp_path / "profile",
            ],
            ONNX_IMPORT_ORT_LIBRARY=real_library,
        )
        for path in (DROP_IN_DIRECTORY / "libonnxruntime.so.1", real_library)
    )
    assert_same_results(drop_in, real, is_forwarded=False)

"""Builds the bundle and the Java code of the tests, and runs Java programs with Vespa's jars."""

import functools
import json
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from support.command import CLI_PATH, ROOT

SOURCE_DIRECTORY = Path(__file__).parent
BUILD_DIRECTORY = ROOT / "build" / "container"
CLASS_DIRECTORY = BUILD_DIRECTORY / "classes"
PACKAGED_JAR = ROOT / "build" / "vespa-dist" / "onnx-import.jar"
SHORT_RUN_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
# The tokenizer library would otherwise try to report its use over the network.
ENVIRONMENT = {**os.environ, "OPT_OUT_TRACKING": "true", "DJL_OFFLINE": "true"}


def is_outdated(product: Path, sources: Iterable[Path]) -> bool:
    return not product.exists() or any(
        source.stat().st_mtime > product.stat().st_mtime for source in sources
    )


def run_maven(pom: Path, *arguments: str) -> None:
    environment = {"MAVEN_OPTS": " ".join(SHORT_RUN_OPTIONS), **os.environ}
    command = ["mvn", "--quiet", "--batch-mode", "--file", str(pom), *arguments]
    subprocess.run(command, check=True, env=environment)


@functools.cache
def build_development_jar() -> Path:
    """Returns the bundle with the JNI library of the ordinary build, which is not portable."""
    cmake_directory = Path(CLI_PATH).parent
    source, build = ROOT / "integrations" / "vespa", cmake_directory / "integrations" / "vespa"
    libraries = list(build.glob("resources/native/*/*.so"))
    assert libraries, f"{build} has no JNI library; set JAVA_HOME and run scripts/test"
    jar = build / "maven" / "onnx-import.jar"
    if is_outdated(jar, [source / "pom.xml", *source.glob("src/**/*"), *libraries]):
        run_maven(source / "pom.xml", f"-Dcmake.directory={cmake_directory}", "package")
        jar.touch()
    return jar


@functools.cache
def build_packaged_jar() -> Path:
    subprocess.run([ROOT / "scripts" / "build-vespa"], check=True)
    return PACKAGED_JAR


@functools.cache
def resolve_vespa_jars() -> str:
    """Returns their class path."""
    classpath_file = BUILD_DIRECTORY / "classpath"
    if is_outdated(classpath_file, [SOURCE_DIRECTORY / "pom.xml"]):
        run_maven(SOURCE_DIRECTORY / "pom.xml")
    return classpath_file.read_text()


@functools.cache
def build_classpath(bundle: Path) -> str:
    """Compiles the Java code of the tests and of the benchmark, if it has changed."""
    classpath = f"{CLASS_DIRECTORY}:{bundle}:{resolve_vespa_jars()}"
    sources = [
        *SOURCE_DIRECTORY.glob("java/**/*.java"),
        *ROOT.glob("bench/vespa/*.java"),
        ROOT / "test" / "vespa" / "java" / "Deployment.java",
    ]
    if is_outdated(CLASS_DIRECTORY / "ContainerMain.class", sources):
        shutil.rmtree(CLASS_DIRECTORY, ignore_errors=True)
        options = [f"-J{option}" for option in SHORT_RUN_OPTIONS]
        command = ["javac", *options, "-proc:none", "-cp", classpath, "-d", str(CLASS_DIRECTORY)]
        subprocess.run([*command, *sources], check=True)
    return classpath


def make_java_command(bundle: Path, options: Iterable[str]) -> list[str]:
    return ["java", "--enable-native-access=ALL-UNNAMED", *options, "-cp", build_classpath(bundle)]


def run_program(
    bundle: Path,
    main_class: str,
    settings: Any,
    directory: Path,
    options: Iterable[str] = SHORT_RUN_OPTIONS,
    environment: dict[str, str] = ENVIRONMENT,
) -> Any:
    """Passes `settings` in a JSON file, and returns the JSON on the last line of the output."""
    path = directory / f"{main_class}.json"
    path.write_text(json.dumps(settings, default=str))
    command = [*make_java_command(bundle, options), main_class, str(path)]
    result = subprocess.run(
        command, capture_output=True, text=True, cwd=directory, env=environment, check=False
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-8000:]
    return json.loads(result.stdout.splitlines()[-1])

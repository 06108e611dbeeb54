"""Assembles a minimal Vespa installation from Maven's jars, and runs its OSGi container.

Vespa does not publish its `-jar-with-dependencies.jar` bundles. Each is rebuilt here from the
plain jar and the jars that its manifest lists.
"""

import os
import re
import subprocess
import zipfile
from collections.abc import Iterable
from pathlib import Path

from container import jvm

WITH_DEPENDENCIES = "-jar-with-dependencies.jar"
APPLICATION_BUNDLE = f"standalone-container{WITH_DEPENDENCIES}"
# The container installs these, but the tests use none of their classes. The values are exports.
EMPTY_BUNDLES = {
    "container-llama.jar": "de.kherud.llama;version=1.0.0,de.kherud.llama.args;version=1.0.0",
    "container-spifly.jar": "",
    **{
        f"{name}{WITH_DEPENDENCIES}": ""
        for name in [
            "docprocs",
            "lucene-linguistics",
            "vespa-athenz",
            "zkfacade",
            "zookeeper-server",
        ]
    },
}
# The artifacts that an installation has on the class path of the JVM, outside any bundle.
SYSTEM_ARTIFACTS = """
    aircompressor annotations aopalliance commons-codec commons-compress commons-io commons-lang3
    config-lib defaults failureaccess guava guice jakarta.inject-api javax.activation javax.inject
    jaxb-api jaxb-core jaxb-impl jcl-over-slf4j jdisc_core jna log4j-over-slf4j lz4-java
    org.apache.felix.framework org.apache.felix.log slf4j-api slf4j-jdk14 vespajlib vespalog
    zero-allocation-hashing
"""
INLINED_ARTIFACTS = {
    "container-apache-http-client-bundle": """
        commons-codec httpclient httpclient5 httpcore httpcore5 httpcore5-h2 httpmime
    """
}
DUMMY_HANDLER = """
package com.yahoo.document.restapi.resource;
public class DummyDocumentV1ApiHandler extends com.yahoo.jdisc.handler.AbstractRequestHandler {
  public com.yahoo.jdisc.handler.ContentChannel handleRequest(
      com.yahoo.jdisc.Request request, com.yahoo.jdisc.handler.ResponseHandler handler) {
    throw new UnsupportedOperationException();
  }
}
"""


def get_artifact_name(file_name: str) -> str:
    return re.sub(r"(-jar-with-dependencies|-\d[\w.-]*)?\.jar$", "", Path(file_name).name)


def read_manifest_list(jar: Path, key: str) -> list[str]:
    with zipfile.ZipFile(jar) as archive:
        manifest = archive.read("META-INF/MANIFEST.MF").decode()
    match = re.search(rf"^{key}: (.*)", re.sub(r"\r?\n ", "", manifest), re.MULTILINE)
    return [entry.strip() for entry in match[1].split(",")] if match else []


def write_bundle(path: Path, exports: str = "", class_directory: Path | None = None) -> None:
    headers = {
        "Manifest-Version": "1.0",
        "Bundle-ManifestVersion": "2",
        "Bundle-SymbolicName": get_artifact_name(path.name),
        "Bundle-Version": "1.0.0",
        "DynamicImport-Package": "*",
        "Export-Package": exports,
    }
    with zipfile.ZipFile(path, "w") as archive:
        lines = [f"{key}: {value}\n" for key, value in headers.items() if value]
        archive.writestr("META-INF/MANIFEST.MF", "".join(lines))
        for file in class_directory.rglob("*.class") if class_directory else []:
            archive.write(file, file.relative_to(class_directory or ""))


def compile_bundle(path: Path, sources: Iterable[Path], class_directory: Path) -> None:
    options = ["--release", "17", "-proc:none", "-cp", jvm.resolve_vespa_jars()]
    subprocess.run(["javac", *options, "-d", class_directory, *sources], check=True)
    write_bundle(path, class_directory=class_directory)


def install_bundle(path: Path, jars: dict[str, Path]) -> None:
    """Also installs the bundles that it preinstalls."""
    if path.exists():
        return
    name = get_artifact_name(path.name)
    path.write_bytes(jars[name].read_bytes())
    with zipfile.ZipFile(path, "a") as archive:
        for entry in read_manifest_list(jars[name], "Bundle-ClassPath"):
            if get_artifact_name(entry) in jars:
                archive.write(jars[get_artifact_name(entry)], entry)
        for artifact in INLINED_ARTIFACTS.get(name, "").split():
            with zipfile.ZipFile(jars[artifact]) as inlined:
                for member in set(inlined.namelist()) - set(archive.namelist()):
                    archive.writestr(member, inlined.read(member))
    for file_name in read_manifest_list(jars[name], "X-JDisc-Preinstall-Bundle"):
        install_bundle(path.with_name(file_name), jars)


def launch_with_osgi(package: Path) -> tuple[list[str], dict[str, str]]:
    jars = {
        get_artifact_name(path): Path(path)
        for path in jvm.resolve_vespa_jars().split(":")
        if path.endswith(".jar")
    }
    home = package.parent / "vespa"
    bundles, libraries = home / "lib" / "jars", home / "lib64"
    for directory in (bundles, libraries, home / "var" / "tmp"):
        directory.mkdir(parents=True)
    for file_name, exports in EMPTY_BUNDLES.items():
        write_bundle(bundles / file_name, exports)
    install_bundle(bundles / APPLICATION_BUNDLE, jars)

    handler_source = home / "DummyDocumentV1ApiHandler.java"
    handler_source.write_text(DUMMY_HANDLER)
    handler_bundle = bundles / f"vespaclient-container-plugin{WITH_DEPENDENCIES}"
    compile_bundle(handler_bundle, [handler_source], home / "handler-classes")
    test_sources = jvm.SOURCE_DIRECTORY.glob("java/onnximport/test/*.java")
    compile_bundle(package / "components" / "test.jar", test_sources, home / "test-classes")

    platform = "linux-aarch64" if os.uname().machine == "aarch64" else "linux-x64"
    with zipfile.ZipFile(jars["onnxruntime"]) as archive:
        for name in ("libonnxruntime.so", "libonnxruntime4j_jni.so"):
            (libraries / name).write_bytes(archive.read(f"ai/onnxruntime/native/{platform}/{name}"))

    command = [
        os.environ.get("ONNX_IMPORT_CONTAINER_JAVA", "java"),
        *jvm.SHORT_RUN_OPTIONS,
        "--enable-native-access=ALL-UNNAMED",
        f"-Djava.library.path={libraries}",
        f"-Djdisc.bundle.path={bundles}",
        f"-Djdisc.cache.path={home / 'var' / 'bundle-cache'}",
        "-cp",
        ":".join(str(jars[name]) for name in SYSTEM_ARTIFACTS.split()),
        "com.yahoo.jdisc.core.StandaloneMain",
        APPLICATION_BUNDLE,
    ]
    variables = {
        "VESPA_HOME": str(home),
        "VESPA_HOSTNAME": "localhost",
        "standalone_jdisc_container__app_location": str(package),
    }
    return command, jvm.ENVIRONMENT | variables

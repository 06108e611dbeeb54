"""Runs an application package in a Vespa container on localhost, with a simulated backend."""

import contextlib
import json
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from container import jvm

Json = dict[str, Any]
# Returns the command and the environment that run a package.
Launcher = Callable[[Path], tuple[list[str], dict[str, str]]]

STARTUP_TIMEOUT_SECONDS = 600
EMBEDDER_CONFIGS = {
    "hugging-face-embedder": "embedding.huggingface.hugging-face-embedder",
    "colbert-embedder": "embedding.col-bert-embedder",
    "splade-embedder": "embedding.splade-embedder",
}


def append_xml(parent: ElementTree.Element, text: str) -> None:
    parent.append(ElementTree.fromstring(text))


def resolve_models(container: ElementTree.Element, resolve: Callable[[str], Path]) -> None:
    """Sets each model's absolute path, as a config server's file distribution would."""

    def get_path(element: ElementTree.Element | None) -> Path:
        assert element is not None
        return resolve(element.get("url") or element.attrib["path"])

    for component in container.findall("component[@type]"):
        if component.attrib["type"] in EMBEDDER_CONFIGS:
            name = EMBEDDER_CONFIGS[component.attrib["type"]]
            values = f"""
                <transformerModel>{get_path(component.find("transformer-model"))}</transformerModel>
                <tokenizerPath>{get_path(component.find("tokenizer-model"))}</tokenizerPath>"""
        else:
            # A config can only append to the tokenizer's list of models, so its class is named.
            name = "language.huggingface.config.hugging-face-tokenizer"
            path = get_path(component.find("model"))
            values = f"""
                <model><item><language>unknown</language><path>{path}</path></item></model>
                <addSpecialTokens>false</addSpecialTokens>
                <padding>OFF</padding> <truncation>OFF</truncation>"""
            del component[:], component.attrib["type"]
            component.set("class", "com.yahoo.language.huggingface.HuggingFaceTokenizer")
            component.set("bundle", "linguistics-components")
        append_xml(component, f'<config name="{name}">{values}</config>')
    for model in container.findall(".//searcher/config/model"):
        model.text = str(get_path(model))
        model.attrib.clear()


def write_query_inputs(package: Path, types: Mapping[str, str]) -> None:
    """Declares the query inputs' types, which otherwise come from a content cluster's schemas."""
    directory = package / "search" / "query-profiles"
    (directory / "types").mkdir(parents=True)
    (directory / "default.xml").write_text('<query-profile id="default" type="root"/>')
    root = ElementTree.Element("query-profile-type", id="root", inherits="native")
    for name, tensor_type in types.items():
        ElementTree.SubElement(root, "field", name=f"ranking.features.{name}", type=tensor_type)
    ElementTree.ElementTree(root).write(directory / "types" / "root.xml")


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Server:
    port: int
    log_path: Path

    def post(self, path: str, body: Json) -> Json:
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(request) as response:
                return dict(json.load(response))
        except urllib.error.HTTPError as error:
            with error:
                return dict(json.load(error))

    def embed(self, embedder: str, text: str, tensor_type: str, destination: str = "doc.f") -> Json:
        """Returns the cells by address, or {"error"}."""
        body = {"embedder": embedder, "text": text, "type": tensor_type, "destination": destination}
        return self.post("/probe", body)

    def search(self, corpus: list[Json], parameters: Json) -> Json:
        """`corpus` has the backend's hits, as Fixtures.java describes them. Returns the root."""
        defaults = {"query": "text", "sources": "backend", "timeout": "60s", "hits": len(corpus)}
        body = {**defaults, "corpus": json.dumps(corpus), **parameters}
        return dict(self.post("/search/", body)["root"])

    def get_metric(self, component: str, name: str) -> float:
        return float(self.post("/probe", {}).get(f"{component} onnx_import.{name}", 0))


def launch_without_osgi(package: Path) -> tuple[list[str], dict[str, str]]:
    options = [*jvm.SHORT_RUN_OPTIONS, "-Xcheck:jni"]
    command = jvm.make_java_command(package / "components" / "onnx-import.jar", options)
    return [*command, "ContainerMain", str(package)], jvm.ENVIRONMENT


@contextlib.contextmanager
def start_server(
    package: Path,
    bundle: Path,
    container: ElementTree.Element,
    launch: Launcher = launch_without_osgi,
) -> Iterator[Server]:
    """Writes the services.xml of `package` from the `container` element, and runs it."""
    server = Server(find_free_port(), package.parent / "container.log")
    search = container.find("search")
    assert search is not None
    backend = '<searcher id="onnximport.test.Backend" bundle="test"/>'
    append_xml(search, f'<provider id="backend">{backend}</provider>')
    append_xml(container, f'<http><server id="default" port="{server.port}"/></http>')
    append_xml(container, '<accesslog type="disabled"/>')
    append_xml(container, '<component id="onnximport.test.RecordedMetrics" bundle="test"/>')
    binding = "<binding>http://*/probe</binding>"
    append_xml(
        container, f'<handler id="onnximport.test.ProbeHandler" bundle="test">{binding}</handler>'
    )
    services = ElementTree.Element("services", version="1.0")
    services.append(container)
    (package / "components").mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(services).write(package / "services.xml")
    shutil.copy(bundle, package / "components" / "onnx-import.jar")

    command, environment = launch(package)
    with (
        server.log_path.open("w") as log,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=package.parent,
            env=environment,
        ) as process,
    ):
        try:
            wait_until_ready(server, process)
            yield server
            assert process.poll() is None, server.log_path.read_text()[-8000:]
        finally:
            process.kill()


def wait_until_ready(server: Server, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            server.post("/probe", {})
            return
        time.sleep(0.2)
    raise AssertionError(f"the container did not start:\n{server.log_path.read_text()[-12000:]}")

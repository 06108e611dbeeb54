"""Imports models into an application package through the command line."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support.command import run_cli
from vespa.reference import Arrays, Json, VespaClient, parse_layout

SERVICES_XML = """\
<services version="1.0">
  <container id="default" version="1.0">
    <search/>
    <model-evaluation/>
  </container>
  <content id="content" version="1.0">
    <redundancy>1</redundancy>
    <documents>
      <document type="doc" mode="index"/>
    </documents>
  </content>
</services>
"""


def extract_blocks(usage: str, keyword: str) -> str:
    """Returns the blocks of the `usage` text that start with `keyword`."""
    return "".join(re.findall(rf"^    {keyword} .*?^    }}\n", usage, re.MULTILINE | re.DOTALL))


def unescape_name(escaped: str) -> str:
    """Decodes the escape sequences in a name that the command printed."""
    return escaped.encode().decode("unicode_escape").encode("latin-1").decode()


@dataclass
class ImportedModel:
    target: Json  # The request fields that select a manifest, profile or model.
    manifest: Json  # Maps the model's inputs to features, and its outputs to functions.
    usage: str = ""

    def split_documents(self, inputs: Arrays) -> list[Arrays]:
        """Splits `inputs` into documents: one per row if the model was imported for one row."""
        rows = {}
        for entry in self.manifest["inputs"]:
            if not entry["feature"]:
                continue
            values = inputs[entry["onnx_name"]].reshape([-1, *entry["shape"]])
            if "column" in entry:
                values = values.reshape(len(values), -1)[:, entry["column"]]
            shape, order = parse_layout(entry["type"])
            values = values.reshape([-1, *shape])
            rows[entry["feature"]] = values.transpose([0, *(axis + 1 for axis in order)])
        document_count = max(map(len, rows.values()), default=1)
        return [{name: row[i, ...] for name, row in rows.items()} for i in range(document_count)]

    def assert_outputs(
        self,
        vespa: VespaClient,
        documents: list[Arrays],
        outputs: Arrays,
        rtol: float = 1e-5,
        atol: float = 1e-6,
    ) -> None:
        """Asserts that the output functions and their scalar variants evaluate to `outputs`."""
        expected, float16_functions = {}, set()
        for entry in self.manifest["outputs"]:
            values = vespa.convert_to_cells(outputs[entry["onnx_name"]])
            if entry["function"]:
                expected[entry["function"]] = values.reshape([len(documents), *entry["shape"]])
            if "scalar_function" in entry:
                expected[entry["scalar_function"]] = values.reshape(len(documents))
            if entry["element_type"] == "float16":
                float16_functions |= {entry["function"], entry.get("scalar_function")}
        if any(entry["element_type"] == "bfloat16" for entry in self.manifest["outputs"]):
            rtol = max(rtol, 2**-6)  # The tolerance of ONNX's test runner.
        for name, actual in vespa.evaluate(self.target, documents, list(expected)).items():
            if name in float16_functions:  # ONNX rounds these; Vespa has no float16 cells.
                actual = actual.astype(np.float16).astype(actual.dtype)
            np.testing.assert_allclose(
                actual, expected[name], rtol, atol, err_msg=name, strict=True
            )


def emit_manifest(model: Path, *flags: str | Path) -> Json:
    manifest: Json = json.loads(run_cli(model, "--emit", "json", *flags))
    return manifest


def import_manifest(directory: Path, model: Path, *flags: str | Path) -> ImportedModel:
    run_cli(model, "--emit", "json", "-o", directory, *flags)
    path = directory / "manifest.json"
    return ImportedModel({"manifest": path}, json.loads(path.read_text()))


class Application:
    def __init__(self, root: Path) -> None:
        self.root = root
        (root / "schemas").mkdir(parents=True)
        (root / "services.xml").write_text(SERVICES_XML)
        self.write_schema()

    def write_schema(self, fields: str = "", declarations: str = "") -> None:
        text = f"schema doc {{\ndocument doc {{\n{fields}\n}}\n{declarations}\n}}\n"
        (self.root / "schemas" / "doc.sd").write_text(text)

    def make_profile_target(self, name: str) -> Json:
        return {"application": self.root, "schema": "doc", "profile": name}

    def import_profile(self, model: Path, *flags: str | Path) -> ImportedModel:
        """Imports a profile, and writes a schema with only the blocks in the usage text."""
        usage = run_cli(model, "--emit", "profile", "-o", self.root, "--schema", "doc", *flags)
        self.write_schema(extract_blocks(usage, "field"), extract_blocks(usage, "rank-profile"))
        manifest = emit_manifest(model, *flags)
        return ImportedModel(self.make_profile_target(f"by_{manifest['name']}"), manifest, usage)

    def import_model(self, model: Path, *flags: str | Path) -> ImportedModel:
        usage = run_cli(model, "--emit", "model", "-o", self.root, *flags)
        manifest = emit_manifest(model, *flags)
        calls = re.findall(r'\.bind\("(\w+)", \.\.\.\)  // "(.*)": ', usage)
        names = {unescape_name(onnx_name): name for name, onnx_name in calls}
        for entry in manifest["inputs"]:
            entry["feature"] = names.get(entry["onnx_name"], "")  # Unused inputs are not listed.
        return ImportedModel({"application": self.root, "model": manifest["name"]}, manifest, usage)


# "global" is a profile that the container's model evaluator runs, as it does for a global phase.
FORMATS = ["json", "profile", "global", "model"]


def import_in_format(
    output_format: str, directory: Path, model: Path, *flags: str | Path
) -> ImportedModel:
    if output_format == "json":
        return import_manifest(directory, model, *flags)
    if output_format == "model":
        return Application(directory).import_model(model, *flags)
    application = Application(directory)
    if output_format == "profile":
        return application.import_profile(model, *flags)
    application.write_schema(
        declarations="rank-profile other {\nglobal-phase {\nexpression: 1\n}\n}"
    )
    imported = application.import_profile(model, *flags)
    imported.target["model"] = imported.target.pop("profile")
    return imported

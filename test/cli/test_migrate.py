"""The files and the report of `migrate`. test/vespa/test_migration.py checks the scores."""

import json
import subprocess
import zipfile

import numpy as np
import onnx
import pytest

from support.command import run_cli
from support.models import capture_cli_error, parse_model

SCHEMA = """\
# The user's comment, with onnx(m) in it.
schema doc {
    document doc {
        field e type tensor<float>(d0[1],d1[2]) {
            indexing: attribute
        }
    }
    onnx-model m {
        file: files/m.onnx
        input "x": attribute(e)   # Aligned.
        output "y": score
    }
    rank-profile top {
        PHASE {
            expression: sum( onnx(m).score )  # Keep this.
        }
    }
}
"""
SERVICES = """\
<?xml version="1.0" encoding="utf-8"?>
<services version="1.0">
\t<container id="default" version="1.0">
\t\t<!-- <component id="old" type="hugging-face-embedder"><transformer-model/></component> -->
\t\t<component id='e5' type="TYPE">
\t\t\t<!-- The model. -->
\t\t\t<transformer-model SOURCE/>EXTRA
\t\t</component>
\t</container>
</services>
"""
PROVIDER = '<component id="onnximport.vespa.RuntimeProvider" bundle="onnx-import"/>'


def save_scale_model(application, scale=2.0, node="Mul(x, w)"):
    model = parse_model(f"(float[batch,2] x) => (y) {{ y = {node} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([scale, 3]), "w"))
    (application / "files").mkdir(exist_ok=True)
    onnx.save(model, application / "files" / "m.onnx")


def write_schema(application, phase="second-phase", text=SCHEMA):
    (application / "schemas" / "doc.sd").write_bytes(text.replace("PHASE", phase).encode())


def write_services(application, kind="hugging-face-embedder", source='url="https://x/m"', extra=""):
    text = SERVICES.replace("TYPE", kind).replace("SOURCE", source).replace("EXTRA", extra)
    (application / "services.xml").write_text(text)
    return text


@pytest.fixture
def app(tmp_path):
    application = tmp_path / "app"
    (application / "schemas").mkdir(parents=True)
    write_schema(application)
    save_scale_model(application)
    return application


@pytest.fixture
def jar(tmp_path):
    with zipfile.ZipFile(tmp_path / "bundle.jar", "w") as archive:
        archive.writestr("META-INF/MANIFEST.MF", "")
    return tmp_path / "bundle.jar"


def read_tree(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def run_migrate(application, *flags):
    return json.loads(run_cli("migrate", application, "--json", *flags))


@pytest.mark.parametrize(("prefix", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_only_parent_and_reference_change(app, tmp_path, prefix, newline):
    write_schema(app, text=prefix + SCHEMA.replace("\n", newline))
    before = read_tree(app)
    (use,) = run_migrate(app, "-o", tmp_path / "out")["uses"]
    assert (use["location"], use["owner"], use["use"], use["route"]) == (
        "schemas/doc.sd:15",
        "top",
        "onnx(m).score",
        "expressions",
    )
    assert use["speedup"] > 1
    assert read_tree(app) == before
    expected = before["schemas/doc.sd"].replace(b"top {", b"top inherits m_compiled {")
    assert read_tree(tmp_path / "out")["schemas/doc.sd"] == expected.replace(
        b"onnx(m).score", b"m_compiled_y"
    )


def test_second_migration_changes_nothing(app, tmp_path, jar):
    write_services(app)
    run_migrate(app, "-o", tmp_path / "out", "--bundle", jar)
    report = run_migrate(tmp_path / "out", "-o", tmp_path / "again")
    assert [use["reason"] for use in report["uses"]] == ["already migrated"] * 2
    assert (report["changed_files"], report["diff"]) == ([], "")
    assert read_tree(tmp_path / "again") == read_tree(tmp_path / "out")


def test_retrained_model_updates_output_and_migrated_application(app, tmp_path):
    out = tmp_path / "out"
    run_migrate(app, "-o", out)
    run_migrate(app, "-o", tmp_path / "kept")
    (out / "notes.txt").write_text("mine")
    for application in (app, tmp_path / "kept"):
        save_scale_model(application, 5)
    run_migrate(app, "-o", tmp_path / "expected")
    run_migrate(app, "-o", out)
    run_migrate(tmp_path / "kept", "-o", tmp_path / "updated")
    expected = read_tree(tmp_path / "expected")
    assert read_tree(out) == {**expected, "notes.txt": b"mine"}
    assert read_tree(tmp_path / "updated") == expected != read_tree(tmp_path / "kept")


def test_edited_output_is_replaced_only_with_force(app, tmp_path):
    out = tmp_path / "out"
    run_migrate(app, "-o", out)
    (out / "schemas" / "doc.sd").write_text("edited")
    save_scale_model(app, 5)
    before = read_tree(out)
    assert "--force" in capture_cli_error("migrate", app, "-o", out)
    assert read_tree(out) == before
    run_migrate(app, "-o", out, "--force")
    assert "m_compiled_y" in (out / "schemas" / "doc.sd").read_text()


def test_symbolic_link_does_not_expose_original(app, tmp_path):
    shared = (app / "schemas").rename(tmp_path / "shared")
    (app / "schemas").symlink_to(shared)
    before = read_tree(shared)
    run_migrate(app, "-o", tmp_path / "out")
    assert read_tree(shared) == before


def test_dry_run_prints_applicable_diff(app, tmp_path, jar):
    write_services(app)
    before = read_tree(tmp_path)
    text = run_cli("migrate", app, "--dry-run", "--bundle", jar)
    assert read_tree(tmp_path) == before
    run_migrate(app, "-o", tmp_path / "out", "--bundle", jar)
    subprocess.run(["git", "apply", "-"], input=text, text=True, cwd=app, check=True)
    for path in ("schemas/doc.sd", "schemas/doc/m_compiled.profile", "services.xml"):
        assert read_tree(app)[path] == read_tree(tmp_path / "out")[path]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("PHASE", "global-phase", "reranker"),
        ("files/m.onnx", "files/absent.onnx", 'no file "files/absent.onnx"'),
        ("files/m.onnx", "../app/files/m.onnx", "no file"),
        ("files/m.onnx", "schemas/doc.sd", "ONNX"),
        ("attribute(e) ", "query(undeclared) ", "cannot be inferred"),
        ("d1[2]", "d1[3]", "tensor<float>(d0[1],d1[3])"),
        ("onnx(m).score", "onnx(m).other", 'no output "other"'),
        ("onnx(m).score", 'onnx_vespa("m.onnx")', "itself"),
        ("onnx(m).score", "1", "no rank profile uses it"),
    ],
)
def test_unchanged_use_has_reason(app, tmp_path, old, new, reason):
    write_schema(app, text=SCHEMA.replace(old, new))
    use = run_migrate(app, "-o", tmp_path / "out")["uses"][-1]
    assert use["route"] == "unchanged" and reason in use["reason"]
    assert read_tree(tmp_path / "out") == read_tree(app)


def test_rejected_and_slower_models_are_unchanged(app):
    save_scale_model(app, node="Bernoulli(x)")
    assert "Bernoulli" in run_migrate(app, "--dry-run")["uses"][0]["reason"]
    write_schema(app, text=SCHEMA.replace("d1[2]", "d1[100000]"))
    model = parse_model("(float[1,100000] x) => (y) { t = Tanh(x) y = Softmax(t) }")
    onnx.save(model, app / "files" / "m.onnx")
    report = run_migrate(app, "--dry-run")
    assert "expressions would take" in report["uses"][0]["reason"] and not report["changed_files"]


def test_model_that_feeds_global_phase_is_unchanged(app):
    declarations = """
        function inner() {
            expression: onnx(m).score
        }
        onnx-model outer {
            file: files/m.onnx
            input x: inner
        }
        global-phase"""
    write_schema(app, declarations, SCHEMA.replace("onnx(m).score", "onnx(outer)"))
    assert [use["route"] for use in run_migrate(app, "--dry-run")["uses"]] == ["unchanged"] * 2


@pytest.mark.parametrize("kind", ["hugging-face", "colbert", "splade"])
def test_embedder_gets_one_line_and_bundle(app, tmp_path, jar, kind):
    text = write_services(app, kind + "-embedder", 'path="files/m.onnx"')
    use = run_migrate(app, "-o", tmp_path / "out", "--bundle", jar)["uses"][-1]
    assert (use["location"], use["owner"], use["route"]) == ("services.xml:5", "e5", "bundle")
    files = read_tree(tmp_path / "out")
    assert files["services.xml"].decode() == text.replace("<!-- The", f"{PROVIDER}\n\t\t\t<!-- The")
    assert files["components/onnx-import.jar"] == jar.read_bytes()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"kind": "bert-embedder"}, "does not support"),
        ({"extra": "<onnx-gpu-device>0</onnx-gpu-device>"}, "GPU"),
        ({"source": 'path="files/m.onnx"'}, "Bernoulli"),
    ],
)
def test_unchanged_embedder_has_reason(app, jar, settings, reason):
    save_scale_model(app, node="Bernoulli(x)")
    write_services(app, **settings)
    report = run_migrate(app, "--dry-run", "--bundle", jar)
    assert reason in report["uses"][-1]["reason"] and not report["changed_files"]


@pytest.mark.parametrize(
    ("path", "text", "location"),
    [
        ("schemas/doc.sd", "schema doc {\nrank-profile {\n", "schemas/doc.sd:2"),
        ("services.xml", "<services>\n<container>\n</services>\n", "services.xml:3"),
    ],
)
def test_syntax_error_writes_nothing(app, tmp_path, path, text, location):
    (app / path).write_text(text)
    assert location in capture_cli_error("migrate", app, "-o", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [app]


def test_output_must_be_outside_application(app, tmp_path):
    before = read_tree(app)
    for output in (app, app / "out", tmp_path):
        assert "must not contain" in capture_cli_error("migrate", app, "-o", output, "--force")
    assert read_tree(app) == before

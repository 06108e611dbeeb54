"""`check` on the files of an application package."""

import json

import onnx
import pytest

import onnx_import
from support.command import run_cli
from vespa import models


@pytest.mark.parametrize("output_format", ["profile", "model"])
@pytest.mark.parametrize(
    "make_ranker",
    [models.make_mlp, models.make_categories, lambda: models.make_forest(tree_count=300)],
    ids=["mlp", "categories", "forest"],
)
def test_accepts_written_files(tmp_path, output_format, make_ranker):
    ranker = make_ranker()
    model = onnx_import.load(ranker.save(tmp_path), outputs={"score": "relevance"})
    model.write(output_format, tmp_path / "app", schema="doc")
    assert onnx_import.check(tmp_path / "app", ranker.inputs).documents == models.DOCUMENT_COUNT
    assert onnx_import.check(model, package=tmp_path / "app").documents > 0


def test_detects_edited_constant_and_expression(tmp_path):
    model = onnx_import.load(models.make_mlp().save(tmp_path))
    profile, *parts = model.write("profile", tmp_path / "app", schema="doc").files
    constant = next(path for path in parts if path.suffix == ".json")
    tensor = json.loads(constant.read_text())
    tensor["values"].reverse()
    constant.write_text(json.dumps(tensor))
    with pytest.raises(onnx_import.Mismatch, match=r"ranker\.profile"):
        onnx_import.check(tmp_path / "app")
    model.write("profile", tmp_path / "app", force=True)
    onnx_import.check(tmp_path / "app")
    profile.write_text(profile.read_text().replace(" + ", " - ", 1))
    with pytest.raises(onnx_import.Mismatch):
        onnx_import.check(tmp_path / "app")


def test_detects_model_that_was_retrained_but_not_imported(tmp_path):
    for name in ("first", "second"):
        path = models.make_forest(tree_count=1, depth=1).save(tmp_path, name)
        onnx_import.load(path).write("profile", tmp_path / "app", schema="doc")
    ranker = models.make_forest(seed=1)
    ranker.save(tmp_path, "second")
    with pytest.raises(onnx_import.Mismatch, match=r"second\.profile"):
        onnx_import.check(tmp_path / "app")
    onnx_import.check(tmp_path / "app", name="first")
    onnx_import.check(tmp_path / "first.onnx", package=tmp_path / "app")
    with pytest.raises(onnx_import.Error, match="name="):
        onnx_import.check(ranker.proto, package=tmp_path / "app")


def test_model_from_memory_must_be_passed(tmp_path):
    with pytest.raises(onnx_import.Error, match="no record"):
        onnx_import.check(tmp_path)
    proto = onnx.load(models.make_mlp().save(tmp_path))
    onnx_import.load(proto).write("profile", tmp_path, schema="doc")
    with pytest.raises(onnx_import.Error, match="from memory"):
        onnx_import.check(tmp_path)
    onnx_import.check(proto, package=tmp_path)


def test_reads_profile_with_adapters_and_placeholders(tmp_path):
    schemas = tmp_path / "app" / "schemas"
    schemas.mkdir(parents=True)
    (schemas / "doc.sd").write_text(
        "schema doc {\ndocument doc {\nfield colbert type tensor<float>(dt{},x[8]) {\n"
        "indexing: attribute\n}\n}\n}\n"
    )
    flags = ["--bind=query=tokens", "--bind=doc=attribute(colbert):tensor<float>(dt[5],x[8])"]
    run_cli(models.make_maxsim().save(tmp_path), "--emit=profile", "-o", tmp_path / "app", *flags)
    assert onnx_import.check(tmp_path / "app").largest_error < 1e-5

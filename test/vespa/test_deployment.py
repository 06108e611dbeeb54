"""Runs the examples of docs/deploying.md against Vespa's config model."""

import contextlib
import json
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpy.typing import NDArray

from support.command import ROOT, CommandError, run_cli
from vespa import models
from vespa.application import Application, extract_blocks
from vespa.reference import Arrays, VespaClient, VespaError

GUIDE_PATH = ROOT / "docs" / "deploying.md"


def read_code_block(heading: str, language: str) -> str:
    """Returns the first `language` code block after `heading` in the guide."""
    match = re.search(
        rf"# {heading}\n.*?```{language}\n(.*?)```", GUIDE_PATH.read_text(), re.DOTALL
    )
    assert match
    return match[1]


def run_guide_example(application: Application, heading: str, ranker: models.Ranker) -> None:
    """Writes the schema under `heading` to the application, and runs that section's command."""
    (application.root / "schemas" / "doc.sd").write_text(read_code_block(heading, "text"))
    _, *arguments = shlex.split(read_code_block(heading, "sh").replace("\\\n", ""))
    ranker.save(application.root.parent, arguments[0].removesuffix(".onnx"))
    with contextlib.chdir(application.root.parent):
        run_cli(*arguments)


def evaluate_phase(
    vespa: VespaClient, application: Application, phase: str, documents: Sequence[Arrays]
) -> NDArray[Any]:
    """Returns the scores of `phase` in the profile `mine`, which each guide example defines."""
    return vespa.evaluate(application.make_profile_target("mine"), documents, [phase])[phase]


def read_files(root: Path) -> dict[str, bytes]:
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def test_guide_rank_profile(vespa: VespaClient, application: Application) -> None:
    ranker = models.make_mlp()
    run_guide_example(application, "A rank profile", ranker)
    documents = [{"attribute(x)": row} for row in ranker.inputs["x"]]
    scores = evaluate_phase(vespa, application, "firstphase", documents)
    assert_allclose(scores, ranker.compute_outputs()["score"].ravel(), rtol=1e-5)


def test_guide_fields_of_another_type(vespa: VespaClient, application: Application) -> None:
    ranker = models.make_interaction()
    ranker.inputs["doc"] = np.round(ranker.inputs["doc"] * 16) / 16  # Exact in bfloat16.
    run_guide_example(application, "Fields of another type", ranker)
    documents = [
        {"query(q)": q, "attribute(embedding)": doc}
        for q, doc in zip(ranker.inputs["q"], ranker.inputs["doc"], strict=True)
    ]
    scores = evaluate_phase(vespa, application, "firstphase", documents)
    assert_allclose(scores, ranker.compute_outputs()["classes"][:, 2], rtol=1e-5)


def test_single_cell_inputs(vespa: VespaClient, application: Application, tmp_path: Path) -> None:
    ranker = models.make_categories()
    flags = ["--bind", "age=attribute(age):double", "--bind", "kind=query(user.kind)"]
    imported = application.import_profile(ranker.save(tmp_path), *flags)
    assert "field age type double" in imported.usage
    imported.assert_outputs(
        vespa, imported.split_documents(ranker.inputs), ranker.compute_outputs()
    )


def test_guide_column_bindings(vespa: VespaClient, application: Application) -> None:
    ranker = models.make_forest()
    (application.root.parent / "features.json").write_text(read_code_block("Columns", "json"))
    run_guide_example(application, "Columns", ranker)
    features = ["bm25(title)", "attribute(clicks)", "query(boost)", "attribute(age)"]
    documents = [
        dict(zip(features, (row * [1, 1, 1, 2])[:, None], strict=True))
        for row in ranker.inputs["x"]
    ]
    scores = evaluate_phase(vespa, application, "firstphase", documents)
    assert_allclose(scores, ranker.compute_outputs()["score"].ravel(), rtol=1e-5)


def test_forest_reads_only_tested_features(
    vespa: VespaClient, application: Application, tmp_path: Path
) -> None:
    ranker = models.make_forest(tree_count=1, depth=2)
    features = ["attribute(a)", "attribute(b)", "attribute(c)", "attribute(d)"]
    (tmp_path / "features.txt").write_text("\n".join(features))
    flags = ["--bind", f"x=@{tmp_path}/features.txt"]
    imported = application.import_profile(ranker.save(tmp_path), *flags)
    assert 1 <= imported.usage.count("indexing: attribute") <= 2
    imported.assert_outputs(
        vespa, imported.split_documents(ranker.inputs), ranker.compute_outputs()
    )


def test_guide_cross_encoder(vespa: VespaClient, application: Application) -> None:
    ranker = models.make_cross_encoder()
    run_guide_example(application, "A cross-encoder", ranker)
    documents = [
        {
            "query(tokens)": np.array([7, 8, 0, 0]),
            "attribute(tokens)": np.where(ids == 102, 0, ids)[4:],
        }
        for ids in ranker.inputs["input_ids"]
    ]
    scores = evaluate_phase(vespa, application, "secondphase", documents)
    assert_allclose(scores, ranker.compute_outputs()["logits"].ravel(), rtol=1e-5)


def test_guide_mapped_colbert_field(vespa: VespaClient, application: Application) -> None:
    ranker = models.make_maxsim()
    run_guide_example(application, "A mapped ColBERT field", ranker)
    documents = [
        {"query(qt)": query, "attribute(colbert)": doc[mask > 0]}
        for query, doc, mask in zip(*ranker.inputs.values(), strict=True)
    ]
    scores = evaluate_phase(vespa, application, "secondphase", documents)
    assert_allclose(scores, ranker.compute_outputs()["score"], rtol=1e-5)


def test_guide_inherited_profile(vespa: VespaClient, application: Application) -> None:
    ranker = models.make_mlp()
    run_guide_example(application, "Inheriting a profile", ranker)
    documents = [{"query(q)": row} for row in ranker.inputs["x"]]
    ranker.inputs["x"] = ranker.inputs["x"] / np.linalg.norm(ranker.inputs["x"], axis=1)[:, None]
    scores = evaluate_phase(vespa, application, "firstphase", documents)
    assert_allclose(scores, ranker.compute_outputs()["score"].ravel(), rtol=1e-5)


def test_placeholder_function_fails_unless_overridden(
    vespa: VespaClient, application: Application, tmp_path: Path
) -> None:
    ranker = models.make_mlp()
    imported = application.import_profile(ranker.save(tmp_path), "--bind", "x=features")
    assert "function features()" in imported.usage
    with pytest.raises(VespaError, match="features_is_not_overridden"):
        imported.assert_outputs(vespa, [{}] * models.DOCUMENT_COUNT, ranker.compute_outputs())


def test_input_bound_to_schema_constant(
    vespa: VespaClient, application: Application, tmp_path: Path
) -> None:
    ranker = models.make_interaction()
    ranker.inputs["q"][1:] = ranker.inputs["q"][0]
    imported = application.import_profile(
        ranker.save(tmp_path), "--bind", "q=constant(preferences)"
    )
    (application.root / "constants").mkdir(exist_ok=True)
    preferences = json.dumps({"values": ranker.inputs["q"][:1].tolist()})
    (application.root / "constants" / "preferences.json").write_text(preferences)
    fields, constants, profile = (
        extract_blocks(imported.usage, keyword) for keyword in ("field", "constant", "rank-profile")
    )
    application.write_schema(fields, constants + profile)
    imported.assert_outputs(
        vespa, imported.split_documents(ranker.inputs), ranker.compute_outputs()
    )


@pytest.mark.parametrize("make_ranker", [models.make_mlp, models.make_forest])
def test_one_profile_inherits_two_models(
    vespa: VespaClient,
    application: Application,
    tmp_path: Path,
    make_ranker: Callable[..., models.Ranker],
) -> None:
    rankers = {"first": make_ranker(seed=1), "second": make_ranker(seed=2)}
    imports = [
        application.import_profile(ranker.save(tmp_path, name), "--bind", "x=query(x)")
        for name, ranker in rankers.items()
    ]
    application.write_schema(declarations="rank-profile both inherits first, second {\n}")
    for imported, ranker in zip(imports, rankers.values(), strict=True):
        imported.target = application.make_profile_target("both")
        imported.assert_outputs(
            vespa, imported.split_documents(ranker.inputs), ranker.compute_outputs()
        )
    properties = vespa.send_request(application.make_profile_target("both"))["properties"]
    assert ("vespa.eval.use_fast_forest" in properties) == (make_ranker is models.make_forest)


def test_two_stateless_models(vespa: VespaClient, application: Application, tmp_path: Path) -> None:
    rankers = {"first": models.make_mlp(seed=1), "second": models.make_mlp(seed=2)}
    imports = [
        application.import_model(ranker.save(tmp_path, name)) for name, ranker in rankers.items()
    ]
    for imported, ranker in zip(imports, rankers.values(), strict=True):
        imported.assert_outputs(
            vespa, imported.split_documents(ranker.inputs), ranker.compute_outputs()
        )


@pytest.mark.parametrize("output_format", ["profile", "model"])
def test_reimport_removes_stale_files(tmp_path: Path, output_format: str) -> None:
    def build_package(*rankers: tuple[str, models.Ranker]) -> dict[str, bytes]:
        application = Application(tmp_path / str(len(rankers)))
        for name, ranker in rankers:
            run_cli(ranker.save(tmp_path, name), "--emit", output_format, "-o", application.root)
        return read_files(application.root)

    other, new = ("ranker_2", models.make_mlp()), ("ranker", models.make_interaction())
    old = [("ranker", models.make_forest(tree_count=300)), ("ranker", models.make_cross_encoder())]
    assert build_package(other, *old, new) == build_package(other, new)


def test_large_constants_are_binary(
    vespa: VespaClient, application: Application, tmp_path: Path
) -> None:
    ranker = models.make_mlp()
    imported = application.import_profile(ranker.save(tmp_path))
    assert len(list(application.root.rglob("*.tbf"))) == 1
    run_cli(ranker.save(tmp_path), "--emit", "profile", "-o", application.root, "--tbf")
    assert not list(application.root.rglob("*.json*"))
    imported.assert_outputs(
        vespa, imported.split_documents(ranker.inputs), ranker.compute_outputs()
    )


def test_hundred_step_lstm_is_within_feature_depth_limit(
    vespa: VespaClient, application: Application, tmp_path: Path
) -> None:
    ranker = models.make_recurrent(step_count=100)
    imported = application.import_profile(ranker.save(tmp_path))
    imported.assert_outputs(
        vespa, imported.split_documents(ranker.inputs), ranker.compute_outputs()
    )


@pytest.mark.parametrize("output_format", ["profile", "model"])
def test_excessive_feature_depth_is_rejected(
    application: Application, tmp_path: Path, output_format: str
) -> None:
    before = read_files(application.root)
    model_path = models.make_recurrent(step_count=1000).save(tmp_path)
    with pytest.raises(CommandError, match="a chain of"):
        run_cli(model_path, "--emit", output_format, "-o", application.root)
    assert read_files(application.root) == before

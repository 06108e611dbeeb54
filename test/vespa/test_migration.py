"""Migrates each form of `onnx-model`, and scores the result with Vespa's own code."""

import json
import re

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from support.command import run_cli
from support.models import parse_model
from vespa.test_schemas import format_field, format_function, format_profile

WEIGHTS = np.float32([0.5, -2])
DOCUMENT = np.float32([[3, 4]])
QUERY = np.float32([[5, -1]])
VECTOR = "tensor<float>(d0[1],d1[2])"
INPUTS = f"inputs {{\nquery(q) {VECTOR}\n}}\n"
# The built-in profiles see a schema's onnx-model, with or without the migration.
ORIGINAL_WARNINGS = [
    f"The following inputs used in rank profile '{profile}' are not declared and will be "
    "interpreted as scalars, not tensors: [query(q)]"
    for profile in ("default", "unranked")
]


def format_model(query="query(q)", document="attribute(e)", name="m"):
    return (
        f'onnx-model {name} {{\nfile: models/m.onnx\ninput "q:0": {query}\ninput d: {document}\n'
        'output "sum:0": total\n}\n'
    )


def compute_score(query=QUERY, document=DOCUMENT):
    return float(np.sum(np.tanh(query * WEIGHTS) + document))


def migrate_schema(application, declarations):
    """Replaces `application` by its migrated copy, and returns the routes."""
    model = parse_model(
        '(float[n,k] "q:0", float[n,k] d) => (float[n,k] "sum:0", float[n,k] product)'
        '{ s = Mul("q:0", w) t = Tanh(s) "sum:0" = Add(t, d) product = Mul(t, d) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    (application.root / "models").mkdir(exist_ok=True)
    onnx.save(model, application.root / "models" / "m.onnx")
    (application.root / "c.json").write_text(json.dumps({"values": QUERY.tolist()}))
    application.write_schema(format_field("e", VECTOR), declarations)
    output = application.root.with_name("migrated")
    report = json.loads(run_cli("migrate", application.root, "-o", output, "--json"))
    assert not json.loads(run_cli("migrate", output, "--dry-run", "--json"))["changed_files"]
    application.root = output
    return [use["route"] for use in report["uses"]]


def assert_score(vespa, application, expected, profile="top"):
    documents = [{"query(q)": QUERY, "attribute(e)": DOCUMENT}]
    target = {**application.make_profile_target(profile), "expected_warnings": ORIGINAL_WARNINGS}
    scores = vespa.evaluate(target, documents, ["secondphase"])
    assert_allclose(scores["secondphase"], [expected], rtol=1e-6)


SCORE = "sum(onnx(m).total)"
TOP = format_profile("top inherits base", score=SCORE)
FUNCTIONS = format_function("q_0", "query(q)") + format_function("d", "attribute(e)")
RENAMED = "rename(attribute(e), (d0, d1), (batch, x))"

FORMS = {
    "schema_model": format_model() + format_profile("top", INPUTS, SCORE),
    "profile_model": format_profile("top", INPUTS + format_model(), SCORE),
    "parent_model": format_profile("base", INPUTS + format_model()) + TOP,
    "default_output": format_model() + format_profile("top", INPUTS, "sum(onnx(m))"),
    "slices": format_model()
    + format_profile("top", INPUTS, "onnx(m){d0:0,d1:0} + onnx(m).total{d0:0,d1:1}"),
    "legacy_names": format_model()
    + format_profile("top", INPUTS, '(sum(onnxModel(m).total) + sum(onnxModel(m, "total"))) / 2'),
    "file_reference": format_profile("top", INPUTS + FUNCTIONS, 'sum(onnx("m.onnx").sum_0)'),
    "functions_in_several_profiles": format_model("q_0", "rankingExpression(d)")
    + format_profile("other", INPUTS + FUNCTIONS, SCORE)
    + format_profile(
        "top", INPUTS + format_function("q_0", "query(q)") + format_function("d", RENAMED), SCORE
    ),
    "function_overridden_with_other_type": format_model("q_0", "d")
    + format_profile("base", INPUTS + FUNCTIONS)
    + format_profile("top inherits base", format_function("d", RENAMED), SCORE),
    "inherited_use": format_model()
    + format_profile("base", INPUTS + format_function("fit", SCORE))
    + format_profile("top inherits base", score="fit"),
    "default_profile": format_model()
    + format_profile("default inherits default", INPUTS + format_function("fit", SCORE))
    + format_profile("top inherits default", score="fit"),
    "two_parents": format_profile("a", format_function("one", "1"))
    + format_profile("base", INPUTS + format_model())
    + format_profile("top inherits a, base", score="one * " + SCORE),
    "inherited_feature_list": format_model()
    + format_profile("base", INPUTS + "match-features: attribute(e)\n")
    + format_profile(
        "top inherits base",
        format_function("fit", SCORE) + "match-features inherits base {\nfit\n}\n",
        "fit",
    ),
    "query_default": format_model()
    + format_profile("top", INPUTS.replace(VECTOR, VECTOR + ": [[1, 2]]"), SCORE),
    "profile_constant": format_profile(
        "top", f"constants {{\nc {VECTOR}: file:c.json\n}}\n" + format_model("constant(c)"), SCORE
    ),
    "name_collision": format_model()
    + format_profile("top", INPUTS + format_function("m_compiled_sum_0", "0"), SCORE),
}


@pytest.mark.parametrize("form", FORMS)
def test_form_keeps_score(vespa, application, form):
    assert set(migrate_schema(application, FORMS[form])) == {"expressions"}
    assert_score(vespa, application, compute_score())


def test_siblings_share_one_generated_profile(vespa, application):
    other = format_profile("other inherits base", score="sum(onnx(m).product)")
    migrate_schema(application, FORMS["parent_model"] + other)
    assert len(list(application.root.rglob("*.profile"))) == 1
    assert_score(vespa, application, np.sum(np.tanh(QUERY * WEIGHTS) * DOCUMENT), "other")


def test_model_reads_output_of_another(vespa, application):
    models = format_model(document="inner") + format_model(name="first")
    body = INPUTS + format_function("inner", "onnx(first).total")
    routes = migrate_schema(application, models + format_profile("top", body, SCORE))
    assert routes == ["expressions"] * 2
    assert_score(vespa, application, compute_score(document=np.tanh(QUERY * WEIGHTS) + DOCUMENT))


def test_nested_profile_and_profile_file(vespa, application):
    inner = format_profile("inner inherits outer", score=SCORE)
    (application.root / "schemas" / "doc").mkdir()
    (application.root / "schemas" / "doc" / "outer.profile").write_text(
        format_profile("outer", INPUTS + inner)
    )
    assert migrate_schema(application, format_model()) == ["expressions"]
    assert_score(vespa, application, compute_score(), "outer.inner")


def test_listed_feature_and_global_phase_keep_onnx(vespa, application):
    listed = format_profile("top inherits base", "summary-features: onnx(m).total\n", SCORE)
    reranked = format_profile("late inherits base", f"global-phase {{\nexpression: {SCORE}\n}}\n")
    routes = migrate_schema(
        application, format_profile("base", INPUTS + format_model()) + listed + reranked
    )
    assert routes == ["expressions", "unchanged", "unchanged"]
    assert_score(vespa, application, compute_score())


def test_query_function_is_computed_once_for_query(application):
    functions = format_function("q_0", "2 * query(q)") + format_function("d", "attribute(e)")
    migrate_schema(
        application, format_model("q_0", "d") + format_profile("top", INPUTS + functions, SCORE)
    )
    text = (application.root / "schemas" / "doc" / "m_compiled.profile").read_text()
    (activation,) = [line for line in text.splitlines() if "tanh(" in line or "exp(" in line]
    assert "q_0" in activation and not re.search(r"\bd\b", activation)

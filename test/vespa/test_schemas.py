"""Imports models into schemas that already exist, and deploys them with Vespa's config model."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpy.typing import NDArray

from support.command import CommandError, run_cli
from support.models import parse_model
from vespa import models
from vespa.application import Application
from vespa.models import Ranker, sample_normal
from vespa.reference import Arrays, VespaClient, VespaError


def format_field(name: str, field_type: str) -> str:
    return f"field {name} type {field_type} {{\nindexing: attribute\n}}\n"


def format_profile(header: str, body: str = "", score: str = "") -> str:
    phase = f"second-phase {{\nexpression: {score}\n}}\n" if score else ""
    return f"rank-profile {header} {{\n{body}\n{phase}}}\n"


def format_function(name: str, expression: str) -> str:
    return f"function {name}() {{\nexpression: {expression}\n}}\n"


def import_ranker(application: Application, ranker: Ranker, *flags: str, name: str = "m") -> str:
    """Returns the text of the generated profile."""
    path = ranker.save(application.root.parent, name)
    run_cli(path, "--emit", "profile", "-o", application.root, *flags)
    return (application.root / "schemas" / "doc" / f"{name}.profile").read_text()


def append_declarations(application: Application, declarations: str) -> None:
    path = application.root / "schemas" / "doc.sd"
    path.write_text(path.read_text().removesuffix("}\n") + declarations + "}\n")


def compute_scores(
    vespa: VespaClient, application: Application, documents: Sequence[Arrays], profile: str = "top"
) -> NDArray[Any]:
    target = application.make_profile_target(profile)
    return vespa.evaluate(target, documents, ["secondphase"])["secondphase"]


def assert_mlp_scores(
    vespa: VespaClient, application: Application, ranker: Ranker, feature: str, scale: float = 1
) -> None:
    scores = compute_scores(vespa, application, [{feature: row} for row in ranker.inputs["x"]])
    assert_allclose(scores, scale * ranker.compute_outputs()["score"].ravel(), rtol=1e-5)


@pytest.mark.parametrize(
    "field_type",
    ["tensor<float>(d0[4])", "tensor<float>(d0[1],x[4])", "tensor(x[4])", "tensor(a[2],b[2])"],
)
def test_field_type_is_adapted(
    vespa: VespaClient, application: Application, field_type: str
) -> None:
    ranker = models.make_mlp()
    top = format_profile("top inherits m", score="m_score_scalar")
    application.write_schema(format_field("e", field_type), top)
    import_ranker(application, ranker, "--bind", "x=attribute(e)")
    assert_mlp_scores(vespa, application, ranker, "attribute(e)")


@pytest.mark.parametrize(
    ("shape", "field_type"),
    [
        ("[1,4]", "tensor<float>(d0[4])"),
        ("[1,4]", "tensor<float>(d0[2],d1[4])"),
        ("[1,4]", "tensor<float>(d0[1],d1[4],x[2])"),
        ("[1,4]", "tensor<float>(d0{},d1[4])"),
        ("[4]", "tensor<float>(d0[5])"),
        ("[4]", "double"),
        ("[1,1]", "tensor<float>(d0[3])"),
        ("", "tensor<float>(d0[3])"),
    ],
)
def test_later_field_of_another_type_fails_type_check(
    vespa: VespaClient, application: Application, shape: str, field_type: str
) -> None:
    proto = parse_model(f"(float{shape} x) => (float y) {{ y = ReduceSum <keepdims = 0> (x) }}")
    import_ranker(application, Ranker(proto, {}))
    application.write_schema(format_field("x", field_type))
    with pytest.raises(VespaError, match="compatible types"):
        vespa.send_request(application.make_profile_target("m"))


def test_config_server_removes_type_check(vespa: VespaClient, application: Application) -> None:
    application.write_schema(format_field("x", "tensor<float>(x[4])"))
    assert "m_input_types" in import_ranker(application, models.make_mlp())
    functions = vespa.send_request(application.make_profile_target("m"))["functions"]
    bodies = {function["name"]: function["expression"] for function in functions}
    assert bodies.pop("m_input_types") == "0"
    assert not [body for body in bodies.values() if "if" in body or "input_types" in body]


def test_leading_axis_takes_size_of_field(vespa: VespaClient, application: Application) -> None:
    ranker = models.make_mlp()
    top = format_profile("top inherits m", score="m_score{d0:2,d1:0}")
    application.write_schema(format_field("x", "tensor<float>(a[3],b[4])"), top)
    import_ranker(application, ranker)
    scores = compute_scores(vespa, application, [{"attribute(x)": ranker.inputs["x"]}])
    assert_allclose(scores, ranker.compute_outputs()["score"][2], rtol=1e-5)


PARENT_BODY = (
    "inputs {\nquery(q) tensor<float>(x[4]): [1, 2,\n 3, 4]\n}\n"
    "rank-properties {\nnativeRank.useTableNormalization: false\n}\n"
    + format_function("features", "expand(query(q), batch)")
    + format_function("m_score", "7")
)


def test_profiles_inherit_parent_beside_constant_and_onnx_model(
    vespa: VespaClient, application: Application
) -> None:
    mlp, forest = models.make_mlp(), models.make_forest()
    forest.inputs = mlp.inputs
    (application.root / "files").mkdir()
    (application.root / "files" / "c.json").write_text(json.dumps({"values": [1, 2]}))
    constant = "constant c {\nfile: files/c.json\ntype: tensor(x[2])\n}\n"
    mlp.save(application.root / "files", "old")
    onnx_model = "onnx-model old {\nfile: files/old.onnx\ninput x: features\n}\n"
    application.write_schema(
        declarations=constant + onnx_model + format_profile("mine", PARENT_BODY)
    )
    first = import_ranker(application, mlp, "--bind", "x=features", "--inherits", "mine")
    second = import_ranker(application, forest, "--bind", "x=query(q)", "--inherits", "m", name="n")
    assert "rank-profile m inherits mine {" in first
    assert "is_not_overridden" not in first
    assert "inputs {" not in second
    assert "use_fast_forest" in second
    score = "m_score + m_score_scalar + n_score_scalar"
    append_declarations(application, format_profile("top inherits n", score=score))
    scores = compute_scores(vespa, application, [{"query(q)": row} for row in mlp.inputs["x"]])
    expected = 7 + mlp.compute_outputs()["score"] + forest.compute_outputs()["score"]
    assert_allclose(scores, expected.ravel(), rtol=1e-5)
    assert import_ranker(application, mlp) == first


@pytest.mark.parametrize("feature", ["features", "query(q)"])
@pytest.mark.parametrize("make_ranker", [models.make_mlp, models.make_forest])
def test_profile_is_inherited_beside_existing_profile(
    vespa: VespaClient, application: Application, feature: str, make_ranker: Any
) -> None:
    ranker = make_ranker()
    application.write_schema(declarations=format_profile("mine", PARENT_BODY))
    import_ranker(application, ranker, "--bind", f"x={feature}", name="n")
    append_declarations(application, format_profile("top inherits mine, n", score="n_score_scalar"))
    assert_mlp_scores(vespa, application, ranker, "query(q)")


def test_two_models_bind_one_function(vespa: VespaClient, application: Application) -> None:
    ranker = models.make_mlp()
    field = format_field("e", "tensor<float>(d0[1],d1[4])")
    application.write_schema(field)
    for name in ("m", "n"):
        import_ranker(application, ranker, "--bind", "x=features", name=name)

    def write_top(expression: str) -> None:
        body = format_function("features", expression)
        top = format_profile("top inherits m, n", body, "m_score_scalar + n_score_scalar")
        application.write_schema(field, top)

    write_top("attribute(e)")
    assert_mlp_scores(vespa, application, ranker, "attribute(e)", scale=2)
    body = format_function("features", "concat(attribute(e), attribute(e), d1)")
    application.write_schema(field, format_profile("top inherits n", body))
    with pytest.raises(VespaError, match="Unequal dimension"):
        vespa.send_request(application.make_profile_target("top"))


def make_late_interaction(sizes: str, body: str, mask: str = "") -> Ranker:
    """`body` computes `best`, of shape [batch, query], from `similarity`."""
    query_size, doc_size = sizes.split(",")
    mask_input = f", int64[batch,{doc_size}] {mask}" if mask else ""
    proto = parse_model(
        f"""(float[batch,{query_size},16] query, float[batch,{doc_size},16] doc{mask_input})
                => (float[batch] score)
                <int64[1] one = {{1}}, int64[1] two = {{2}}, float fill = {{-9999}},
                 int64 axis = {{2}}> {{
            columns = Transpose <perm = [0, 2, 1]> (doc)
            similarity = MatMul(query, columns)
            {body}
            score = ReduceSum <keepdims = 0> (best, one)
        }}"""
    )
    return Ranker(proto, {})


MAXIMUM = "best = ReduceMax <keepdims = 0> (similarity, two)"
MASKED_MAXIMUM = """row = Unsqueeze(doc_mask, one)
    is_token = Cast <to = 9> (row)
    masked = Where(is_token, similarity, fill)
    best = ReduceMax <keepdims = 0> (masked, two)"""
# PyTorch exports `x / norm.expand_as(x)` this way.
EXPANDED_NORM = """norm = ReduceL2(similarity, two)
    shape = Shape(similarity)
    expanded = Expand(norm, shape)
"""
NORMALIZED_MAXIMUM = f"""{EXPANDED_NORM} unit = Div(similarity, expanded)
    best = ReduceMax <keepdims = 0> (unit, two)"""
CUMULATIVE_MAXIMUM = MASKED_MAXIMUM.replace(
    "masked = Where(is_token, similarity, fill)",
    "sums = CumSum(similarity, axis)\n masked = Where(is_token, sums, fill)",
)


def write_colbert_schema(application: Application, field_type: str) -> None:
    inputs = "inputs {\nquery(qt) tensor<float>(qt{},x[16])\n}"
    top = format_profile("top inherits m", score="m_score_scalar")
    application.write_schema(
        format_field("colbert", field_type), format_profile("base", inputs) + top
    )


COLBERT_FLAGS = ["--bind", "query=query(qt)", "--bind", "doc=attribute(colbert)"]


@pytest.mark.parametrize(
    ("sizes", "body", "is_packed", "flags", "max_token_count"),
    [
        ("q,n", MAXIMUM, True, [], 70),
        ("q,n", "best = ReduceMean <keepdims = 0> (similarity, two)", False, [], 70),
        ("q,n", NORMALIZED_MAXIMUM, False, [], 70),
        ("4,n", MASKED_MAXIMUM, True, ["--dim", "n=5", "--inherits", "base"], 70),
        ("4,128", MASKED_MAXIMUM, False, ["--bind", "doc_mask=attribute(colbert)"], 130),
        ("3,n", CUMULATIVE_MAXIMUM, True, ["--dim", "n=6", "--shape", "query=1x3x16"], 6),
    ],
)
def test_mapped_field_binds_directly(
    vespa: VespaClient,
    application: Application,
    sizes: str,
    body: str,
    is_packed: bool,
    flags: list[str],
    max_token_count: int,
) -> None:
    mask = "doc_mask" if "doc_mask" in body else ""
    write_colbert_schema(
        application, "tensor<int8>(dt{},x[2])" if is_packed else "tensor<float>(dt{},x[16])"
    )
    import_ranker(application, make_late_interaction(sizes, body, mask), *COLBERT_FLAGS, *flags)

    reference = make_late_interaction("q,n", body, mask)
    query = sample_normal(3, 16) - 0.3  # Makes a padding token the most similar one.
    documents, expected = [], []
    for token_count in (1, 4, max_token_count):
        bits = sample_normal(token_count, 16) > 0
        bits[-1] = query[0] > 0  # Makes the score depend on the last token.
        cells = np.packbits(bits, axis=1).view(np.int8) if is_packed else bits
        documents.append({"query(qt)": query, "attribute(colbert)": cells})
        reference.inputs = {"query": query[None], "doc": bits[None].astype(np.float32)}
        if mask:
            reference.inputs[mask] = np.ones((1, token_count), np.int64)
        expected.append(reference.compute_outputs()["score"][0])
    assert_allclose(compute_scores(vespa, application, documents), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("sizes", "body"),
    [
        ("q,5", MAXIMUM),  # The maximum includes the padding.
        ("q,n", EXPANDED_NORM + "best = ReduceSum <keepdims = 0> (expanded, two)"),
        ("q,n", "sums = CumSum(similarity, axis)\n best = ReduceMax <keepdims = 0> (sums, two)"),
        (
            "q,n",
            """shape = Shape(doc)
            count = Gather(shape, one)
            real = Cast <to = 1> (count)
            scale = Sqrt(real)
            maximum = ReduceMax <keepdims = 0> (similarity, two)
            best = Div(maximum, scale)""",
        ),
        (
            "q,n",
            """zero = Constant <value = int64[1] {0}> ()
            end = Constant <value = int64[1] {100}> ()
            prefix = Slice(similarity, zero, end, two)
            best = ReduceMax <keepdims = 0> (prefix, two)""",
        ),
    ],
)
def test_size_dependent_model_requires_bound(
    application: Application, sizes: str, body: str
) -> None:
    write_colbert_schema(application, "tensor<float>(dt{},x[16])")
    with pytest.raises(CommandError, match="state the largest token count"):
        import_ranker(application, make_late_interaction(sizes, body), *COLBERT_FLAGS)


def test_packed_field_is_unpacked(vespa: VespaClient, application: Application) -> None:
    ranker = models.make_mlp(width=16)
    bits = ranker.inputs["x"] > 0
    ranker.inputs["x"] = bits.astype(np.float32)
    top = format_profile("top inherits m", score="m_score_scalar")
    application.write_schema(format_field("x", "tensor<int8>(x[2])"), top)
    import_ranker(application, ranker)
    documents = [{"attribute(x)": row} for row in np.packbits(bits, axis=1).view(np.int8)]
    scores = compute_scores(vespa, application, documents)
    assert_allclose(scores, ranker.compute_outputs()["score"].ravel(), rtol=1e-5)


@pytest.mark.parametrize("special_ids", ["", "1,2,"])
def test_token_features_bind_with_one_setting(
    vespa: VespaClient, application: Application, special_ids: str
) -> None:
    ranker = models.make_cross_encoder()
    ids = ranker.inputs["input_ids"]
    documents = [
        {"query(q)": np.array([7, 8, 0]), "attribute(t)": np.where(row == 102, 0, row)[4:10]}
        for row in ids
    ]
    if special_ids:
        ranker.inputs["input_ids"] = np.where((ids == 101) | (ids == 102), ids - 100, ids)
    for value in ranker.proto.graph.input:
        value.type.tensor_type.shape.dim[1].dim_param = "sequence"
    inputs = "inputs {\nquery(q) tensor<float>(d0[3])\n}"
    top = format_profile("top inherits m", inputs, "m_logits_scalar")
    application.write_schema(format_field("t", "tensor<float>(x[6])"), top)
    import_ranker(application, ranker, "--tokens", f"{special_ids}query(q), attribute(t)")
    scores = compute_scores(vespa, application, documents)
    assert_allclose(scores, ranker.compute_outputs()["logits"].ravel(), rtol=1e-5)


def make_category_ranker(categories: Sequence[str]) -> Ranker:
    keys = ", ".join(f'"{category}"' for category in categories)
    values = ", ".join(f"{index + 1}.0" for index in range(len(categories)))
    proto = parse_model(
        f"""(string[batch] kind) => (float[batch] score) {{
            score = ai.onnx.ml.LabelEncoder <
                keys_strings = [{keys}], values_floats = [{values}], default_float = -1.0
            > (kind)
        }}"""
    )
    return Ranker(proto, {})


@pytest.mark.parametrize("extra_count", [0, 300])
def test_query_string_that_looks_like_number(
    vespa: VespaClient, application: Application, extra_count: int
) -> None:
    categories = ["94107", "news", "nan", "'s-Gravenhage", "1e3"]
    categories += [f"0{index}" for index in range(extra_count)]
    application.write_schema(declarations=format_profile("top inherits m", score="m_score_scalar"))
    import_ranker(application, make_category_ranker(categories), "--bind", "kind=query(kind)")
    # What a content node provides for each category, and for two unknown strings.
    values = [94107, "news", np.nan, "s-Gravenhage", 1000, 94108, "other"]
    documents = [{"query(kind)": np.array([value])} for value in values]
    assert_allclose(compute_scores(vespa, application, documents), [1, 2, 3, 4, 5, -1, -1])


def test_inexact_query_string_is_rejected(application: Application) -> None:
    flags = ["--bind", "kind=query(kind)"]
    with pytest.raises(CommandError, match=r'cannot distinguish the categories "0?7" and "0?7"'):
        import_ranker(application, make_category_ranker(["7", "07"]), *flags)
    equal = parse_model(
        "(string[1] kind, string[1] other) => (bool[1] y) { y = Equal(kind, other) }"
    )
    with pytest.raises(CommandError, match="never equals the string of another input"):
        import_ranker(application, Ranker(equal, {}), *flags)

    phase = "global-phase {\nexpression: m_score_scalar\n}\n"
    application.write_schema(declarations=format_profile("top inherits m", phase))
    ranker = make_category_ranker(["news"])
    with pytest.raises(CommandError, match=r"a global phase cannot read .* schemas/doc\.sd:7"):
        import_ranker(application, ranker, *flags)
    phase += "match-features: m_score_scalar"
    application.write_schema(declarations=format_profile("top inherits m", phase))
    assert "query(kind) string" in import_ranker(application, ranker, *flags)

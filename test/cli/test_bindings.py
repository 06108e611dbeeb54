"""Bindings that an application package, or the model's use of an input, contradicts."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.command import CommandError, run_cli
from support.models import parse_model
from vespa import models


def save_model(directory: Path, proto: onnx.ModelProto) -> Path:
    onnx.save(proto, directory / "m.onnx")
    return directory / "m.onnx"


def import_into_schema(directory: Path, proto: onnx.ModelProto, schema: str, *flags: str) -> str:
    """Returns the text of the generated profile."""
    schemas = directory / "app" / "schemas"
    schemas.mkdir(parents=True, exist_ok=True)
    (schemas / "doc.sd").write_text(f"schema doc {{\n{schema}\n}}\n")
    run_cli(save_model(directory, proto), "--emit", "profile", "-o", schemas.parent, *flags)
    return (schemas / "doc" / "m.profile").read_text()


def format_document(field_type: str, indexing: str = "attribute") -> str:
    return f"document doc {{ field x type {field_type} {{ indexing: {indexing} }} }}"


@pytest.mark.parametrize(
    ("schema", "flags", "message"),
    [
        (format_document("tensor(x[5])"), [], r"shape \[1,2,3\], but .* in schemas/doc\.sd:2"),
        (format_document("tensor(a[3],b[2])"), [], "rearranges the cells"),
        (format_document("tensor(a{},b{})"), [], "expected the shape"),
        (format_document("tensor(x[6])", "summary"), [], "not an attribute"),
        (format_document("array<float>"), [], "reads a collection as 0"),
        (format_document("string"), [], "expected numbers"),
        (format_document("tensor(x[6])"), ["--bind", "x=attribute(x):tensor(y[6])"], "states"),
        (
            "rank-profile p { inputs { query(q) tensor(x[5]) } }",
            ["--bind", "x=query(q)", "--inherits", "p"],
            r"query\(q\) has the type tensor\(x\[5\]\)",
        ),
        (
            "rank-profile p inherits m { function f() { expression: tensor(x[5])(x) } }",
            ["--bind", "x=f"],
            r"f has the type tensor\(x\[5\]\)",
        ),
        ("rank-profile mine {}", ["--inherits", "mien"], 'did you mean "mine"'),
        ("rank-profile p inherits m {}", ["--inherits", "p"], "which inherits it"),
        ("", ["--inherits", "a {}"], "cannot inherit"),
        ("document doc {\nfield x {} }", [], r'schemas/doc\.sd:3: expected "type"'),
    ],
)
def test_contradicted_binding_is_rejected(
    tmp_path: Path, schema: str, flags: list[str], message: str
) -> None:
    proto = parse_model("(float[batch,2,3] x) => (float[batch,2,3] y) { y = Exp(x) }")
    with pytest.raises(CommandError, match=message):
        import_into_schema(tmp_path, proto, schema, *flags)
    assert [path.name for path in (tmp_path / "app").rglob("*.*")] == ["doc.sd"]


def test_unrelated_profile_does_not_constrain_query_input(tmp_path: Path) -> None:
    schema = "rank-profile p { inputs { query(q) tensor(x[5]) } }"
    text = import_into_schema(tmp_path, models.make_mlp().proto, schema, "--bind", "x=query(q)")
    assert "query(q) tensor<float>(d0[1],d1[4])\n" in text


@pytest.mark.parametrize(
    ("declared", "stated", "expected"),
    [
        ("batch,n,4", "tensor(a[5],b[4])", [1, 5, 4]),
        ("batch,n,4", "tensor(x[20])", [1, 5, 4]),
        ("batch,n,m", "tensor(d0[2],d1[3],d2[4])", [2, 3, 4]),
        ("?,?", "tensor(x[7])", [1, 7]),
    ],
)
def test_stated_type_gives_sizes(
    tmp_path: Path, declared: str, stated: str, expected: list[int]
) -> None:
    proto = parse_model(
        f"(float[{declared}] x, float[{declared}] other) => (float[{declared}] y)"
        "{ y = Add(x, other) }"
    )
    pattern = ".*" if "?" in declared else "x"
    binding = rf"({pattern})=attribute(\1):{stated}"
    manifest = json.loads(run_cli(save_model(tmp_path, proto), "--emit", "json", "--bind", binding))
    assert [entry["shape"] for entry in manifest["inputs"]] == [expected, expected]


@pytest.mark.parametrize(
    ("expression", "is_hoisted"),
    [("l2_normalize(query(q), d0)", True), ("query(q) * attribute(x)", False)],
)
def test_query_only_function_is_computed_once_per_query(
    tmp_path: Path, expression: str, is_hoisted: bool
) -> None:
    proto = parse_model("(float[6] q, float[6] x) => (float[6] y) { e = Exp(q)\n y = Mul(e, x) }")
    schema = f"""{format_document("tensor<float>(d0[6])")}
        rank-profile p {{ inputs {{ query(q) tensor<float>(d0[6]) }}
            function f() {{ expression: {expression} }} }}"""
    text = import_into_schema(tmp_path, proto, schema, "--bind", "q=f", "--inherits", "p")
    assert ("expression: exp(f)\n" in text) == is_hoisted


LOOKUP = "y = Gather(table, ids)"


@pytest.mark.parametrize(
    ("element", "body", "row_count", "cell", "is_exact"),
    [
        ("int64", LOOKUP, 257, "bfloat16", True),
        ("int64", LOOKUP, 258, "bfloat16", False),
        ("int64", LOOKUP, 128, "int8", True),
        ("int64", LOOKUP, 129, "int8", False),
        ("int64", LOOKUP, 30522, "float", True),
        ("float", "i = Cast <to = 7> (ids)\n y = Gather(table, i)", 1000, "bfloat16", False),
        ("int64", "i = Mod(ids, ten)\n y = Gather(table, i)", 10, "float", False),
        ("int64", "e = Equal(ids, key)\n y = Cast <to = 1> (e)", 1, "bfloat16", False),
        ("int64", "m = Cast <to = 6> (ids)\n y = Cast <to = 1> (m)", 1, "int8", True),
        ("float", "y = Exp(ids)", 1, "bfloat16", True),
    ],
)
def test_cell_type_must_represent_ids(
    tmp_path: Path, element: str, body: str, row_count: int, cell: str, is_exact: bool
) -> None:
    proto = parse_model(
        f"({element}[2] ids) => (float[2] y) {{ {body} }}",
        table=models.sample_normal(row_count),
        ten=np.int64(10),
        key=np.int64(1001),
    )
    arguments = [save_model(tmp_path, proto), "--bind", f"ids=attribute(ids):tensor<{cell}>(x[2])"]
    if is_exact:
        assert f"tensor<{cell}>(x[2])" in run_cli(*arguments)
    else:
        with pytest.raises(CommandError, match=f"has {cell} cells, which are exact only up to"):
            run_cli(*arguments)


def test_token_field_must_represent_ids(tmp_path: Path) -> None:
    proto = models.make_cross_encoder().proto
    with pytest.raises(CommandError, match=r"up to 199, but attribute\(x\) has int8 cells"):
        import_into_schema(
            tmp_path, proto, format_document("tensor<int8>(d0[8])"), "--tokens", "attribute(x)"
        )


def test_error_names_size_from_package(tmp_path: Path) -> None:
    proto = models.make_cross_encoder().proto
    for value in proto.graph.input:
        value.type.tensor_type.shape.dim[1].dim_param = "sequence"
    schema = format_document("tensor<float>(d0[20])")
    with pytest.raises(CommandError, match=r"the size 22, .* with --dim sequence=N"):
        import_into_schema(tmp_path, proto, schema, "--tokens", "attribute(x)")


OWN_FOREST = "first-phase { expression: if(a < 0.1, 1, 2) + if(b < 0.2, 3, 4) }"


@pytest.mark.parametrize(
    ("schema", "flags", "is_set"),
    [
        (f"rank-profile p {{ {OWN_FOREST} }}", ["--inherits", "p"], False),
        (f"rank-profile p {{ {OWN_FOREST} }}", [], False),
        (f"rank-profile p {{ {OWN_FOREST} }}", ["--inherits", "default"], True),
        ('rank-profile p inherits m { first-phase { expression: xgboost("a.json") } }', [], False),
        ("rank-profile p inherits m { rank-properties { a.b: 1 } }", [], True),
        ("rank-profile p { rank-properties { a.b: 1 } }", [], False),
    ],
)
def test_forest_setting_spares_other_profiles(
    tmp_path: Path, schema: str, flags: list[str], is_set: bool
) -> None:
    text = import_into_schema(tmp_path, models.make_forest().proto, schema, *flags)
    assert ("use_fast_forest" in text) == is_set

"""Importing into a package again: edited files, name collisions and recorded settings."""

import json
import shutil

import numpy as np
import onnx
import pytest

from support.command import run_cli, run_cli_unchecked
from support.models import capture_cli_error, parse_model, to_float32, write_tensors

# Version 0.1.0 wrote these for `y = Mul(x, w)`. Each format has the root's path, its constant's
# path, and the root's text.
RELEASED_FILES = {
    "profile": (
        "schemas/doc/model.profile",
        "constants/doc.model_w.json.lz4",
        (
            "rank-profile model {\n"
            "    # Written by onnx-import 583748d6. Import the model again rather than ed"
            "it this.\n"
            "\n"
            "    constants {\n"
            "        constant(model_w) tensor<float>(d0[1100]): file:constants/doc.model_"
            "w.json.lz4\n"
            "    }\n"
            "\n"
            "    # Mul\n"
            "    function model_y() {\n"
            "        expression: attribute(x) * constant(model_w)\n"
            "    }\n"
            "}\n"
        ),
    ),
    "model": (
        "models/model.model",
        "models/model_w.json",
        (
            "model model {\n"
            "    # Written by onnx-import 437adab5. Import the model again rather than ed"
            "it this.\n"
            "\n"
            "    inputs {\n"
            "        x: tensor<float>(d0[1100])\n"
            "    }\n"
            "\n"
            "    constants {\n"
            "        model_w tensor<float>(d0[1100]): file:model_w.json\n"
            "    }\n"
            "\n"
            "    # Mul\n"
            "    function model_y() {\n"
            "        expression: x * constant(model_w)\n"
            "    }\n"
            "}\n"
        ),
    ),
    "json": (
        "manifest.json",
        "constants/model_w.json",
        (
            "{\n"
            '  "format_version": 1,\n'
            '  "written_by": "onnx-import b896edbc",\n'
            '  "name": "model",\n'
            '  "inputs": [\n'
            '    {"onnx_name":"x","feature":"attribute(x)","type":"tensor<float>(d0[1100]'
            ')","element_type":"float","shape":[1100],"batched":false}\n'
            "  ],\n"
            '  "constants": [\n'
            '    {"feature":"constant(model_w)","type":"tensor<float>(d0[1100])","file":"'
            'constants/model_w.json","nodes":[""],"origins":[0]}\n'
            "  ],\n"
            '  "functions": [\n'
            '    {"name":"model_y","type":"tensor<float>(d0[1100])","expression":"attribu'
            'te(x) * constant(model_w)","nodes":[""],"origins":[0]}\n'
            "  ],\n"
            '  "outputs": [\n'
            '    {"onnx_name":"y","function":"model_y","element_type":"float","shape":[11'
            '00],"batched":false}\n'
            "  ],\n"
            '  "checks": [],\n'
            '  "strings": [],\n'
            '  "origins": [\n'
            '    {"name":"","op":"Mul","domain":"","version":14,"inputs":["x","w"],"outpu'
            'ts":["y"],"attributes":[]}\n'
            "  ],\n"
            '  "variables": [\n'
            '    {"name":"w","declared":"tensor(float)[1100]","inferred":"tensor(float)[1'
            '100]"},\n'
            '    {"name":"x","declared":"tensor(float)[1100]","inferred":"tensor(float)[1'
            '100]"},\n'
            '    {"name":"y","inferred":"tensor(float)[1100]"}\n'
            "  ]\n"
            "}\n"
        ),
    ),
}

TWO_TOWERS = """(float[b, {size}] {query}, float[b, {size}] doc) => (y, z) {{
    s = Mul({query}, doc) m = Mul(s, w) y = Tanh(m) z = Neg(doc) }}"""


def save_ranker(path, seed=0, size=100, query="q", symbolic=False):
    weights = to_float32(np.random.default_rng(seed).normal(size=1 if symbolic else size))
    text = TWO_TOWERS.format(size="n" if symbolic else size, query=query)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse_model(text, w=weights), path)
    return path


def read_files(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


@pytest.fixture
def application(tmp_path):
    (tmp_path / "app" / "schemas").mkdir(parents=True)
    (tmp_path / "app" / "schemas" / "doc.sd").write_text("schema doc { document doc {} }\n")
    return tmp_path / "app"


def make_arguments(model, application, *flags, output_format="profile"):
    return [model, "--emit", output_format, "-o", application, *flags]


def import_profile(model, application, *flags):
    """Returns the lines of the package's only profile that are not comments."""
    run_cli(*make_arguments(model, application, *flags))
    (profile,) = application.rglob("*.profile")
    return "".join(line for line in profile.read_text().splitlines(True) if "#" not in line)


@pytest.mark.parametrize(
    ("output_format", "size", "pattern"),
    [
        ("profile", 100, "constants/*.json"),
        ("profile", 1025, "files/*.tbf"),
        ("model", 100, "models/*.json"),
        ("json", 100, "constants/*.json"),
    ],
)
def test_edited_constant_requires_force(tmp_path, application, output_format, size, pattern):
    model = save_ranker(tmp_path / "ranker.onnx", size=size)
    arguments = make_arguments(model, application, output_format=output_format)
    run_cli(*arguments)
    original = read_files(application)
    (constant,) = application.glob(pattern)
    is_binary = constant.suffix == ".tbf"
    constant.write_bytes(constant.read_bytes() + (b"\r" if is_binary else b" "))
    edited = read_files(application)
    for new_size in (size, 2):  # The second model no longer has the constant file.
        save_ranker(model, size=new_size)
        message = capture_cli_error(*arguments)
        assert constant.name in message and "--force" in message
        assert read_files(application) == edited
    save_ranker(model, size=size)
    run_cli(*arguments, "--force")
    assert read_files(application) == original


def test_converted_line_endings_and_deleted_files_are_not_edits(tmp_path, application):
    model = save_ranker(tmp_path / "ranker.onnx")
    import_profile(model, application, "--bind", "q=query(q)")
    original = read_files(application)
    for path in [*application.rglob("*.json"), *application.rglob("*.profile")]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    import_profile(model, application)
    assert read_files(application) == original
    shutil.rmtree(application / "constants")
    import_profile(model, application)
    assert read_files(application) == original


@pytest.mark.parametrize("output_format", RELEASED_FILES)
def test_replaces_released_format_without_force(tmp_path, application, output_format):
    root, constant, text = RELEASED_FILES[output_format]
    fresh = shutil.copytree(application, tmp_path / "fresh")
    for path, content in [(root, text), (constant, "weights")]:
        (application / path).parent.mkdir(parents=True, exist_ok=True)
        (application / path).write_text(content)
    model = save_ranker(tmp_path / "model.onnx", size=1100)
    for directory in (application, fresh):
        run_cli(*make_arguments(model, directory, output_format=output_format))
    assert read_files(application) == read_files(fresh)


@pytest.mark.parametrize("output_format", ["profile", "model"])
@pytest.mark.parametrize(
    ("first", "second"),
    [("my-model", "my_model"), ("a/model", "b/model"), ("模型", "排序")],
)
def test_name_collision_asks_for_name(tmp_path, application, output_format, first, second):
    def get_arguments(name, seed, *flags):
        model = save_ranker(tmp_path / f"{name}.onnx", seed)
        return make_arguments(model, application, *flags, output_format=output_format)

    run_cli(*get_arguments(first, 1))
    original = read_files(application)
    message = capture_cli_error(*get_arguments(second, 2))
    assert "--name" in message and f"{first}.onnx" in message
    assert read_files(application) == original

    run_cli(*get_arguments(second, 2, "--name", "second"))
    both = read_files(application)
    assert original.items() < both.items()
    run_cli(*get_arguments(second, 3))  # Retrained in place, and imported without its name.
    updated = read_files(application)
    assert updated.keys() == both.keys() and updated != both and original.items() < updated.items()


def test_collision_suggests_unused_name(tmp_path, application):
    a, b, c = (save_ranker(tmp_path / f"{i}/model.onnx", seed=i) for i in range(3))
    run_cli(*make_arguments(a, application))
    run_cli(*make_arguments(b, application, "--name", "model_2"))
    assert "--name model_3" in capture_cli_error(*make_arguments(c, application))


def test_moved_or_named_model_is_an_update(tmp_path, application):
    expected = import_profile(save_ranker(tmp_path / "a/model.onnx"), application, "--output", "y")
    assert import_profile(save_ranker(tmp_path / "b/model.onnx"), application) == expected
    retrained = save_ranker(tmp_path / "run-2.onnx", seed=2)
    assert import_profile(retrained, application, "--name", "model") == expected


def test_explicit_names_with_one_identifier_collide(tmp_path, application):
    import_profile(save_ranker(tmp_path / "a.onnx", 1), application, "--name", "my-model")
    other = make_arguments(save_ranker(tmp_path / "b.onnx", 2), application, "--name", "my_model")
    assert "--name my-model" in capture_cli_error(*other)
    run_cli(*other, "--force")


def test_reuses_recorded_settings(tmp_path, application):
    model = save_ranker(tmp_path / "ranker.onnx", symbolic=True)
    (application / "schemas" / "other.sd").write_text("schema other { document other {} }\n")
    (tmp_path / "doc.json").write_text("[[1, 0.1, NaN]]")
    flags = f"--schema doc --name mine --dim n=3 --output y --tbf --const doc={tmp_path}/doc.json"
    import_profile(model, application, *flags.split(), "--bind", r"(q)=query(\1)")
    original = read_files(application)
    (tmp_path / "doc.json").unlink()
    result = run_cli_unchecked(*make_arguments(model, application))
    assert result.returncode == 0 and "reused --name, --dim, --const, --bind" in result.stderr
    assert read_files(application) == original


def test_flags_override_recorded_settings(tmp_path, application):
    model = save_ranker(tmp_path / "ranker.onnx", symbolic=True)
    import_profile(model, application, "--dim", "n=3", "--bind", "q=query(a)")
    profile = import_profile(model, application, "--bind", "doc=attribute(e)")
    assert "query(a) tensor<float>(d0[1],d1[3])" in profile and "attribute(e)" in profile
    profile = import_profile(model, application, "--shape=q=1x5", "--shape=doc=1x5")
    assert "query(a) tensor<float>(d0[1],d1[5])" in profile
    profile = import_profile(model, application, "--dim", "n=7", "--bind", "q=query(b)")
    assert "query(b) tensor<float>(d0[1],d1[7])" in profile and "attribute(e)" in profile
    assert "attribute(q)" in import_profile(model, application, "--dim", "n=7", "--reset-settings")


def test_records_sizes_from_sample_data(tmp_path, application):
    model = save_ranker(tmp_path / "ranker.onnx", symbolic=True)
    rows = np.ones((2, 6), np.float32)
    data_set = write_tensors(tmp_path / "data", "input", {"q": rows, "doc": rows})
    expected = import_profile(model, application, "--data", data_set, "--per-document")
    assert import_profile(model, application) == expected


def test_renamed_input_is_not_rebound_silently(tmp_path, application):
    model = save_ranker(tmp_path / "ranker.onnx")
    import_profile(model, application, "--bind", "q=query(q)")
    save_ranker(model, query="user")
    assert "--bind user=" in capture_cli_error(*make_arguments(model, application))
    assert "query(u)" in import_profile(model, application, "--bind", "user=query(u)")


def test_large_constant_input_must_be_passed_again(tmp_path, application):
    model = save_ranker(tmp_path / "ranker.onnx", size=70_000)
    np.save(tmp_path / "q.npy", np.ones((1, 70_000), np.float32))
    for _ in range(2):
        import_profile(model, application, "--const", f"q={tmp_path}/q.npy")
    assert "--const q=" in capture_cli_error(*make_arguments(model, application))


def test_output_tensor_that_was_edited_requires_force(tmp_path):
    (tmp_path / "row.json").write_text(json.dumps([[1, 2]]))
    inputs = [f"--input={name}={tmp_path}/row.json" for name in ("q", "doc")]
    arguments = ["run", save_ranker(tmp_path / "ranker.onnx", size=2), *inputs, "-o", tmp_path]
    run_cli(*arguments)
    tensor = onnx.load_tensor(tmp_path / "output_0.pb")
    tensor.name = "mine"
    onnx.save_tensor(tensor, tmp_path / "output_0.pb")
    assert "--force" in capture_cli_error(*arguments)


@pytest.mark.parametrize("path", ["doc.sd", "doc/mine.profile"])
def test_user_profile_with_same_name_asks_for_name(tmp_path, application, path):
    text = "rank-profile ranker {\n}\n"
    (application / "schemas" / "doc").mkdir()
    (application / "schemas" / path).write_text(
        f"schema doc {{\ndocument doc {{}}\n{text}}}\n" if path == "doc.sd" else text
    )
    original = read_files(application)
    arguments = make_arguments(save_ranker(tmp_path / "ranker.onnx"), application)
    for flags in ([], ["--force"]):
        message = capture_cli_error(*arguments, *flags)
        assert path in message and "--name" in message
    assert read_files(application) == original
    run_cli(*arguments, "--name", "other")


def test_stateless_model_does_not_take_name_of_onnx_file(application):
    model = save_ranker(application / "models" / "ranker.onnx")
    assert "--name" in capture_cli_error(*make_arguments(model, application, output_format="model"))


def save_network(path, width):
    weights = to_float32(np.random.default_rng(0).normal(size=(width, width)))
    text = f"""(float[b, {width}] x) => (y) {{
        h = MatMul(x, w) r = Relu(h) y = ReduceSum <keepdims = 0> (r, axes) }}"""
    onnx.save(parse_model(text, w=weights, axes=[1]), path)
    return path


@pytest.mark.parametrize(
    ("width", "phases", "is_rejected"),
    [
        (512, "global-phase {\nexpression: 1 + score\n}", True),
        (4, "global-phase {\nexpression: 1 + score\n}", False),
        (512, "global-phase {\nexpression: 1 + score\n}\nmatch-features: score", False),
        (512, "global-phase {\nexpression: 1\n}\nsecond-phase {\nexpression: score\n}", False),
    ],
)
def test_slow_global_phase_requires_force(tmp_path, application, width, phases, is_rejected):
    (application / "schemas" / "doc.sd").write_text(
        "schema doc {\ndocument doc {}\n"
        "rank-profile base inherits net {\nfunction score() {\nexpression: net_y_scalar\n}\n}\n"
        f"rank-profile mine inherits base {{\n{phases}\n}}\n}}\n"
    )
    arguments = make_arguments(save_network(tmp_path / "net.onnx", width), application)
    if is_rejected:
        message = capture_cli_error(*arguments)
        assert "global-phase" in message and "onnx()" in message and "--force" in message
        assert not list(application.rglob("*.profile"))
        arguments.append("--force")
    usage = run_cli(*arguments)
    assert "first-phase, second-phase " in usage and "global-phase " in usage

"""Tests of the Python package, imported from the build directory."""

import gc
import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnx_import
from support.cases import find_shared_models
from support.command import RANKER_PATH, run_cli
from support.models import parse_model, to_float32

GENERATOR = np.random.default_rng(0)
QUERY = to_float32(GENERATOR.integers(-3, 4, (1, 4)))
DOCUMENTS = to_float32(GENERATOR.integers(-3, 4, (6, 12)))
FEED = {"query": QUERY, "document": DOCUMENTS}
PER_ROW_FEED = FEED | {"query": QUERY[[0] * 6]}
EXPECTED_SCORES = ReferenceEvaluator(str(RANKER_PATH)).run(None, PER_ROW_FEED)[0]
QUERY_OPTIONS = {"bindings": {"query": "query(q)"}}
LOOKUP_MODEL = parse_model(
    "(int64[b] ids) => (y) { y = Gather(w, ids) }", w=to_float32([10, 20, 30])
)


@pytest.fixture(scope="module")
def ranker():
    return onnx_import.load(RANKER_PATH, **QUERY_OPTIONS)


def assert_expected_scores(outputs):
    np.testing.assert_allclose(outputs["score"], EXPECTED_SCORES, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "source",
    [
        RANKER_PATH,
        str(RANKER_PATH),
        RANKER_PATH.read_bytes(),
        memoryview(RANKER_PATH.read_bytes()),
        onnx.load(RANKER_PATH),
        onnx_import.ModelFile(RANKER_PATH),
    ],
    ids=lambda source: type(source).__name__,
)
def test_loads_from_each_source_type(source):
    assert_expected_scores(onnx_import.load(source, **QUERY_OPTIONS).score(FEED))


@pytest.mark.parametrize("options", [{"dims": {"batch": 1.5}}, {"shapes": "1x4"}, {"name": None}])
def test_type_error_names_option(options):
    with pytest.raises(TypeError, match=f"the option '{next(iter(options))}'"):
        onnx_import.load(RANKER_PATH, **options)


def test_lists_ports(ranker):
    assert ranker.inputs[0] == ("query", "float", (1, 4), True, True, ("query(q)",), (), ())
    assert "'score': float[1, 1]" in repr(ranker)


def test_emitted_text_matches_cli(ranker, tmp_path):
    for output_format in ("expr", "json", "dot", "ir"):
        assert ranker.emit(output_format) == run_cli(
            RANKER_PATH, "--bind", "query=query(q)", "--emit", output_format
        )
    assert onnx_import.required_operators(RANKER_PATH) == run_cli(RANKER_PATH, "--emit", "ops")
    assert_expected_scores(onnx_import.load(ranker.write("json", tmp_path).files[0]).score(FEED))
    assert onnx_import.inspect(RANKER_PATH)["blockers"] == []
    assert onnx_import.evaluate("x * 2", {"x": "tensor(i[1]):[4]"}) == "tensor(i[1]):[8]"


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        lambda x: x.tolist(),
        np.ma.masked_invalid,
        *(
            lambda x, dtype=dtype: x.astype(dtype)
            for dtype in (">f4", "f8", "f2", "g", "i8", "i1", "O")
        ),
    ],
)
def test_accepts_any_layout_and_dtype(ranker, convert):
    assert_expected_scores(ranker.score({name: convert(value) for name, value in FEED.items()}))


def test_accepts_per_row_query_and_empty_batch(ranker):
    assert_expected_scores(ranker.score(PER_ROW_FEED))
    assert ranker.score(FEED | {"document": DOCUMENTS[:0]})["score"].shape == (0, 1)


def test_does_not_copy_contiguous_input_of_matching_dtype(ranker):
    documents = np.zeros((100_000, 12), np.float32)
    tracemalloc.start()
    ranker.score({"query": QUERY, "document": documents})
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < documents.nbytes / 6


def test_retains_no_array_reference(ranker):
    documents = DOCUMENTS.copy()
    initial_refcount = sys.getrefcount(documents)
    first_outputs = ranker.score({"query": QUERY, "document": documents})
    ranker.score({"query": QUERY, "document": -documents})
    gc.collect()
    assert sys.getrefcount(documents) == initial_refcount
    assert_expected_scores(first_outputs)


def test_integers_are_never_rounded():
    lookup = onnx_import.load(LOOKUP_MODEL)
    for ids in ([2, 0], np.array([2, 0], np.uint64), np.array([2.0, 0.0]), np.array([2, 0], "i1")):
        assert lookup.score({"ids": ids})["y"].tolist() == [30, 10]
    with pytest.raises(onnx_import.Error, match=r"cannot represent 0\.5"):
        lookup.score({"ids": [0.5]})
    identity = onnx_import.load(parse_model("(int64[b] x) => (y) { y = Identity(x) }"))
    for number in (2**53 + 1, 2**70):
        with pytest.raises(onnx_import.Error):
            identity.score({"x": np.array([number], object)})


def test_converts_strings_and_bfloat16():
    encoder = parse_model("""(string[b] s) => (t, h) {
        n = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b"], values_int64s = [1, 2]>(s)
        t = ai.onnx.ml.LabelEncoder<keys_int64s = [1, 2], values_strings = ["one", "two"]>(n)
        h = Cast<to = 16>(n) }""")
    for strings in (["b", "a"], np.array([b"b", b"a"]), np.array(["b", "a"], object)):
        outputs = onnx_import.load(encoder).score({"s": strings})
        assert outputs["t"].tolist() == ["two", "one"]
        np.testing.assert_array_equal(outputs["h"], to_float32([2, 1]), strict=True)


@pytest.mark.parametrize(
    ("feed", "expected_message"),
    [
        ({"query": QUERY}, 'input "document" is missing'),
        ({"query": QUERY, "documents": DOCUMENTS}, 'did you mean "document"'),
        (FEED | {"document": DOCUMENTS.T}, r"\[1,12\]"),
        (FEED | {"document": DOCUMENTS * 1j}, "complex"),
        (FEED | {"document": [[1], [2, 3]]}, '"document"'),
        (FEED | {"document": np.ma.masked_less(DOCUMENTS, 0)}, "masked"),
    ],
)
def test_rejects_invalid_feed(ranker, feed, expected_message):
    with pytest.raises(onnx_import.Error, match=expected_message):
        ranker.score(feed)
    assert_expected_scores(ranker.score(FEED))


def test_errors_expose_document_and_diagnostics():
    with pytest.raises(onnx_import.Error, match="Gather") as caught:
        onnx_import.load(LOOKUP_MODEL).score({"ids": [0, 1, 3]})
    assert pickle.loads(pickle.dumps(caught.value)).document == 2
    with pytest.raises(onnx_import.Error) as caught:
        onnx_import.load(parse_model("(float[1] x) => (y, z) { y = Bernoulli(x) z = Unheard(x) }"))
    assert len(caught.value.diagnostics) == 2
    with pytest.raises(TypeError, match="'dim'"):
        onnx_import.load(RANKER_PATH, dim={})


def test_threads_share_model():
    model = onnx_import.load(RANKER_PATH, **QUERY_OPTIONS)
    feeds = [{"query": QUERY + i, "document": np.tile(DOCUMENTS, (i + 1, 1))} for i in range(300)]
    with ThreadPoolExecutor(8) as pool:
        for feed, outputs in zip(feeds, list(pool.map(model.score, feeds)), strict=True):
            np.testing.assert_array_equal(outputs["score"], model.score(feed)["score"])


def test_scoring_releases_gil(ranker):
    """With a 1000 s switch interval, the worker runs only if `score` releases the GIL."""
    feed = FEED | {"document": np.zeros((100_000, 12), np.float32)}
    ranker.score(feed)
    start_event, worker_results = threading.Event(), []
    worker = threading.Thread(target=lambda: worker_results.append(start_event.wait()))
    original_interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        start_event.set()
        assert any(ranker.score(feed) and worker_results for _ in range(2000))
    finally:
        sys.setswitchinterval(original_interval)
        worker.join()


def run_python(*arguments):
    environment = os.environ | {"PYTHONPATH": os.path.dirname(onnx_import.__path__[0])}
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


@pytest.mark.parametrize(
    "modules", ["onnx_import, onnx, onnxruntime", "onnxruntime, onnx, onnx_import"]
)
def test_imports_with_onnx_and_onnxruntime_in_any_order(modules):
    script = (
        f"import {modules}; print(onnx_import.check(onnx.load({str(RANKER_PATH)!r})).documents)"
    )
    assert run_python("-c", script) == "16\n"


def test_module_runs_cli():
    assert (
        run_python("-m", "onnx_import", "--version") == f"onnx-import {onnx_import.__version__}\n"
    )


def test_check_accepts_matching_outputs(ranker):
    assert onnx_import.check(ranker, FEED).documents == 6
    assert onnx_import.check(RANKER_PATH, constants={"query": QUERY}).largest_error < 1e-5
    assert onnx_import.check(LOOKUP_MODEL).documents == 16
    for case in find_shared_models():
        assert onnx_import.check(case.model_path, dims=case.settings["dims"]).documents > 0, (
            case.name
        )


def test_check_rejects_model_that_is_specialized_on_its_inputs():
    model = parse_model("(float[1, 4] x, int64[2] shape) => (y) { y = Reshape(x, shape) }")
    feed = {"x": np.ones((1, 4), np.float32), "shape": np.array([2, 2])}
    assert onnx_import.load(model, samples=feed).specialized_inputs == ("shape",)
    with pytest.raises(onnx_import.Error, match=r'input "shape".* specialised'):
        onnx_import.check(model, feed)
    assert onnx_import.check(model, {"x": feed["x"]}, constants={"shape": [2, 2]}).documents == 1


def test_check_accepts_aliases_and_column_files(tmp_path):
    (tmp_path / "names.txt").write_text("query(a) query(b) query(c) query(d)")
    model = onnx_import.load(
        RANKER_PATH, bindings={"query": tmp_path / "names.txt"}, outputs={"score": "relevance"}
    )
    assert model.inputs[0].features[3] == "query(d)" and list(model.score(FEED)) == ["relevance"]
    assert onnx_import.check(model, FEED).documents == 6


def test_write_reuses_recorded_settings(tmp_path):
    def write_profile(model, **flags):
        return model.write("profile", tmp_path, schema="doc", **flags).files[0].read_text()

    write_profile(onnx_import.load(RANKER_PATH, bindings={"query": "query(q)"}, name="mine"))
    profile = write_profile(onnx_import.load(RANKER_PATH))
    assert "rank-profile mine" in profile and "attribute(query)" not in profile
    assert "attribute(query)" in write_profile(onnx_import.load(RANKER_PATH), reset_settings=True)


def test_write_distinguishes_unnamed_models_in_memory(tmp_path):
    relu, tanh = (parse_model(f"(float[2] x) => (y) {{ y = {op}(x) }}") for op in ("Relu", "Tanh"))
    for _ in range(2):
        onnx_import.load(relu).write("profile", tmp_path, schema="doc")
    with pytest.raises(onnx_import.Error, match="different model"):
        onnx_import.load(tanh).write("profile", tmp_path, schema="doc")
    onnx_import.load(tanh, name="model").write("profile", tmp_path, schema="doc")


def test_check_names_first_mismatching_node(monkeypatch):
    """Forces a mismatch by giving ONNX Runtime a model with a different middle operator."""
    from onnx_import import _reference

    text = """(float[b, 3] x) => (float[b, 3] y) {{
        [first] a = Exp(x) [middle] c = {}(a) [last] y = Neg(c) }}"""
    sin_model, cos_model = (
        parse_model(text.format(op)).SerializeToString() for op in ("Sin", "Cos")
    )
    original_init = _reference.Reference.__init__
    monkeypatch.setattr(
        _reference.Reference, "__init__", lambda self, *_: original_init(self, cos_model, None)
    )
    with pytest.raises(
        onnx_import.Mismatch, match=r"first node that differs is 'middle' \(Sin"
    ) as caught:
        onnx_import.check(sin_model)
    assert (caught.value.node, caught.value.document) == ("middle", 0)


def test_migrate_reports_each_use(tmp_path):
    (tmp_path / "app" / "schemas").mkdir(parents=True)
    (tmp_path / "app" / "schemas" / "doc.sd").write_text(
        "schema doc {\nonnx-model m {\nfile: m.onnx\n}\n}\n"
    )
    migration = onnx_import.migrate(tmp_path / "app", tmp_path / "out")
    assert [(use.location, use.route) for use in migration.uses] == [
        ("schemas/doc.sd:2", "unchanged")
    ]
    assert (tmp_path / "out" / "schemas" / "doc.sd").exists()
    with pytest.raises(onnx_import.Error, match="application package"):
        onnx_import.migrate(tmp_path)


def test_checks_each_item_of_a_sequence_output():
    text = "(float[batch,2] x) => (y) { n = Neg(x) y = SequenceConstruct(x, n) }"
    model = onnx_import.load(parse_model(text))
    assert [port.name for port in model.outputs] == ["y.0", "y.1"]
    assert onnx_import.check(model).largest_error == 0

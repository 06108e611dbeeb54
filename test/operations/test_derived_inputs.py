"""Strings and 64-bit ids, which the engine processes before the graph, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array
from onnxruntime import InferenceSession

from support.command import run_cli
from support.models import (
    capture_cli_error,
    capture_scoring_error,
    parse_model,
    save_model,
    write_case,
    write_tensors,
)

INTEGERS = {
    "zero": 0,
    "one": 1,
    "size": 97,
    "negative": -1000,
    "mask": 0xFFFF,
    "sizes": [7, 1000, 2**40],
    "odd": 0x2545F4914F6CDD1D,
    "shift": np.uint64(33),
    "unsigned_size": np.uint64(1009),
    "table": np.arange(97, dtype=np.float32),
}
IDS = np.random.default_rng(1).integers(-(2**63), 2**63, size=(150, 3))
IDS[:2] = [[2**63 - 1, -(2**63), 0], [2**53 + 1, INTEGERS["odd"], INTEGERS["odd"] - 1]]


def assert_engine_matches(directory, proto, inputs, *flags, expected=None):
    """Imports without data, and requires exactly the outputs of ONNX Runtime."""
    if expected is None:
        expected = InferenceSession(proto.SerializeToString()).run(None, inputs)
    data = write_tensors(directory / "data", "input", inputs)
    model_path = save_model(directory, proto)
    run_cli("run", model_path, "--per-document", "--data", data, "-o", directory / "out", *flags)
    for i, values in enumerate(expected):
        actual = to_array(onnx.load_tensor(directory / "out" / f"output_{i}.pb"))
        np.testing.assert_array_equal(actual, values, strict=True)


ID_GRAPHS = {
    "lookup": "row = Mod(ids, size) y = Gather(table, row)",
    "negative_divisor": "y = Mod(ids, negative)",
    "divisor_for_each_column": "y = Mod(ids, sizes)",
    "multiplicative_hash": "product = Mul(ids, odd) y = Mod(product, size)",
    "low_bits": "y = BitwiseAnd(ids, mask)",
    "low_word": "word = Cast<to = 6>(ids) wide = Cast<to = 7>(word) y = Mod(wide, size)",
    "wide_constant": "y = Equal(ids, odd)",
    "padding_mask": """row = Mod(ids, size) valid = Greater(ids, zero)
                       y = Where(valid, row, negative)""",
    "feature_cross": """a = Gather<axis = 1>(ids, zero) b = Gather<axis = 1>(ids, one)
                        scaled = Mul(a, odd) cross = BitwiseXor(scaled, b) y = Mod(cross, size)""",
    "xorshift": """bits = Cast<to = 13>(ids) high = BitShift<direction = "RIGHT">(bits, shift)
                   mixed = BitwiseXor(bits, high) y = Mod(mixed, unsigned_size)""",
    "concatenation": "both = Concat<axis = 1>(ids, ids) y = Mod(both, size)",
    "quotient": "high = Div(ids, negative) magnitude = Abs(high) y = Mod(magnitude, size)",
    "murmur": "y = com.microsoft.MurmurHash3<seed = 5>(ids)",
}


def make_id_model(nodes, shape="batch,3"):
    return parse_model(f"(int64[{shape}] ids) => (y) {{ {nodes} }}", **INTEGERS)


@pytest.mark.parametrize("name", ID_GRAPHS)
def test_computes_wide_integers_exactly(tmp_path, name):
    assert_engine_matches(tmp_path, make_id_model(ID_GRAPHS[name]), {"ids": IDS})


def test_truncated_remainder_is_exact(tmp_path):
    proto = make_id_model("y = Mod<fmod = 1>(ids, size)")
    assert_engine_matches(tmp_path, proto, {"ids": IDS}, expected=[np.fmod(IDS, 97)])


def test_hashes_ids_of_run_time_length(tmp_path):
    proto = make_id_model(ID_GRAPHS["multiplicative_hash"], "batch,length")
    assert_engine_matches(tmp_path, proto, {"ids": IDS}, "--max-dim", "length=8")


def test_hashes_query_and_document_ids(tmp_path):
    nodes = "a = Mod(user, size) b = Mod(item, size) y = Sub(a, b)"
    proto = parse_model(f"(int64[1,3] user, int64[batch,3] item) => (y) {{ {nodes} }}", size=97)
    inputs = {"user": IDS[1:2], "item": IDS}
    assert_engine_matches(tmp_path, proto, inputs, "--bind", "user=query(user)")


@pytest.mark.parametrize(
    "nodes",
    [
        "y = BitwiseXor(ids, mask)",
        "row = Gather(ids, zero) both = Concat<axis = 0>(row, sizes) y = Less(both, odd)",
        "row = Mod(ids, size) sum = ReduceMax(ids) y = Add(row, sum)",
        "row = Mod(ids, size) limited = Clip(ids, zero, odd) y = Mod(limited, size)",
    ],
)
def test_fails_if_a_wide_integer_enters_the_graph(tmp_path, nodes):
    assert "2^53" in capture_scoring_error(tmp_path, make_id_model(nodes, "1,3"), {"ids": IDS[1:2]})


def test_emits_remainder_but_not_wide_constant(tmp_path):
    case = write_case(tmp_path, make_id_model(ID_GRAPHS["lookup"]), {"ids": IDS >> 12})
    assert "engine_only" not in json.loads(run_cli("verify", "--json", case))[0]
    proto = make_id_model("[scale] product = Mul(ids, odd) y = Mod(product, size)")
    assert 'node "scale"' in capture_cli_error(save_model(tmp_path, proto))


TEXTS = [
    "Red shoes, RED socks and red shoes",
    "",
    "a red,,b shoes",
    "the",
    "ÉCOLE école Straße ΩMEGA",
    "socks " * 3000 + "red",
]
POOL = """pool_strings = ["red", "shoes", "socks", "école", "the", "e", "ωmega",
                          "red", "shoes", "socks", "red", "e", "d", "red", "socks", "red"],
          ngram_counts = [0, 7, 13], ngram_indexes = [10, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0]"""
WORDS = r'mincharnum = 2, tokenexp = "\\pL+"'


def make_text_model(
    normalizer, tokenizer, grams="min_gram_length = 1, max_skip_count = 0", pad="#"
):
    return parse_model(
        f"""(string[batch,1] text) => (y) {{
              flat = Reshape(text, shape)
              [normalize] normal = StringNormalizer<{normalizer}>(flat)
              tokens = com.microsoft.Tokenizer<mark = 0, pad_value = "{pad}", {tokenizer}>(normal)
              rows = Flatten(tokens)
              y = TfIdfVectorizer<mode = "TF", max_gram_length = 3, {grams}, {POOL}>(rows) }}""",
        shape=[-1],
    )


LOWER = 'case_change_action = "LOWER", locale = "C.UTF-8"'
TEXT_MODELS = {
    "unicode_words": make_text_model(LOWER, WORDS),
    "ascii_case": make_text_model('case_change_action = "LOWER", locale = "C"', WORDS),
    "stop_words": make_text_model(LOWER + ', stopwords = ["THE"]', WORDS),
    "skip_grams": make_text_model(LOWER, WORDS, "min_gram_length = 1, max_skip_count = 2"),
    "no_unigrams": make_text_model(LOWER, WORDS, "min_gram_length = 2, max_skip_count = 0"),
    "separators": make_text_model(LOWER, 'mincharnum = 2, separators = [" ", ","]'),
    "characters": make_text_model(LOWER, 'mincharnum = 1, tokenexp = "."'),
}


def make_text_column(texts):
    return np.array(texts, object).reshape(-1, 1)


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_counts_ngrams_of_raw_text(tmp_path, name):
    session = InferenceSession(TEXT_MODELS[name].SerializeToString())
    rows = [session.run(None, {"text": make_text_column([text])})[0] for text in TEXTS]
    expected = np.concatenate(rows)
    assert expected.any()
    inputs = {"text": make_text_column(TEXTS)}
    assert_engine_matches(tmp_path, TEXT_MODELS[name], inputs, expected=[expected])


@pytest.mark.parametrize("positive", [0, 1])
def test_hashes_strings(tmp_path, positive):
    node = f"y = com.microsoft.MurmurHash3<positive = {positive}, seed = 42>(text)"
    proto = parse_model(f"(string[batch,1] text) => (y) {{ {node} }}")
    texts = TEXTS + ["abcdefgh"[:length] for length in range(9)]
    assert_engine_matches(tmp_path, proto, {"text": make_text_column(texts)})


def test_emitting_names_the_string_operator(tmp_path):
    proto = TEXT_MODELS["unicode_words"]
    inputs = {"text": make_text_column(TEXTS)}
    expected = InferenceSession(proto.SerializeToString()).run(None, inputs)
    case = write_case(tmp_path, proto, inputs, expected)
    assert json.loads(run_cli("verify", "--json", case))[0]["engine_only"]
    error = capture_cli_error(case / "model.onnx", "--emit", "json", "-o", tmp_path / "out")
    assert 'node "normalize" (StringNormalizer-10)' in error


@pytest.mark.parametrize("text", [b"\xff", b"ab\xc3", b"\xc0\x80", b"\xed\xa0\x80"])
def test_rejects_invalid_utf8(tmp_path, text):
    inputs = {"text": make_text_column([b"red", text])}
    error = capture_scoring_error(tmp_path, TEXT_MODELS["characters"], inputs, "--per-document")
    assert "document 1" in error
    assert "not valid UTF-8" in error


def test_rejects_results_that_depend_on_token_padding(tmp_path):
    inputs = {"text": make_text_column(["red"])}
    proto = make_text_model(LOWER, WORDS, pad="red")
    assert "pad_value" in capture_scoring_error(tmp_path, proto, inputs)
    proto = make_text_model(LOWER, WORDS)
    assert "unbounded" in capture_scoring_error(tmp_path, proto, inputs, "--output", "tokens")
    error = capture_scoring_error(tmp_path, proto, inputs, "--output", "normal")
    assert "cannot be an output" in error

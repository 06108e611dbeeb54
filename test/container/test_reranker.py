"""The Reranker in a container's search chain. conftest.py configures the chains."""

import numpy as np
import onnxruntime
import pytest

from container.example import RERANKER_ID, get_relevances, score_with_onnxruntime
from container.models import (
    FIRST_WORD_ID,
    VOCABULARY_SIZE,
    WORDS,
    format_tensor,
    format_tokens,
)

USER = [1, -2, 0.5, 3]
FEATURE_QUERY = {"input.query(user)": str(USER), "input.query(boost)": "0.25"}
TOKEN_QUERY = {"ranking": "rerank", "input.query(tokens)": 'embed(tokenizer, "aa be ci")'}
QUERY_TOKENS = [FIRST_WORD_ID + WORDS.index(word) for word in ("aa", "be", "ci")]


def make_corpus(key, values):
    """Returns hits in descending order of relevance, with `values` as their features or fields."""
    return [{"id": f"hit{i}", "relevance": 100 - i, key: value} for i, value in enumerate(values)]


def make_passage_corpus(passages):
    return make_corpus("features", [{"attribute(tokens)": format_tokens(p, 128)} for p in passages])


def make_features(item=(1, 2, 3, 4), cell_type="float", **replacements):
    features = {
        "attribute(item)": format_tensor(item, cell_type, "x"),
        "bm25(title)": 1.5,
        "rankingExpression(freshness)": -0.5,
    }
    return {name: value for name, value in (features | replacements).items() if value is not None}


def classify(model_directory, items, signals):
    feeds = {"user": [USER] * len(items), "item": items, "signals": [signals] * len(items)}
    session = onnxruntime.InferenceSession(model_directory / "classifier.onnx")
    arrays = {name: np.array(values, np.float32) for name, values in feeds.items()}
    return session.run(["probabilities"], arrays)[0][:, 1].tolist()


def assert_ranked_by(root, scores):
    relevances = get_relevances(root)
    assert relevances == pytest.approx({f"hit{i}": s for i, s in enumerate(scores)}, abs=1e-4)
    assert list(relevances.values()) == sorted(relevances.values(), reverse=True)


def get_error(root):
    assert not root.get("children")
    (error,) = root["errors"]
    return error["message"]


def test_cross_encoder_scores_passages_of_any_length_in_one_call(server, model_directory):
    random = np.random.default_rng(3)
    lengths = [0, 1, 20, 64, 121, 122, 123, 128]
    passages = [random.integers(FIRST_WORD_ID, VOCABULARY_SIZE, n).tolist() for n in lengths]
    call_count = server.get_metric(RERANKER_ID, "calls")
    root = server.search(make_passage_corpus(passages), TOKEN_QUERY)
    documents = [[QUERY_TOKENS, passage] for passage in passages]
    assert_ranked_by(
        root, score_with_onnxruntime(model_directory / "cross_encoder.onnx", documents)
    )
    assert server.get_metric(RERANKER_ID, "calls") == call_count + 1


def test_returns_match_features_unless_disabled(server):
    query = {**FEATURE_QUERY, "searchChain": "features"}
    (hit,) = server.search(make_corpus("features", [make_features()]), query)["children"]
    assert hit["fields"]["matchfeatures"]["bm25(title)"] == 1.5
    (hit,) = server.search(make_passage_corpus([[110]]), TOKEN_QUERY)["children"]
    assert "matchfeatures" not in hit.get("fields", {})


def test_custom_tokens_with_three_segments(server, model_directory):
    segments = [([110], [111, 112]), ([], [113]), ([114] * 5, [115] * 8)]
    features = [{"title": format_tokens(a, 8), "body": format_tokens(b, 8)} for a, b in segments]
    query = {**TOKEN_QUERY, "searchChain": "custom_tokens"}
    documents = [[QUERY_TOKENS, *segment] for segment in segments]
    expected = score_with_onnxruntime(model_directory / "cross_encoder.onnx", documents, 16, 1, 2)
    assert_ranked_by(server.search(make_corpus("features", features), query), expected)


@pytest.mark.parametrize("cell_type", ["double", "float", "bfloat16", "int8"])
def test_reads_match_features_of_each_cell_type(server, model_directory, cell_type):
    items = [[1, 2, 3, 4], [-4, 0, 2, -1], [3, -3, 1, 0]]
    corpus = make_corpus("features", [make_features(item, cell_type) for item in items])
    root = server.search(corpus, {**FEATURE_QUERY, "searchChain": "features"})
    assert_ranked_by(root, classify(model_directory, items, [1.5, -0.5, 0.25]))


def test_reads_summary_fields(server, model_directory):
    items = [[1, 2, 3, 4], [-4, 0, 2, -1]]
    fields = [
        {"item": item, "price": 2, "is_new": True}
        for item in (items[0], format_tensor(items[1], dimensions="x"))
    ]
    query = {**FEATURE_QUERY, "searchChain": "summaries"}
    root = server.search(make_corpus("fields", fields), query)
    assert_ranked_by(root, classify(model_directory, items, [2, 1, 0.25]))


def test_hits_may_have_different_sizes(server):
    arrays = [[1, 2], [7], list(range(200)), [], [-1, -2, -3]]
    corpus = make_corpus("fields", [{"values": values} for values in arrays])
    assert_ranked_by(server.search(corpus, {"searchChain": "ragged"}), list(map(sum, arrays)))


def test_pages_are_windows_of_one_ranking(server, model_directory):
    items = np.random.default_rng(4).integers(-3, 4, (7, 4)).tolist()
    corpus = make_corpus("features", map(make_features, items))
    query = {**FEATURE_QUERY, "searchChain": "features"}
    ranking = list(get_relevances(server.search(corpus, query)).items())
    scores = classify(model_directory, items[:3], [1.5, -0.5, 0.25])
    expected_order = [*np.argsort(scores)[::-1], 3, 4, 5, 6]
    assert [name for name, _ in ranking] == [f"hit{i}" for i in expected_order]
    for offset, hit_count in [(0, 1), (1, 1), (2, 3), (5, 10)]:
        root = server.search(corpus, {**query, "offset": offset, "hits": hit_count})
        assert list(get_relevances(root).items()) == ranking[offset : offset + hit_count]
        assert root["fields"]["totalCount"] == 7


def test_does_not_score_other_profiles_or_empty_results(server):
    call_count = server.get_metric(RERANKER_ID, "calls")
    corpus = make_corpus("features", [{}, {}])
    assert get_relevances(server.search(corpus, {"ranking": "retrieve"})) == {
        "hit0": 100,
        "hit1": 99,
    }
    assert get_relevances(server.search(corpus, {"ranking": "rerank", "hits": 0})) == {}
    assert get_relevances(server.search([], {**TOKEN_QUERY, "hits": 10})) == {}
    assert server.get_metric(RERANKER_ID, "calls") == call_count


@pytest.mark.parametrize(
    ("replacements", "expected_message"),
    [
        ({"bm25(title)": None}, "hit hit1: match feature bm25(title) is missing"),
        ({"attribute(item)": "tensor(k{}):{a:1}"}, 'hit hit1: feature "attribute(item)": expected'),
        ({"attribute(item)": "tensor(x[3]):[1,2,3]"}, '"item"'),
        ({"attribute(item)": "tensor(a[2],b[1],c[2]):[1,2,3,4]"}, 'hit hit1: input "item"'),
        ({"bm25(title)": "tensor(x[2]):[1,2]"}, '"signals"'),
    ],
)
def test_invalid_feature_fails_only_its_query(server, replacements, expected_message):
    query = {**FEATURE_QUERY, "searchChain": "features"}
    corpus = make_corpus("features", [make_features(), make_features(**replacements)])
    error_count = server.get_metric("features", "errors")
    assert expected_message in get_error(server.search(corpus, query))
    assert server.get_metric("features", "errors") == error_count + 1
    assert len(get_relevances(server.search(corpus[:1], query))) == 1


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({}, "summary field values is missing"),
        ({"values": "text"}, "summary field values is not a number"),
        ({"values": [2**31]}, "expected integers from -2147483648 to 2147483647, got 2147483648"),
    ],
)
def test_rejects_invalid_summary_field(server, fields, expected_message):
    corpus = make_corpus("fields", [{"values": [1]}, fields])
    message = get_error(server.search(corpus, {"searchChain": "ragged"}))
    assert message.startswith("ragged: hit hit1: ") and expected_message in message


def test_rejects_token_id_out_of_range(server):
    corpus = make_passage_corpus([[110], [111, VOCABULARY_SIZE]])
    message = get_error(server.search(corpus, TOKEN_QUERY))
    assert "hit hit1: " in message and "out of range" in message


@pytest.mark.parametrize(
    ("query", "expected_message"),
    [
        ({"ranking": "rerank"}, "query(tokens) is missing; set input.query(tokens)"),
        ({**TOKEN_QUERY, "sorting": "price"}, "a query with a sort order cannot be reranked"),
    ],
)
def test_rejects_invalid_query(server, query, expected_message):
    assert expected_message in get_error(server.search(make_passage_corpus([[110]]), query))

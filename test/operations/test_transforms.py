"""Resize, Fourier transform, n-gram and determinant cases that ONNX's tests do not cover."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

from support.oracle import Array, OracleCase, RandomGenerator, RuntimeInput, make_node_case

generator = RandomGenerator()
sample_floats = generator.sample_floats
IMAGE = RuntimeInput(sample_floats(1, 2, 10, 4))
TOKENS = generator.sample_ints(np.int64, 0, 3, 2, 12)
NGRAM_POOL = [0, 2, 0, 1, 2, 2, 1, 0, 2]


def make_scales(*scales: float) -> Array:
    return np.array([1, 1, *scales], np.float32)


def make_resize(*sizes: int, **attributes: Any) -> OracleCase:
    return make_node_case("Resize", IMAGE, None, None, np.array([1, 2, *sizes]), **attributes)


def make_tfidf(tokens: Array = TOKENS, **attributes: Any) -> OracleCase:
    """The pool contains two unigrams, two bigrams and one trigram."""
    pool = (
        {"pool_strings": map(str, NGRAM_POOL)}
        if tokens.dtype == object
        else {"pool_int64s": NGRAM_POOL}
    )
    defaults = {
        "mode": "TF",
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 2,
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": range(5),
    }
    return make_node_case("TfIdfVectorizer", RuntimeInput(tokens), **defaults | pool | attributes)


NGRAM_WEIGHTS = [0.5, 1.5, 2.0, 3.0, 0.25]

CASES = {
    "resize_floor": make_resize(
        7, 12, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    ),
    "resize_linear": make_resize(3, 9, mode="linear", antialias=1),
    "resize_cubic": make_resize(13, 3, mode="cubic", exclude_outside=1),
    "resize_to_one_cell": make_resize(
        1, 1, mode="linear", coordinate_transformation_mode="pytorch_half_pixel"
    ),
    "resize_in_opset_10": make_node_case("Resize", IMAGE, make_scales(0.75, 2.5), version=10),
    "upsample": make_node_case(
        "Upsample", IMAGE, scales=[1.0, 1.0, 1.5, 2.0], mode="linear", version=7
    ),
    "dft_padded": make_node_case(
        "DFT", RuntimeInput(sample_floats(2, 5, 3, 2)), np.array(7), np.array(1)
    ),
    "dft_cropped": make_node_case(
        "DFT", RuntimeInput(sample_floats(2, 9, 1)), np.array(6), onesided=1
    ),
    "inverse_real_dft_of_odd_length": make_node_case(
        "DFT", RuntimeInput(sample_floats(2, 4, 2)), np.array(7), inverse=1, onesided=1
    ),
    "stft_complex": make_node_case(
        "STFT", RuntimeInput(sample_floats(2, 13, 2)), np.array(3), sample_floats(5), onesided=0
    ),
    "ngram_counts": make_tfidf(ngram_indexes=[6, 0, 3, 1, 4]),
    "ngram_presence": make_tfidf(mode="IDF", weights=NGRAM_WEIGHTS, min_gram_length=2),
    "ngrams_of_strings": make_tfidf(
        TOKENS[0].astype(str).astype(object), mode="TFIDF", weights=NGRAM_WEIGHTS
    ),
    "ngrams_longer_than_input": make_tfidf(TOKENS[:, :2]),
    "determinants": make_node_case("Det", RuntimeInput(sample_floats(3, 5, 5))),
    "determinants_with_zero_pivots": make_node_case(
        "Det", RuntimeInput(np.array([[[0, 2], [3, 1]], [[0, 2], [0, 1]]], np.float32))
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name: str, tmp_path: Path) -> None:
    CASES[name].verify_outputs(tmp_path)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (make_node_case("Resize", IMAGE), "either scales or sizes"),
        (make_node_case("Resize", IMAGE, None, make_scales(0.7, 1)), "runtimes disagree"),
        (make_node_case("Resize", IMAGE, None, make_scales(np.nan, 1)), "must be positive"),
        (make_node_case("Resize", IMAGE, None, make_scales(1e30, 1)), "cannot be resized"),
        (make_resize(3, 3, axes=[0, 1, 2, -2]), "duplicate axis"),
        (
            make_node_case(
                "Resize", RuntimeInput(TOKENS), None, None, np.array([2, 5]), mode="linear"
            ),
            "floating",
        ),
        (
            make_node_case("DFT", RuntimeInput(sample_floats(4, 2)), onesided=1),
            "onesided requires a real input",
        ),
        (make_node_case("DFT", RuntimeInput(sample_floats(4, 3))), "size 1 or 2"),
        (
            make_node_case("STFT", RuntimeInput(sample_floats(1, 4, 1)), np.array(0)),
            "a positive frame_step",
        ),
        (make_tfidf(ngram_counts=[0, 6, 2]), "must be non-decreasing"),
        (make_tfidf(ngram_indexes=[0, 1, 2, 3, 3]), "duplicate column 3"),
        (make_tfidf(ngram_indexes=[0, 1, 2, 3, 2**40]), "limit"),
        (
            make_tfidf(mode="IDF", weights=NGRAM_WEIGHTS, ngram_indexes=[4, 3, 2, 1, 0]),
            "order of the weights",
        ),
        (make_node_case("Det", IMAGE), "is not square"),
    ],
)
def test_rejects_invalid_node(case: OracleCase, message: str, tmp_path: Path) -> None:
    assert message in case.capture_error(tmp_path)

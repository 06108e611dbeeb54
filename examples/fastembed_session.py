"""Runs the FastEmbed library on onnx-import, and compares its vectors with ONNX Runtime's.

pip install fastembed
python examples/fastembed_session.py
"""

import sys
from typing import Any
from unittest import mock

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from numpy.typing import NDArray

import onnx_import

MODEL_NAME = "Xenova/all-MiniLM-L6-v2"
TEXTS = [
    "autumn",
    "Why do leaves change colour?",
    "As the days shorten, a tree stops making chlorophyll, and other pigments show.",
    12 * "The green fades, and the yellow and orange that were there all summer remain. ",
    "Rivers carry sediment to the sea.",
]


def embed_texts(embedder: TextEmbedding) -> NDArray[Any]:
    return np.stack(list(embedder.embed(TEXTS, batch_size=2)))


def main() -> int:
    TextEmbedding.add_custom_model(
        MODEL_NAME,
        PoolingType.MEAN,
        normalization=True,
        sources=ModelSource(hf=MODEL_NAME),
        dim=384,
    )
    # FastEmbed has no parameter for the session class, so it is replaced while the model loads.
    with mock.patch("onnxruntime.InferenceSession", onnx_import.InferenceSession):
        embedder = TextEmbedding(MODEL_NAME)
    vectors = embed_texts(embedder)

    difference = np.abs(vectors - embed_texts(TextEmbedding(MODEL_NAME))).max()
    session_type = type(embedder.model.model)
    print(f"{len(vectors)} vectors from {session_type.__module__}.{session_type.__name__}")
    print(f"largest difference from ONNX Runtime: {difference:.1e}")
    return 0 if difference < 1e-5 else 1


if __name__ == "__main__":
    sys.exit(main())

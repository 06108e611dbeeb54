"""examples/vespa-app, and the reference for its reranker."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnxruntime

from support.command import ROOT

DIRECTORY = ROOT / "examples" / "vespa-app"
QUERY_INPUTS = {"query(tokens)": "tensor<float>(d0[32])"}
RERANKER_ID = "onnximport.vespa.Reranker"


def read_container() -> ElementTree.Element:
    """Returns the container element, without the document API, which needs a content cluster."""
    container = ElementTree.parse(DIRECTORY / "services.xml").find("container")
    assert container is not None
    for element in container.findall("document-api"):
        container.remove(element)
    return container


def read_reranker_inputs() -> dict[str, str | None]:
    return {item.attrib["key"]: item.text for item in read_container().findall(".//inputs/item")}


def score_with_onnxruntime(
    model: Path,
    documents: Sequence[Sequence[Sequence[int]]],
    length: int = 128,
    start: int = 101,
    separator: int = 102,
) -> list[float]:
    """Each document is a list of token segments, of which the first is the query."""
    session = onnxruntime.InferenceSession(model)
    scores = []
    for segments in documents:
        ids = [start, *(token for segment in segments for token in [*segment, separator])]
        sequences = {
            "input_ids": ids,
            "attention_mask": [1] * len(ids),
            "token_type_ids": [int(i >= len(segments[0]) + 2) for i in range(len(ids))],
        }
        feeds = {name: np.array([(row + [0] * length)[:length]]) for name, row in sequences.items()}
        scores.append(float(session.run(None, feeds)[0].item()))
    return scores


def get_relevances(root: dict[str, object]) -> dict[str, float]:
    """Returns the relevance of each hit by id, in the result's order."""
    assert "errors" not in root, root["errors"]
    hits = root.get("children", [])
    assert isinstance(hits, list)
    return {hit["id"]: hit["relevance"] for hit in hits}

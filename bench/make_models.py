"""Generates six ranking models with random weights, for use when no other cases are available."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from network import VOCABULARY_SIZE, Network, generator, sample_normal
from numpy.typing import NDArray
from onnx import numpy_helper

type Arrays = dict[str, NDArray[Any]]
DOCUMENT_COUNT = 16


def sample_padding_mask(token_count: int) -> NDArray[np.int64]:
    lengths = generator.integers(token_count // 3, token_count + 1, (DOCUMENT_COUNT, 1))
    return (np.arange(token_count) < lengths).astype(np.int64)


def write_inputs(directory: Path, inputs: Arrays) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for i, (name, value) in enumerate(inputs.items()):
        onnx.save_tensor(numpy_helper.from_array(value, name), str(directory / f"input_{i}.pb"))


def write_case(network: Network, directory: Path, **settings: Any) -> None:
    write_inputs(directory / "test_data_set_0", network.inputs)
    network.save(directory / "model.onnx")
    (directory / "case.json").write_text(json.dumps(settings))


def write_mlp(directory: Path, *widths: int) -> None:
    network = Network(features=sample_normal(DOCUMENT_COUNT, widths[0]))
    network.add_mlp("features", *widths)
    write_case(network, directory)


def write_two_towers(directory: Path) -> None:
    network = Network(
        query=sample_normal(DOCUMENT_COUNT, 384), document=sample_normal(DOCUMENT_COUNT, 64)
    )
    product = network(
        "Mul", network.add_mlp("query", 384, 512, 64), network.add_mlp("document", 64, 96, 64)
    )
    network("ReduceSum", product, [1])
    write_case(network, directory, query_inputs=["query"], atol=1e-4)


def write_max_sim(directory: Path) -> None:
    query = sample_normal(DOCUMENT_COUNT, 32, 128, scale=0.1)
    document = sample_normal(DOCUMENT_COUNT, 180, 128, scale=0.1)
    network = Network(query=query, document=document, mask=sample_padding_mask(180))
    scores = network("MatMul", "query", network("Transpose", "document", perm=[0, 2, 1]))
    is_padding = network("Equal", network("Unsqueeze", "mask", [1]), 0)
    masked_scores = network("Where", is_padding, -1e4, scores)
    network("ReduceSum", network("ReduceMax", masked_scores, [2], keepdims=0), [1])
    write_case(network, directory, query_inputs=["query"])


def write_cross_encoder(directory: Path) -> None:
    network = Network(
        ids=generator.integers(0, VOCABULARY_SIZE, (DOCUMENT_COUNT, 64)),
        mask=sample_padding_mask(64),
    )
    x = network.add_encoder("ids", "mask", layer_count=2, width=128, head_count=4)
    network.add_linear(network("Gather", x, 0, axis=1), 128, 1)
    write_case(network, directory, atol=1e-4)


def write_forest(directory: Path) -> None:
    network = Network(features=sample_normal(DOCUMENT_COUNT, 136))
    network.add_forest("features", tree_count=300)
    write_case(network, directory, family="trees")


def main(directory: Path) -> None:
    write_mlp(directory / "mlp_small", 23, 50, 17, 1)
    write_mlp(directory / "mlp", 136, 256, 128, 1)
    write_two_towers(directory / "two_towers")
    write_max_sim(directory / "max_sim")
    write_cross_encoder(directory / "cross_encoder")
    write_forest(directory / "forest")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

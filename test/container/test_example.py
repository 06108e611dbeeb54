"""examples/vespa-app as a whole, and Vespa's own global phase as the reranker's reference."""

import copy
import json
import subprocess
import sys

import pytest

from container import example, jvm, models
from container.osgi import launch_with_osgi
from container.server import resolve_models, start_server, write_query_inputs
from support.command import ROOT

QUERY = "why do leaves change colour in autumn"
PASSAGES = [
    "In autumn a tree stops making chlorophyll, and the yellow pigments of its leaves show.",
    "The train to the coast leaves at noon.",
    "Paint changes colour as it dries. " * 30,
]


def test_benchmark_deploys_example_and_equals_global_phase(model_directory, tmp_path):
    """The benchmark builds Vespa's config model of the example, with a global phase added."""
    arguments = {
        "--bundle": jvm.build_development_jar(),
        "--embedder": model_directory / "embedder.onnx",
        "--cross-encoder": model_directory / "cross_encoder.onnx",
        "--tokenizer": model_directory / "tokenizer.json",
    }
    command = [sys.executable, ROOT / "bench" / "vespa_bundle.py", "--check", "--json"]
    command += [item for pair in arguments.items() for item in pair]
    rows = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert len(rows) == 8
    for row in rows:
        assert row["max_error"] < (1e-4 if row["precision"] == "float32" else 1e-2), row


@pytest.mark.full
def test_minilm_equals_built_in_runtime_under_osgi(tmp_path):
    cross_encoder = models.write_minilm_cross_encoder(tmp_path / "cross_encoder.onnx")
    container = example.read_container()
    built_in = copy.deepcopy(container.find("component[@id='embedder']"))
    built_in.set("id", "built_in")
    built_in.remove(built_in.find("component"))
    container.append(built_in)
    resolve_models(
        container,
        lambda location: models.download_file(location) if "://" in location else cross_encoder,
    )
    package = tmp_path / "package"
    write_query_inputs(package, example.QUERY_INPUTS)
    with start_server(package, jvm.build_packaged_jar(), container, launch_with_osgi) as server:
        for text in [QUERY, *PASSAGES]:
            expected = server.embed("built_in", text, "tensor<float>(x[384])")
            assert len(expected) == 384
            actual = server.embed("embedder", text, "tensor<float>(x[384])")
            assert actual == pytest.approx(expected, abs=1e-4)
        assert server.get_metric("embedder", "calls") == 4
        assert server.get_metric("embedder", "fallbacks") == 0

        def tokenize(text):
            cells = server.embed("tokenizer", text, "tensor<float>(d0[128])")
            return [int(cells[f"{{d0:{i}}}"]) for i in range(128) if cells[f"{{d0:{i}}}"]]

        passages = list(map(tokenize, PASSAGES))
        corpus = [
            {
                "id": f"hit{i}",
                "relevance": i,
                "features": {"attribute(tokens)": models.format_tokens(tokens, 128)},
            }
            for i, tokens in enumerate(passages)
        ]
        query = {"ranking": "rerank", "input.query(tokens)": f'embed(tokenizer, "{QUERY}")'}
        relevances = example.get_relevances(server.search(corpus, query))
        documents = [[tokenize(QUERY), tokens] for tokens in passages]
    scores = example.score_with_onnxruntime(cross_encoder, documents)
    assert relevances == pytest.approx({f"hit{i}": s for i, s in enumerate(scores)}, abs=1e-4)
    assert next(iter(relevances)) == "hit0"

"""Replaces the components under load. Reloading.java describes the procedure."""

import os

import numpy as np
import pytest

from container import jvm, models
from container.example import read_reranker_inputs

# A fixed heap that is resident from the start, so that only native memory can grow.
JVM_OPTIONS = [*jvm.SHORT_RUN_OPTIONS, "-Xms128m", "-Xmx128m", "-XX:+AlwaysPreTouch"]


def run_reloads(bundle, directory, seconds, requests_per_reload):
    """Asserts that no request fails, and that memory grows by less than one reload would leak."""
    paths = [
        models.write_bert(directory / f"{head}.onnx", head, vocabulary_size=2**18)
        for head in ("embedder", "cross_encoder")
    ]
    hits = [
        {
            "id": f"hit{length}",
            "relevance": -length,
            "features": {"attribute(tokens)": models.format_tokens(range(1, length), 128)},
        }
        for length in (5, 40, 120)
    ]
    settings = {
        "embedder": {
            "model": paths[0],
            "tokenizer": models.write_tokenizer(directory / "tokenizer.json"),
            "threads": 2,
        },
        "reranker": {"model": paths[1], "inputs": read_reranker_inputs()},
        "texts": [models.make_text(word_count) for word_count in (3, 30, 150)],
        "embeddingType": "tensor<float>(x[32])",
        "search": {"query": {"query(tokens)": models.format_tokens([7, 8], 32)}, "hits": hits},
        "threadCount": 8,
        "seconds": seconds,
        "minReloads": 9,
        "requestsPerReload": requests_per_reload,
    }
    report = jvm.run_program(bundle, "Reloading", settings, directory, JVM_OPTIONS)
    assert report["errors"] == []
    # The first third is the warm-up of the JVM and of the allocator.
    _, middle, last = map(np.median, np.array_split(report["residentBytes"], 3))
    print(
        f"{report['requestCount']} requests and {len(report['residentBytes'])} reloads; median "
        f"memory {middle / 1e6:.0f} MB in the second third, and {last / 1e6:.0f} MB in the last"
    )
    assert last - middle < sum(path.stat().st_size for path in paths)


def test_reloading_frees_memory_and_loses_no_request(tmp_path):
    run_reloads(jvm.build_development_jar(), tmp_path, seconds=0, requests_per_reload=8)


@pytest.mark.full
def test_memory_stays_flat_during_soak(tmp_path):
    seconds = int(os.environ.get("ONNX_IMPORT_SOAK_SECONDS", "600"))
    run_reloads(jvm.build_packaged_jar(), tmp_path, seconds, requests_per_reload=500)

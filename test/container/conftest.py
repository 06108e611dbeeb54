"""One container runs examples/vespa-app with small models, and some additional components."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from container import jvm, models
from container.example import QUERY_INPUTS, read_container
from container.server import Server, append_xml, resolve_models, start_server, write_query_inputs

PROVIDER = '<component id="onnximport.vespa.RuntimeProvider" bundle="onnx-import">{}</component>'
INT16_CONFIG = '<config name="onnximport.vespa.runtime"><precision>int16</precision></config>'
# The feed-forward activations exceed this limit above 140 tokens.
LIMIT_CONFIG = """<config name="onnximport.vespa.runtime">
                    <limits><item key="computed_cells">18000</item></limits>
                  </config>"""
RERANKERS = {
    "features": """
        <model path="classifier.onnx"/> <output>probabilities</output> <outputIndex>1</outputIndex>
        <rerankCount>3</rerankCount> <threads>2</threads>
        <inputs>
          <item key="user">query(user)</item>
          <item key="item">attribute(item)</item>
          <item key="signals">[bm25( title ), freshness, query(boost)]</item>
        </inputs>""",
    "summaries": """
        <model path="classifier.onnx"/> <output>probabilities</output> <outputIndex>1</outputIndex>
        <summaryClass>features</summaryClass>
        <inputs>
          <item key="user">query(user)</item>
          <item key="item">summary(item)</item>
          <item key="signals">[summary(price), summary(is_new), query(boost)]</item>
        </inputs>""",
    "ragged": """
        <model path="sum.onnx"/> <summaryClass>features</summaryClass>
        <inputs><item key="values">summary(values)</item></inputs>""",
    "custom_tokens": """
        <model path="cross_encoder.onnx"/>
        <inputs>
          <item key="input_ids">customTokenInputIds(1, 2, 16, query(tokens), title, body)</item>
          <item key="token_type_ids">tokenTypeIds(16, query(tokens), title, body)</item>
          <item key="attention_mask">tokenAttentionMask(16, query(tokens), title, body)</item>
        </inputs>""",
}


@pytest.fixture(scope="package")
def model_directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    directory = tmp_path_factory.mktemp("models")
    for head in models.HEADS:
        models.write_bert(directory / f"{head}.onnx", head)
    models.write_bert(directory / "wide.onnx", "embedder", width=256)
    models.write_tokenizer(directory / "tokenizer.json")
    random = np.random.default_rng(2)
    models.write_model(
        directory / "classifier.onnx",
        """(float[batch, 4] user, float[batch, 4] item, float[batch, 3] signals)
           => (float[batch, 2] logits, float[batch, 2] probabilities) {
             match = Mul(user, item)
             features = Concat<axis = 1>(match, signals)
             logits = MatMul(features, w)
             probabilities = Softmax(logits)
           }""",
        w=0.2 * random.standard_normal((7, 2), np.float32),
    )
    models.write_model(
        directory / "sum.onnx",
        """(int32[batch, count] values) => (int32[batch] total) {
             total = ReduceSum<keepdims = 0>(values, axes)
           }""",
        axes=[1],
    )
    return directory


def format_embedder(name: str, kind: str, model: str, children: str) -> str:
    return f"""
        <component id="{name}" type="{kind}-embedder">
          <transformer-model path="files/{model}.onnx"/>
          <tokenizer-model path="files/tokenizer.json"/>
          {children}
        </component>"""


@pytest.fixture(scope="package")
def server(model_directory: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    container = read_container()
    provider, normalize = PROVIDER.format(""), "<normalize>true</normalize>"
    threads = "<onnx-intraop-threads>2</onnx-intraop-threads>"
    for embedder in [
        ("embedder_builtin", "hugging-face", "embedder", normalize),
        ("colbert", "colbert", "colbert", provider),
        ("colbert_builtin", "colbert", "colbert", ""),
        ("splade", "splade", "splade", provider),
        ("splade_builtin", "splade", "splade", ""),
        ("rejected", "hugging-face", "rejected", normalize + provider),
        ("limited", "hugging-face", "embedder", normalize + PROVIDER.format(LIMIT_CONFIG)),
        ("wide", "hugging-face", "wide", provider),
        ("wide_threads", "hugging-face", "wide", threads + provider),
        ("wide_int16", "hugging-face", "wide", PROVIDER.format(INT16_CONFIG)),
    ]:
        append_xml(container, format_embedder(*embedder))
    search = container.find("search")
    assert isinstance(search, ElementTree.Element)
    for name, config in RERANKERS.items():
        append_xml(
            search,
            f"""<chain id="{name}" inherits="vespa">
                  <searcher id="{name}" class="onnximport.vespa.Reranker" bundle="onnx-import">
                    <config name="onnximport.vespa.reranker">{config}</config>
                  </searcher>
                </chain>""",
        )
    resolve_models(
        container,
        lambda location: model_directory / Path(location).name.replace("model.", "embedder."),
    )
    package = tmp_path_factory.mktemp("container") / "package"
    shutil.copytree(model_directory, package / "files")
    write_query_inputs(package, {**QUERY_INPUTS, "query(user)": "tensor<float>(x[4])"})
    with start_server(package, jvm.build_development_jar(), container) as running:
        yield running

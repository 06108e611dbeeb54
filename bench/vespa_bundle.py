"""Times the container bundle beside Vespa's built-in runtime, through Vespa's own interfaces.

The embedder is compared in `Embedder.embed`, and the reranker with a global-phase `onnx()`. Both
sides use one thread. By default the models are MiniLM-L6, and the jar is scripts/build-vespa's.
"""

import argparse
import itertools
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))
from container import example, jvm, models

Json = dict[str, Any]

MINILM = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main"
FEATURE_COUNT = 64
MLP_WIDTHS = [FEATURE_COUNT, 128, 64, 1]
TREE_COUNT, TREE_DEPTH = 300, 6
# The word has one token in BERT's vocabulary.
WORD = "be"


def write_mlp(path: Path, random: np.random.Generator) -> None:
    weights, lines = {}, ["h0 = Identity(features)"]
    for i, (rows, columns) in enumerate(itertools.pairwise(MLP_WIDTHS)):
        weights[f"w{i}"] = random.standard_normal((rows, columns), np.float32) / rows**0.5
        weights[f"b{i}"] = random.standard_normal(columns, np.float32)
        lines.append(f"s{i} = Gemm(h{i}, w{i}, b{i})")
        lines.append(f"h{i + 1} = Relu(s{i})" if columns > 1 else f"score = Identity(s{i})")
    signature = f"(float[batch, {FEATURE_COUNT}] features) => (float[batch, 1] score)"
    models.write_model(path, f"{signature} {{ {' '.join(lines)} }}", **weights)


def write_forest(path: Path, random: np.random.Generator) -> None:
    node_count = 2 ** (TREE_DEPTH + 1) - 1
    trees, nodes = np.divmod(np.arange(TREE_COUNT * node_count), node_count)
    is_leaf = nodes >= node_count // 2
    attributes = {
        "n_targets": 1,
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": random.integers(0, FEATURE_COUNT, len(nodes)),
        "nodes_values": random.standard_normal(len(nodes)).round(1),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * nodes + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2),
        "target_treeids": trees[is_leaf],
        "target_nodeids": nodes[is_leaf],
        "target_ids": 0 * nodes[is_leaf],
        "target_weights": 0.05 * random.standard_normal(is_leaf.sum()),
    }
    text = ", ".join(f"{k} = {json.dumps(np.asarray(v).tolist())}" for k, v in attributes.items())
    models.write_model(
        path,
        f"""(float[batch, {FEATURE_COUNT}] features) => (float[batch, 1] score) {{
              score = ai.onnx.ml.TreeEnsembleRegressor<{text}>(features) }}""",
    )


def write_global_phase(application: Path, name: str, output: str, inputs: Json) -> None:
    """Adds a rank profile that evaluates files/NAME.onnx with the built-in runtime."""
    bindings = "\n".join(f"input {key}: {key}" for key in inputs)
    functions = "\n".join(
        f"function {key}() {{\n expression: {value}\n }}" for key, value in inputs.items()
    )
    directory = application / "schemas" / "passage"
    directory.mkdir(exist_ok=True)
    (directory / f"{name}.profile").write_text(f"""\
        rank-profile {name} inherits rerank {{
            onnx-model {name} {{
                file: files/{name}.onnx
                {bindings}
                intraop-threads: 1
            }}
            {functions}
            match-features: {"attribute(tokens)" if len(inputs) > 1 else "features"}
            global-phase {{
                rerank-count: 1000
                expression: sum(onnx({name}).{output})
            }}
        }}""")


def make_search(application: Path, name: str, inputs: Json, features: list[Json]) -> Json:
    model = application / "files" / f"{name}.onnx"
    return {
        "name": f"Rerank {len(features)} hits, {name.replace('_', '-')}",
        "profile": name,
        "precisions": ["float32", "int16"] if name == "cross_encoder" else ["float32"],
        "reranker": {"model": model, "inputs": inputs, "rerankCount": len(features)},
        "query": {"query(tokens)": models.format_tokens(range(110, 118), 32)},
        "hits": [{"id": f"hit{i}", "relevance": -i, "features": f} for i, f in enumerate(features)],
    }


def write_application(application: Path, cross_encoder: Path, hit_count: int) -> list[Json]:
    """Adds a global phase for each model to the example, and returns the searches."""
    random = np.random.default_rng(0)
    files = application / "files"
    files.mkdir()
    shutil.copy(cross_encoder, files / "cross_encoder.onnx")
    write_mlp(files / "mlp.onnx", random)
    write_forest(files / "forest.onnx", random)

    inputs = example.read_reranker_inputs()
    write_global_phase(application, "cross_encoder", "logits", inputs)
    # With the query and the three special tokens, the sequences have 20 to 128 tokens.
    lengths = random.permutation(np.linspace(20, 128, 30).astype(int) - 11)
    passages = [random.integers(104, models.VOCABULARY_SIZE, length) for length in lengths]
    features = [{"attribute(tokens)": models.format_tokens(tokens, 128)} for tokens in passages]
    searches = [make_search(application, "cross_encoder", inputs, features)]

    rows = random.standard_normal((hit_count, 1, FEATURE_COUNT)).round(3)
    features = [{"features": models.format_tensor(row)} for row in rows]
    # A content node computes this match feature, so its expression only determines the type.
    placeholder = f"tensor<float>(d0[1],d1[{FEATURE_COUNT}])(attribute(tokens){{d0:(d1)}})"
    for name in ("mlp", "forest"):
        write_global_phase(application, name, "score", {"features": placeholder})
        searches.append(make_search(application, name, {"features": "features"}, features))
    return searches


def run_benchmark(arguments: argparse.Namespace, directory: Path) -> list[Json]:
    bundle = arguments.bundle or jvm.build_packaged_jar()
    embedder = arguments.embedder or models.download_file(f"{MINILM}/onnx/model.onnx")
    tokenizer = arguments.tokenizer or models.download_file(f"{MINILM}/tokenizer.json")
    cross_encoder = arguments.cross_encoder or models.write_minilm_cross_encoder(directory / "m")
    application = Path(shutil.copytree(example.DIRECTORY, directory / "application"))
    (application / "components").mkdir(exist_ok=True)
    shutil.copy(bundle, application / "components" / "onnx-import.jar")
    width = onnx.load(embedder).graph.output[0].type.tensor_type.shape.dim[-1].dim_value
    settings = {
        "embedder": {"model": embedder.resolve(), "tokenizer": tokenizer.resolve()},
        "embeddingType": f"tensor<float>(x[{width}])",
        "texts": {f"Embed {count} tokens": f"{WORD} " * (count - 2) for count in (10, 100)},
        "application": application,
        "searches": write_application(application, cross_encoder, 20 if arguments.check else 1000),
        "seconds": 0 if arguments.check else arguments.seconds,
        "cpuTime": arguments.cpu_time,
        "minRounds": 1 if arguments.check else 4,
    }
    options = jvm.SHORT_RUN_OPTIONS if arguments.check else []
    return list(jvm.run_program(bundle.resolve(), "Benchmark", settings, directory, options))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "embedder", "tokenizer", "cross-encoder"):
        parser.add_argument(f"--{name}", type=Path, metavar="FILE")
    parser.add_argument("--seconds", type=float, default=10, help="the duration of each row")
    parser.add_argument("--check", action="store_true", help="compare the results only once")
    parser.add_argument(
        "--cpu-time", action="store_true", help="time the calling thread, for a busy machine"
    )
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        rows = run_benchmark(arguments, Path(directory))
    if arguments.json:
        print(json.dumps(rows))
        return
    print("| Work | Precision | Built-in, ms | Bundle, ms | Speedup | Largest difference |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for row in rows:
        built_in, engine = row["built_in_ms"], row["engine_ms"]
        cells = [f"{built_in:.2f}", f"{engine:.2f}", f"{built_in / engine:.2f}x"]
        print(
            "|", " | ".join([row["name"], row["precision"], *cells]), f"| {row['max_error']:.0e} |"
        )


if __name__ == "__main__":
    main()

"""Checks that import time and memory grow linearly, by importing each model at two sizes.

build/venv/bin/python bench/scale.py [NAME ...]
"""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from network import Network, sample_normal

CLI_PATH = Path(__file__).resolve().parents[1] / "build" / "release" / "onnx-import"
STACK_BYTES = 256 * 1024


def build_chain(node_count: int) -> Network:
    network = Network(x=sample_normal(1, 8))
    x, bias = "x", network.add_constant(sample_normal(8))
    for _ in range(node_count // 2):
        x = network("Tanh", network("Add", x, bias))
    return network


def build_forest(tree_count: int) -> Network:
    network = Network(x=sample_normal(1, 136))
    network.add_forest("x", tree_count)
    return network


def build_wide_input(input_count: int) -> Network:
    network = Network(**{f"x{i}": sample_normal(1, 1) for i in range(input_count)})
    network.add_linear(network("Concat", *network.inputs, axis=1), input_count, 16)
    return network


def build_embedding_table(megabytes: int) -> Network:
    network = Network(ids=np.zeros((1, 4), np.int64))
    network("Gather", sample_normal(megabytes * 1024, 256), "ids")
    return network


def build_encoder(layer_count: int) -> Network:
    network = Network(ids=np.zeros((1, 128), np.int64), mask=np.ones((1, 128), np.int64))
    network.add_encoder("ids", "mask", layer_count, width=384, head_count=12)
    return network


# Maps a name to (model builder, unit of size, the two sizes, flags of onnx-import).
MODELS: dict[str, tuple[Callable[[int], Network], str, tuple[int, int], list[str]]] = {
    "chain": (build_chain, "nodes", (20_000, 200_000), ["--emit", "expr"]),
    "forest": (build_forest, "trees", (500, 5_000), ["--emit", "json"]),
    "inputs": (build_wide_input, "inputs", (200, 2_000), ["--emit", "json"]),
    "table": (build_embedding_table, "MB", (100, 1_024), ["--emit", "json"]),
    "binary_table": (build_embedding_table, "MB", (100, 1_024), ["--emit", "json", "--tbf"]),
    "encoder": (build_encoder, "layers", (1, 12), ["--emit", "json"]),
}


def measure_import(model_path: Path, flags: list[str]) -> tuple[float, float]:
    """Returns CPU seconds and peak resident megabytes, with the stack limited to STACK_BYTES."""
    usage_path = model_path.with_name("usage")
    time_command: list[str | Path] = ["/usr/bin/time", "-o", usage_path, "-f", "%U %S %M"]
    subprocess.run(
        [*time_command, CLI_PATH, model_path, *flags, "-o", model_path.with_name("out"), "--force"],
        check=True,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, STACK_BYTES)),
    )
    user, system, kilobytes = map(float, usage_path.read_text().split())
    return user + system, kilobytes / 1024


def main() -> None:
    print("| Model | Size | Seconds | Peak MB |\n| --- | --- | ---: | ---: |")
    for name in sys.argv[1:] or MODELS:
        build, unit, sizes, flags = MODELS[name]
        for size in sizes:
            with tempfile.TemporaryDirectory() as directory:
                build(size).save(Path(directory) / "model.onnx")
                seconds, megabytes = min(
                    measure_import(Path(directory) / "model.onnx", flags) for _ in range(2)
                )
            print(f"| {name} | {size:,} {unit} | {seconds:.2f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()

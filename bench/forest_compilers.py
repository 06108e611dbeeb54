"""Benchmarks forests against TL2cgen and lleaves, which compile them to machine code.

Requires `pip install onnx treelite tl2cgen lleaves "llvmlite<0.44"` and GCC. Each case must be one
TreeEnsembleRegressor with a single target. It is converted to a LightGBM model, which both
compilers read. All three engines score the same documents on one thread, and must agree.
"""

import argparse
import json
import subprocess
import tempfile
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lleaves
import numpy as np
import onnx
import tl2cgen
import treelite
from cases import FOREST_DOCUMENT_COUNT, ROOT, Case, find_cases
from numpy.typing import NDArray
from onnx import numpy_helper

type Documents = NDArray[np.float32]
CLI_PATH = ROOT / "build" / "release" / "onnx-import"

# The bits of LightGBM's decision_type.
CATEGORICAL, NAN_GOES_LEFT, HAS_MISSING = 1, 2, 8


class TreeEnsemble:
    """The attributes of a TreeEnsembleRegressor, as XGBoost and LightGBM export them."""

    def __init__(self, model_path: Path) -> None:
        node = next(
            n for n in onnx.load(model_path).graph.node if n.op_type == "TreeEnsembleRegressor"
        )
        self.attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        self.base_value = sum(self.attributes.get("base_values", []))
        fields = ["modes", "featureids", "values", "missing_value_tracks_true"]
        self.nodes = self._index_by_node("nodes_", *fields, "truenodeids", "falsenodeids")
        self.weights = self._index_by_node("target_", "weights")

    def _index_by_node(self, prefix: str, *names: str) -> dict[tuple[int, int], Any]:
        columns = [self.attributes[prefix + name] for name in ("treeids", "nodeids", *names)]
        return {(tree, node_id): values for tree, node_id, *values in zip(*columns, strict=True)}

    def format_lightgbm(self, feature_count: int) -> str:
        trees = [self._format_tree(tree) for tree in sorted(set(self.attributes["nodes_treeids"]))]
        categorical = {node[1] for node in self.nodes.values() if node[0] == b"BRANCH_EQ"}
        header = [
            "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0",
            f"max_feature_idx={feature_count - 1}\nobjective=regression",
            "feature_names=" + " ".join(f"f{i}" for i in range(feature_count)),
            "feature_infos="
            + " ".join("0:1" if i in categorical else "[0:1]" for i in range(feature_count)),
            "tree_sizes=" + " ".join(str(len(tree) + 2) for tree in trees),
        ]
        return "\n\n".join(["\n".join(header), *trees, "end of trees", "pandas_categorical:null\n"])

    def _format_tree(self, tree: int) -> str:
        tree_fields: dict[str, list[Any]] = defaultdict(list, cat_boundaries=[0], cat_threshold=[])
        self._append_subtree(tree, 0, tree_fields)
        category_set_count = len(tree_fields["cat_boundaries"]) - 1
        lines = [
            f"Tree={tree}",
            f"num_leaves={len(tree_fields['leaf_value'])}",
            f"num_cat={category_set_count}",
        ]
        lines += [
            f"{name}={' '.join(map(str, values))}" for name, values in tree_fields.items() if values
        ]
        return "\n".join(lines)

    def _append_subtree(self, tree: int, node_id: int, tree_fields: dict[str, list[Any]]) -> int:
        mode, feature, value, nan_is_true, left, right = self.nodes[tree, node_id]
        if mode == b"LEAF":
            tree_fields["leaf_value"] += self.weights[tree, node_id]
            return -len(tree_fields["leaf_value"])
        decision_type = HAS_MISSING | NAN_GOES_LEFT * nan_is_true
        if mode == b"BRANCH_LT":
            value = float(np.nextafter(np.float32(value), np.float32(-np.inf)))
        elif mode == b"BRANCH_EQ":
            bits = 1 << int(value)
            while (next_split := self.nodes[tree, right])[0] == mode and next_split[4] == left:
                bits, right = bits | 1 << int(next_split[2]), next_split[5]
            decision_type, value = HAS_MISSING | CATEGORICAL, len(tree_fields["cat_boundaries"]) - 1
            tree_fields["cat_threshold"] += [
                bits >> i & 0xFFFFFFFF for i in range(0, bits.bit_length(), 32)
            ]
            tree_fields["cat_boundaries"].append(len(tree_fields["cat_threshold"]))
        elif mode != b"BRANCH_LEQ":
            raise ValueError(f"{mode.decode()} cannot be converted to a LightGBM split")
        split_index = len(tree_fields["threshold"])
        split = {
            "split_feature": feature,
            "threshold": min(value, 1e300),
            "decision_type": decision_type,
        }
        for name, field_value in (split | {"left_child": 0, "right_child": 0}).items():
            tree_fields[name].append(field_value)
        tree_fields["left_child"][split_index] = self._append_subtree(tree, left, tree_fields)
        tree_fields["right_child"][split_index] = self._append_subtree(tree, right, tree_fields)
        return split_index


def make_documents(case: Case) -> Documents:
    """Draws each feature of each document from an independently chosen sample row."""
    samples = numpy_helper.to_array(onnx.load_tensor(str(case.data_set / "input_0.pb")))
    shape = (FOREST_DOCUMENT_COUNT, samples.shape[1])
    row_indexes = np.random.default_rng(1).integers(len(samples), size=shape)
    return np.take_along_axis(samples, row_indexes, 0)


def compile_with_tl2cgen(model_path: Path, documents: Documents) -> Callable[[], Any]:
    library = model_path.with_suffix(".so")
    trees = treelite.frontend.load_lightgbm_model(model_path)
    tl2cgen.export_lib(trees, "gcc", library, {"parallel_comp": 16, "quantize": 1}, nthread=1)
    return partial(
        tl2cgen.Predictor(library, nthread=1).predict, tl2cgen.DMatrix(documents.astype(np.float64))
    )


def compile_with_lleaves(model_path: Path, documents: Documents) -> Callable[[], Any]:
    compiled = lleaves.Model(str(model_path))
    compiled.compile(use_fp64=False)
    return partial(compiled.predict, documents, n_jobs=1)


def run_cli(*arguments: str | Path) -> dict[str, Any]:
    return dict(json.loads(subprocess.check_output([CLI_PATH, *arguments])))


def measure_case(case: Case, directory: Path) -> list[float]:
    """Returns microseconds per document for onnx-import, TL2cgen and lleaves."""
    documents = make_documents(case)
    onnx.save_tensor(numpy_helper.from_array(documents), str(directory / "input_0.pb"))
    trees = TreeEnsemble(case.model_path)
    lightgbm_path = directory / "model.txt"
    lightgbm_path.write_text(trees.format_lightgbm(documents.shape[1]))
    (scores,) = run_cli("run", case.model_path, "--data", directory, "--per-document").values()
    timing = run_cli(
        "bench", case.model_path, "--data", directory, "--documents", str(len(documents)), "--json"
    )
    times = [timing["us_per_document"]]
    for compile_forest in (compile_with_tl2cgen, compile_with_lleaves):
        score = compile_forest(lightgbm_path, documents)
        np.testing.assert_allclose(score().ravel() + trees.base_value, np.ravel(scores), 1e-5, 1e-5)
        times.append(
            min(timeit.repeat(score, timer=time.process_time, number=1, repeat=100))
            * 1e6
            / len(documents)
        )
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, help="directories in ONNX's test layout")
    cases = find_cases(parser.parse_args().cases)
    rows = [
        "| Model | onnx-import, µs | TL2cgen, µs | lleaves, µs |",
        "| --- | ---: | ---: | ---: |",
    ]
    for case in cases:
        with tempfile.TemporaryDirectory() as directory:
            times = " | ".join(
                f"{microseconds:.3g}" for microseconds in measure_case(case, Path(directory))
            )
        rows.append(f"| `{case.name}` | {times} |")
    print("\n".join(rows))


if __name__ == "__main__":
    main()

"""Tree ensembles. ONNX Runtime is the oracle, except where it departs from the specification."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from onnx.numpy_helper import from_array

from support.models import verify_model
from support.oracle import Array, OracleCase, RuntimeInput, make_node_case

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
THRESHOLDS = [-np.inf, -0.7, 0.0, 0.1, 2.0, np.inf]
FEATURE_COUNT = 3
TREE_COUNT = 5
SPLIT_COUNT = 7  # Per tree. Trees are complete: split i has children 2i + 1 and 2i + 2.


def make_boundary_input(dtype: Any) -> RuntimeInput:
    """Returns rows whose features equal a threshold, are 1 ULP from one, or are NaN."""
    boundaries = np.array([*THRESHOLDS, *np.float32(THRESHOLDS), -0.0, np.nan], dtype)
    cells = np.concatenate(
        [
            boundaries,
            boundaries,
            np.nextafter(boundaries, dtype(-np.inf)),
            np.nextafter(boundaries, dtype(np.inf)),
        ]
    )
    return RuntimeInput(np.random.default_rng(1).choice(cells, (150, FEATURE_COUNT)))


def sample_splits(modes: list[str], count: int) -> dict[str, Any]:
    generator = np.random.default_rng(2)
    sampled_modes = generator.choice(modes, count)
    # For BRANCH_NEQ, ONNX Runtime sends NaN to the true child and ignores the node's setting.
    nan_is_true = (generator.random(count) < 0.5) | (sampled_modes == "BRANCH_NEQ")
    return {
        "nodes_modes": sampled_modes.tolist(),
        "nodes_values": generator.choice(THRESHOLDS, count).tolist(),
        "nodes_featureids": generator.integers(FEATURE_COUNT, size=count).tolist(),
        "nodes_missing_value_tracks_true": nan_is_true.astype(int).tolist(),
    }


def make_tree_attributes(
    prefix: str, targets: list[int], modes: list[str] = MODES, min_weight: float = 0.02
) -> dict[str, Any]:
    """Returns regressor or classifier attributes. Each leaf has a weight for each of `targets`."""
    nodes = [(3 * tree, i) for tree in range(TREE_COUNT) for i in range(2 * SPLIT_COUNT + 1)]
    weights = [(tree, i, target) for tree, i in nodes if i >= SPLIT_COUNT for target in targets]
    attributes = sample_splits(modes, len(nodes))
    return attributes | {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [i for _, i in nodes],
        "nodes_modes": [
            mode if i < SPLIT_COUNT else "LEAF"
            for mode, (_, i) in zip(attributes["nodes_modes"], nodes, strict=True)
        ],
        "nodes_truenodeids": [2 * i + 1 if i < SPLIT_COUNT else 0 for _, i in nodes],
        "nodes_falsenodeids": [2 * i + 2 if i < SPLIT_COUNT else 0 for _, i in nodes],
        prefix + "treeids": [tree for tree, _, _ in weights],
        prefix + "nodeids": [i for _, i, _ in weights],
        prefix + "ids": [target for _, _, target in weights],
        prefix + "weights": np.random.default_rng(3)
        .uniform(min_weight, 0.16, len(weights))
        .tolist(),
    }


def make_regressor(x: RuntimeInput, **attributes: Any) -> OracleCase:
    return make_node_case(
        "ai.onnx.ml.TreeEnsembleRegressor", x, version=3, **({"n_targets": 1} | attributes)
    )


def make_classifier(**attributes: Any) -> OracleCase:
    x = make_boundary_input(np.float32)
    return make_node_case(
        "ai.onnx.ml.TreeEnsembleClassifier", x, outputs="l,p", version=3, **attributes
    )


def make_single_tree(
    x: list[float], *nodes: tuple[str, float, int, int], **overrides: Any
) -> OracleCase:
    """The input has one feature. A node is (mode, threshold or weight, true child, false child)."""
    modes, values, if_true, if_false = map(list, zip(*nodes, strict=True))
    leaves = [i for i, mode in enumerate(modes) if mode == "LEAF"]
    attributes = {
        "nodes_treeids": [0] * len(nodes),
        "nodes_nodeids": list(range(len(nodes))),
        "nodes_featureids": [0] * len(nodes),
        "nodes_modes": modes,
        "nodes_values": np.float32(values).tolist(),
        "nodes_truenodeids": if_true,
        "nodes_falsenodeids": if_false,
        "target_treeids": [0] * len(leaves),
        "target_nodeids": leaves,
        "target_ids": [0] * len(leaves),
        "target_weights": [float(values[i]) for i in leaves],
    }
    return make_regressor(
        RuntimeInput(np.array(x, np.float32).reshape(-1, 1)), **(attributes | overrides)
    )


def make_leaf(weight: float) -> tuple[str, float, int, int]:
    return ("LEAF", weight, 0, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", MODES)
def test_splits_compare_at_input_precision(tmp_path: Path, mode: str, dtype: Any) -> None:
    make_regressor(
        make_boundary_input(dtype), **make_tree_attributes("target_", [0], [mode])
    ).verify_outputs(tmp_path)


def test_reads_double_tensor_attributes(tmp_path: Path) -> None:
    attributes = make_tree_attributes("target_", [0]) | {"base_values": [0.3]}
    for name in ["nodes_values", "target_weights", "base_values"]:
        attributes[name + "_as_tensor"] = from_array(np.array(attributes.pop(name)))
    make_regressor(make_boundary_input(np.float64), **attributes).verify_outputs(tmp_path)


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize("targets", [[0], [1, 3]])
def test_applies_aggregate_function(tmp_path: Path, aggregate: str, targets: list[int]) -> None:
    target_count = targets[-1] + 1
    make_regressor(
        make_boundary_input(np.float32),
        **make_tree_attributes("target_", targets, min_weight=-0.2),
        n_targets=target_count,
        aggregate_function=aggregate,
        base_values=[0.5 + t if t in targets else 0.0 for t in range(target_count)],
    ).verify_outputs(tmp_path)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_multiclass_classifier_applies_post_transform(tmp_path: Path, transform: str) -> None:
    make_classifier(
        **make_tree_attributes("class_", [0, 1, 2] if transform == "PROBIT" else [0, 2]),
        classlabels_strings=["low", "middle", "high"],
        base_values=[0.01, 0.0, 0.02],
        post_transform=transform,
    ).verify_outputs(tmp_path)


@pytest.mark.parametrize("weighted_class", [0, 1])
@pytest.mark.parametrize(
    ("min_weight", "transform"), [(0.02, "NONE"), (-0.2, "NONE"), (-0.2, "LOGISTIC")]
)
def test_binary_classifier_accepts_weights_for_one_class(
    tmp_path: Path, weighted_class: int, min_weight: float, transform: str
) -> None:
    make_classifier(
        **make_tree_attributes("class_", [weighted_class], min_weight=min_weight),
        classlabels_int64s=[5, -7],
        base_values=None if weighted_class else [0.03],
        post_transform=transform,
    ).verify_outputs(tmp_path)


@pytest.mark.parametrize("transform", ["LOGISTIC", "SOFTMAX"])
def test_binary_classifier_selects_more_probable_label(tmp_path: Path, transform: str) -> None:
    """ONNX Runtime is not the oracle: it thresholds the margin at 0.5 if all weights are >= 0."""
    case = make_classifier(
        **make_tree_attributes("class_", [0]), classlabels_int64s=[5, -7], post_transform=transform
    )
    verify_model(tmp_path, case.model, case.feeds)


def make_tree_ensemble(dtype: Any, **extra_attributes: Any) -> OracleCase:
    modes = [*MODES, "BRANCH_MEMBER"]
    attributes = sample_splits(modes, TREE_COUNT * SPLIT_COUNT)
    mode_codes = [modes.index(mode) for mode in attributes.pop("nodes_modes")]
    for side, child_offset in [("true", 1), ("false", 2)]:
        children = [
            (tree, 2 * i + child_offset) for tree in range(TREE_COUNT) for i in range(SPLIT_COUNT)
        ]
        attributes[f"nodes_{side}leafs"] = [int(i >= SPLIT_COUNT) for _, i in children]
        attributes[f"nodes_{side}nodeids"] = [
            tree * SPLIT_COUNT + i
            if i < SPLIT_COUNT
            else tree * (SPLIT_COUNT + 1) + i - SPLIT_COUNT
            for tree, i in children
        ]
    generator = np.random.default_rng(4)
    leaf_count = TREE_COUNT * (SPLIT_COUNT + 1)
    return make_node_case(
        "ai.onnx.ml.TreeEnsemble",
        make_boundary_input(dtype),
        version=5,
        nodes_modes=from_array(np.array(mode_codes, np.uint8)),
        nodes_splits=from_array(np.array(attributes.pop("nodes_values"), dtype)),
        membership_values=from_array(np.array([2, 7, 0, np.nan] * mode_codes.count(6), dtype)),
        tree_roots=[tree * SPLIT_COUNT for tree in range(TREE_COUNT)],
        leaf_targetids=generator.integers(3, size=leaf_count).tolist(),
        leaf_weights=from_array(generator.normal(size=leaf_count).astype(dtype)),
        n_targets=3,
        **attributes,
        **extra_attributes,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("aggregate", range(4))
def test_tree_ensemble_matches_onnx_runtime(tmp_path: Path, dtype: Any, aggregate: int) -> None:
    make_tree_ensemble(dtype, aggregate_function=aggregate).verify_outputs(tmp_path)


def test_tree_ensemble_post_transform_codes_follow_specification(tmp_path: Path) -> None:
    """ONNX Runtime swaps them: it interprets 1 as LOGISTIC and 2 as SOFTMAX."""
    e = np.exp(make_tree_ensemble(np.float32).run_onnx_runtime()[0])
    for transform_code, expected in [(1, e / e.sum(1, keepdims=True)), (2, e / (1 + e))]:
        case = make_tree_ensemble(np.float32, post_transform=transform_code)
        verify_model(tmp_path, case.model, case.feeds, [expected])
    make_tree_ensemble(np.float32, post_transform=3).verify_outputs(tmp_path)


def test_accepts_arbitrary_node_ids_and_order(tmp_path: Path) -> None:
    attributes = make_tree_attributes("target_", [0])
    expected = make_regressor(make_boundary_input(np.float32), **attributes).run_onnx_runtime()
    order = np.random.default_rng(5).permutation(len(attributes["nodes_modes"]))
    for name, values in attributes.items():
        renumbered = [7 * i - 20 for i in values] if name.endswith("nodeids") else values
        attributes[name] = (
            [renumbered[i] for i in order] if name.startswith("nodes_") else renumbered
        )
    case = make_regressor(make_boundary_input(np.float32), **attributes)
    verify_model(tmp_path, case.model, case.feeds, expected)


def test_branch_neq_honours_missing_value_attribute(tmp_path: Path) -> None:
    case = make_single_tree([np.nan, 1, 2], ("BRANCH_NEQ", 1, 1, 2), make_leaf(10), make_leaf(20))
    verify_model(tmp_path, case.model, case.feeds, [np.float32([[20], [20], [10]])])


def test_applies_post_transform_to_single_target(tmp_path: Path) -> None:
    case = make_single_tree([1], make_leaf(0), post_transform="LOGISTIC")
    verify_model(tmp_path, case.model, case.feeds, [np.float32([[0.5]])])


def make_shared_child_chain(mode: str, level_count: int) -> OracleCase:
    """Each level has two splits that share their true child, which is the next level."""
    nodes = []
    for i in range(0, 3 * level_count, 3):
        nodes += [(mode, 1, i + 3, i + 1), (mode, 2 + i // 90, i + 3, i + 2), make_leaf(i)]
    return make_single_tree([0, 1, 2, 3, np.nan], *nodes, make_leaf(-1))


def test_equality_chains_become_set_membership(tmp_path: Path) -> None:
    case = make_shared_child_chain("BRANCH_EQ", 40)
    verify_model(tmp_path, case.model, case.feeds, [np.float32([[0], [-1], [90], [0], [0]])])


def test_duplicates_shared_subtrees_up_to_limit(tmp_path: Path) -> None:
    make_shared_child_chain("BRANCH_LEQ", 4).verify_outputs(tmp_path)
    assert "share nodes" in make_shared_child_chain("BRANCH_LEQ", 40).capture_error(tmp_path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "has a cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "duplicate node id 1"),
        (
            {"nodes_featureids": [1, 0, 0]},
            "feature index 1 is out of range for a feature count of 1",
        ),
        ({"nodes_featureids": [-1, 0, 0]}, '"nodes_featureids" contains -1'),
        ({"nodes_falsenodeids": [2]}, '"nodes_falsenodeids" must have 3 values'),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "unknown mode"),
        ({"target_ids": [0, 1]}, '"target_ids" contains 1'),
        ({"n_targets": 2**40}, "limit"),
        ({"base_values": [1.0, 2.0]}, '"base_values" must have 1 values'),
    ],
)
def test_rejects_malformed_trees(tmp_path: Path, overrides: dict[str, Array], message: str) -> None:
    case = make_single_tree([0], ("BRANCH_LT", 1, 1, 2), make_leaf(1), make_leaf(2), **overrides)
    assert message in case.capture_error(tmp_path)

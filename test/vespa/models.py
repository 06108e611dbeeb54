"""Small ranking models of common architectures, with seeded weights and inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from support.models import parse_model

DOCUMENT_COUNT = 3


@dataclass
class Ranker:
    proto: onnx.ModelProto
    inputs: dict[str, NDArray[Any]]  # One row per document.

    def save(self, directory: Path, name: str = "ranker") -> Path:
        path = directory / f"{name}.onnx"
        onnx.save(self.proto, path)
        return path

    def compute_outputs(self) -> dict[str, NDArray[Any]]:
        values = ReferenceEvaluator(self.proto).run(None, self.inputs)
        names = [output.name for output in self.proto.graph.output]
        return dict(zip(names, values, strict=True))


def sample_normal(*shape: int, seed: int = 0) -> NDArray[np.float32]:
    return np.random.default_rng([seed, *shape]).normal(0, 0.5, shape).astype(np.float32)


def make_mlp(width: int = 4, seed: int = 0) -> Ranker:
    proto = parse_model(
        f"""(float[batch,{width}] x) => (float[batch,1] score) {{
            a = Gemm(x, w0, b0)
            h = Relu(a)
            z = MatMul(h, w1)
            score = Sigmoid(z)
        }}""",
        w0=sample_normal(width, 300, seed=seed),
        b0=sample_normal(300, seed=seed),
        w1=sample_normal(300, 1, seed=seed) / 8,
    )
    return Ranker(proto, {"x": sample_normal(DOCUMENT_COUNT, width)})


def make_interaction() -> Ranker:
    """Has two outputs, one of which does not depend on the query."""
    proto = parse_model(
        """(float[batch,6] q, float[batch,8] doc)
                => (float[batch,3] classes, float[batch] quality) {
            both = Concat <axis = 1> (q, doc)
            z = MatMul(both, w)
            classes = Softmax(z)
            quality = MatMul(doc, v)
        }""",
        w=sample_normal(14, 3),
        v=sample_normal(8),
    )
    return Ranker(
        proto, {"q": sample_normal(DOCUMENT_COUNT, 6), "doc": sample_normal(DOCUMENT_COUNT, 8)}
    )


def make_forest(tree_count: int = 20, depth: int = 4, seed: int = 0) -> Ranker:
    """Each tree is a chain: split i branches to leaf `depth + i` or to split i + 1."""
    random = np.random.default_rng(seed)
    node_count, leaf_count = 2 * depth + 1, depth + 1

    def repeat_per_tree(splits: list[Any], leaf: Any) -> list[Any]:
        return (splits + [leaf] * leaf_count) * tree_count

    node = onnx.helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["score"],
        domain="ai.onnx.ml",
        n_targets=1,
        base_values=[0.25],
        nodes_treeids=np.repeat(range(tree_count), node_count),
        nodes_nodeids=list(range(node_count)) * tree_count,
        nodes_modes=repeat_per_tree(["BRANCH_LEQ"] * depth, "LEAF"),
        nodes_featureids=random.integers(0, 4, tree_count * node_count),
        nodes_values=random.normal(-0.3, 0.5, tree_count * node_count).tolist(),
        nodes_truenodeids=repeat_per_tree(list(range(depth, 2 * depth)), 0),
        nodes_falsenodeids=repeat_per_tree([*range(1, depth), 2 * depth], 0),
        nodes_missing_value_tracks_true=random.integers(0, 2, tree_count * node_count),
        target_treeids=np.repeat(range(tree_count), leaf_count),
        target_nodeids=list(range(depth, node_count)) * tree_count,
        target_ids=[0] * (tree_count * leaf_count),
        target_weights=random.normal(0, 1, tree_count * leaf_count).tolist(),
    )
    proto = parse_model("(float[batch,4] x) => (float[batch,1] score) {}")
    proto.graph.node.append(node)
    x = sample_normal(DOCUMENT_COUNT, 4)
    x[1, 2] = np.nan
    return Ranker(proto, {"x": x})


def make_double_forest(tree_count: int, feature_count: int, threshold_count: int) -> Ranker:
    """Complete trees of 64 leaves, whose thresholds and leaves are not floats.

    Each feature has at most `threshold_count` thresholds. The inputs are on and beside them.
    """
    random = np.random.default_rng(0)
    split_count, node_count = 63, 127
    thresholds = 1 + random.normal(0, 1e-9, threshold_count)
    node_ids = np.tile(np.arange(node_count), tree_count)
    tree_ids = np.repeat(range(tree_count), node_count)
    is_leaf = node_ids >= split_count
    modes = random.choice(["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GT"], node_ids.size)
    node = onnx.helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["score"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=tree_ids,
        nodes_nodeids=node_ids,
        nodes_modes=np.where(is_leaf, "LEAF", modes).tolist(),
        nodes_featureids=random.integers(0, feature_count, node_ids.size),
        nodes_values_as_tensor=onnx.numpy_helper.from_array(
            random.choice(thresholds, node_ids.size)
        ),
        nodes_truenodeids=np.where(is_leaf, 0, 2 * node_ids + 1),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * node_ids + 2),
        nodes_missing_value_tracks_true=random.integers(0, 2, node_ids.size),
        target_treeids=tree_ids[is_leaf],
        target_nodeids=node_ids[is_leaf],
        target_ids=[0] * int(is_leaf.sum()),
        target_weights_as_tensor=onnx.numpy_helper.from_array(random.normal(0, 1, is_leaf.sum())),
    )
    proto = parse_model(f"(double[batch,{feature_count}] x) => (float[batch,1] score) {{}}")
    proto.graph.node.append(node)
    x = random.choice(thresholds, (DOCUMENT_COUNT, feature_count))
    x = np.nextafter(x, x + random.integers(-1, 2, x.shape))
    x[1, :2] = np.nan, np.inf
    return Ranker(proto, {"x": x})


def make_categories() -> Ranker:
    proto = parse_model(
        """(string[batch] kind, float[batch] age) => (float[batch] score) {
            weight = ai.onnx.ml.LabelEncoder <
                keys_strings = ["news", "bl{å}g"], values_floats = [2.0, 0.5], default_float = -1.0
            > (kind)
            score = Mul(weight, age)
        }"""
    )
    kinds = np.array(["bl{å}g", "other", "news"], object)
    return Ranker(proto, {"kind": kinds, "age": sample_normal(DOCUMENT_COUNT)})


def make_recurrent(step_count: int = 6) -> Ranker:
    proto = parse_model(
        f"""(float[batch,{step_count},3] clicks) => (float[1,batch,4] state) {{
            time_major = Transpose <perm = [1, 0, 2]> (clicks)
            states, state = LSTM <hidden_size = 4> (time_major, w, r)
        }}""",
        w=sample_normal(1, 16, 3),
        r=sample_normal(1, 16, 4),
    )
    return Ranker(proto, {"clicks": sample_normal(DOCUMENT_COUNT, step_count, 3)})


def make_maxsim() -> Ranker:
    proto = parse_model(
        """(float[batch,3,8] query, float[batch,5,8] doc, float[batch,5] mask)
                => (float[batch] score)
                <int64[1] one = {1}, int64[1] two = {2}, float mask_value = {-1e4}> {
            columns = Transpose <perm = [0, 2, 1]> (doc)
            similarity = MatMul(query, columns)
            expanded_mask = Unsqueeze(mask, one)
            is_token = Cast <to = 9> (expanded_mask)
            masked = Where(is_token, similarity, mask_value)
            max_similarity = ReduceMax <keepdims = 0> (masked, two)
            score = ReduceSum <keepdims = 0> (max_similarity, one)
        }"""
    )
    mask = np.tri(DOCUMENT_COUNT, 5, 2, np.float32)
    doc = sample_normal(DOCUMENT_COUNT, 5, 8) * mask[:, :, None]
    return Ranker(proto, {"query": sample_normal(DOCUMENT_COUNT, 3, 8), "doc": doc, "mask": mask})


def make_cross_encoder() -> Ranker:
    """One layer of attention over BERT's three inputs. The query's tokens are 7 and 8."""
    proto = parse_model(
        """(int64[batch,12] input_ids, int64[batch,12] attention_mask,
                int64[batch,12] token_type_ids) => (float[batch,1] logits)
                <int64 first = {0}, int64[1] row = {1},
                 float one = {1}, float mask_value = {-1e4}> {
            word = Gather(words, input_ids)
            segment = Gather(segments, token_type_ids)
            sum = Sum(word, segment, positions)
            x = LayerNormalization(sum, scale)
            queries = MatMul(x, w)
            keys = Transpose <perm = [0, 2, 1]> (x)
            similarity = MatMul(queries, keys)
            expanded_mask = Unsqueeze(attention_mask, row)
            is_token = Cast <to = 1> (expanded_mask)
            is_padding = Sub(one, is_token)
            penalty = Mul(is_padding, mask_value)
            masked = Add(similarity, penalty)
            attention = Softmax(masked)
            context = MatMul(attention, x)
            pooled = Gather <axis = 1> (context, first)
            logits = MatMul(pooled, head)
        }""",
        words=sample_normal(200, 8),
        segments=sample_normal(2, 8),
        positions=sample_normal(12, 8),
        scale=sample_normal(8),
        w=sample_normal(8, 8),
        head=sample_normal(8, 1),
    )
    ids = np.zeros((DOCUMENT_COUNT, 12), np.int64)
    for row, passage in zip(ids, [[9], [150, 3, 44], [5, 6, 7, 8, 9, 199]], strict=True):
        row[: len(passage) + 5] = [101, 7, 8, 102, *passage, 102]
    mask = np.sign(ids)
    types = mask * (np.arange(12) >= 4)
    return Ranker(proto, {"input_ids": ids, "attention_mask": mask, "token_type_ids": types})


def make_rules() -> Ranker:
    """Applies logical operators to masks that are read twice. Vespa rejects the input names."""
    proto = parse_model(
        """(float[batch,3] _price, float[batch,3] expression) => (float[batch,3] score) {
            is_negative = Less(_price, zero)
            is_positive = Greater(expression, zero)
            both = And(is_negative, is_positive)
            either = Or(is_negative, is_positive)
            selected = Where(both, _price, expression)
            score = Where(either, selected, zero)
        }""",
        zero=np.float32(0),
    )
    inputs = {
        "_price": sample_normal(DOCUMENT_COUNT, 3),
        "expression": sample_normal(DOCUMENT_COUNT, 3, seed=1),
    }
    return Ranker(proto, inputs)


def make_extrema() -> Ranker:
    """Document 0 has no NaN, document 1 has a masked one, and document 2 has an unmasked one."""
    proto = parse_model(
        """(float[batch,8,20] x, float[batch,1,20] weight, float[batch,3] few)
                => (rows, cells, masked, index, top, least) {
            rows = ReduceMax(x, last)
            cells = ReduceMin(x, both)
            mask = Greater(weight, zero)
            selected = Where(mask, x, zero)
            masked = ReduceMax(selected, last)
            index = ArgMax <axis = -1> (x)
            values, top = TopK(few, two)
            least = ReduceMin(few, last)
        }""",
        last=[-1],
        both=[1, 2],
        two=[2],
        zero=np.float32(0),
    )
    x, few = sample_normal(DOCUMENT_COUNT, 8, 20), sample_normal(DOCUMENT_COUNT, 3)
    x[1, 0, 19] = x[2, 3, 0] = x[2, 4, 9] = few[1, 0] = few[2, 2] = np.nan
    weight = np.tile(np.arange(15, -5, -1, dtype=np.float32), (DOCUMENT_COUNT, 1, 1))
    return Ranker(proto, {"x": x, "weight": weight, "few": few})


FACTORIES: list[Callable[[], Ranker]] = [
    make_mlp,
    make_interaction,
    make_forest,
    make_categories,
    make_recurrent,
    make_maxsim,
    make_cross_encoder,
    make_rules,
    make_extrema,
]

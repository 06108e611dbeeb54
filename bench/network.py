"""Builds ONNX graphs with random weights."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

VOCABULARY_SIZE = 1000
generator = np.random.default_rng(1)


def sample_normal(*shape: int, scale: float = 1) -> NDArray[np.float32]:
    values: NDArray[np.float32] = generator.standard_normal(shape, np.float32)
    values *= np.float32(scale)
    return values


class Network:
    """A graph builder with sample inputs. An operand that is not a name becomes a constant."""

    def __init__(self, **inputs: NDArray[Any]) -> None:
        self.inputs = inputs
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.add_constant(x) for x in operands]
        self.nodes.append(helper.make_node(op, names, [f"{op}{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def add_constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def add_linear(self, x: str, width: int, output_width: int) -> str:
        product = self("MatMul", x, sample_normal(width, output_width, scale=width**-0.5))
        return self("Add", product, sample_normal(output_width, scale=0.1))

    def add_mlp(self, x: str, *widths: int) -> str:
        for width, output_width in pairwise(widths[:-1]):
            x = self("Relu", self.add_linear(x, width, output_width))
        return self.add_linear(x, *widths[-2:])

    def add_layer_norm(self, x: str, width: int) -> str:
        return self(
            "LayerNormalization",
            x,
            1 + sample_normal(width, scale=0.1),
            sample_normal(width, scale=0.1),
        )

    def add_encoder_layer(self, x: str, bias: str, width: int, head_count: int) -> str:
        """Adds a BERT encoder layer. `bias` is added to the attention logits."""

        def project_heads(permutation: list[int]) -> str:
            reshaped = self(
                "Reshape", self.add_linear(x, width, width), [0, 0, head_count, width // head_count]
            )
            return self("Transpose", reshaped, perm=permutation)

        logits = self("MatMul", project_heads([0, 2, 1, 3]), project_heads([0, 2, 3, 1]))
        weights = self(
            "Softmax", self("Add", self("Div", logits, (width / head_count) ** 0.5), bias)
        )
        context = self(
            "Transpose", self("MatMul", weights, project_heads([0, 2, 1, 3])), perm=[0, 2, 1, 3]
        )
        attended = self.add_linear(self("Reshape", context, [0, 0, width]), width, width)
        x = self.add_layer_norm(self("Add", attended, x), width)
        hidden = self("Gelu", self.add_linear(x, width, 4 * width))
        return self.add_layer_norm(self("Add", self.add_linear(hidden, 4 * width, width), x), width)

    def add_encoder(
        self, ids: str, mask: str, layer_count: int, width: int, head_count: int
    ) -> str:
        token_count = self.inputs[ids].shape[1]
        float_mask = self("Cast", self("Unsqueeze", mask, [1, 2]), to=TensorProto.FLOAT)
        bias = self("Mul", self("Sub", 1.0, float_mask), -1e4)
        x = self(
            "Add",
            self("Gather", sample_normal(VOCABULARY_SIZE, width), ids),
            sample_normal(token_count, width),
        )
        x = self.add_layer_norm(x, width)
        for _ in range(layer_count):
            x = self.add_encoder_layer(x, bias, width, head_count)
        return x

    def add_forest(self, x: str, tree_count: int, depth: int = 6) -> str:
        node_ids = np.tile(np.arange(2 ** (depth + 1) - 1), tree_count)
        tree_ids = np.repeat(np.arange(tree_count), len(node_ids) // tree_count)
        is_leaf = node_ids >= 2**depth - 1
        return self(
            "TreeEnsembleRegressor",
            x,
            domain="ai.onnx.ml",
            n_targets=1,
            nodes_treeids=tree_ids.tolist(),
            nodes_nodeids=node_ids.tolist(),
            nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
            nodes_featureids=generator.integers(0, self.inputs[x].shape[1], len(node_ids)).tolist(),
            nodes_values=sample_normal(len(node_ids), scale=0.5).tolist(),
            nodes_truenodeids=np.where(is_leaf, 0, 2 * node_ids + 1).tolist(),
            nodes_falsenodeids=np.where(is_leaf, 0, 2 * node_ids + 2).tolist(),
            target_treeids=tree_ids[is_leaf].tolist(),
            target_nodeids=node_ids[is_leaf].tolist(),
            target_ids=[0] * int(is_leaf.sum()),
            target_weights=sample_normal(int(is_leaf.sum()), scale=0.03).tolist(),
        )

    def save(self, path: Path) -> None:
        """The output of the last node is the model's output."""
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(value.dtype), ["batch", *value.shape[1:]]
            )
            for name, value in self.inputs.items()
        ]
        output = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, path.parent.name, inputs, [output], self.constants)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)

"""Seeded random graphs, against ONNX's reference evaluator.

Values stay small multiples of 0.5 until the last node, so that rounding cannot change a comparison
and the tolerance can be tight. ONNX_IMPORT_SEEDS sets the number of graphs.
"""

import math
import os
import shutil

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.command import run_cli
from support.models import write_case

SEED_COUNT = int(os.environ.get("ONNX_IMPORT_SEEDS", "500"))
SEEDS_PER_RUN = 500
DIMENSION_SIZES = [1, 2, 3, 4, 5, 8, 17]


class RandomGraph:
    """A value is a (name, shape) pair. Each `apply_*` method applies an operator to a value."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs = [], [], {}
        self.values = [self.add_input(self.sample_shape())]
        operators = [getattr(self, name) for name in dir(self) if name.startswith("apply_")]
        for _ in range(self.sample_int(2, 10)):
            x, shape = self.choose_value()
            result = self.choose(operators)(x, list(shape), self.sample_int(0, len(shape) - 1))
            if 0 < len(result[1]) <= 5 and math.prod(result[1]) <= 3000:
                self.values.append(result)
        final_op = self.choose(
            ["Identity", "Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Softplus", "Elu"]
        )
        self.outputs = [
            self.add_node(final_op, self.values[-1][0]),
            self.add_node("Identity", self.choose_value()[0]),
        ]

    def build_model(self):
        def make_value_info(name, value):
            return helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
            )

        inputs = [make_value_info(*item) for item in self.inputs.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])

    def sample_int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choose(self, choices):
        return choices[self.sample_int(0, len(choices) - 1)]

    def sample_shape(self):
        return [self.choose(DIMENSION_SIZES) for _ in range(self.sample_int(1, 3))]

    def choose_value(self):
        return self.choose([self.values[-1], self.choose(self.values)])

    def sample_array(self, shape):
        """Returns multiples of 0.5 in [-2, 2]."""
        return (self.rng.integers(-4, 5, shape) / 2).astype(np.float32)

    def add_input(self, shape, value=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.sample_array(shape) if value is None else value
        return name, shape

    def make_input_or_weight(self, value):
        """Randomly returns the name of a new input, or `value`, which add_node makes a weight."""
        return self.add_input(value.shape, value)[0] if self.sample_int(0, 1) else value

    def add_node(self, op, *inputs, output_count=1, **attributes):
        input_names = []
        for value in inputs:
            if not isinstance(value, str):
                self.weights.append(
                    numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}")
                )
            input_names.append(value if isinstance(value, str) else self.weights[-1].name)
        output_names = [f"v{len(self.nodes)}_{i}" for i in range(output_count)]
        self.nodes.append(helper.make_node(op, input_names, output_names, **attributes))
        return output_names[0] if output_count == 1 else output_names

    def make_operand(self, shape):
        """Reshapes a random existing value to `shape` if its size matches, or samples a new one."""
        existing, existing_shape = self.choose_value()
        if math.prod(existing_shape) == math.prod(shape):
            return self.add_node("Reshape", existing, np.array(shape, np.int64))
        return self.make_input_or_weight(self.sample_array(shape))

    def make_broadcast_operand(self, shape):
        broadcast_shape = [self.choose([size, size, size, 1]) for size in shape]
        return self.make_operand(
            broadcast_shape[self.choose([0, 0, self.sample_int(0, len(shape) - 1)]) :]
        )

    def wrap_to_small_range(self, x):
        """Returns fmod(floor(2x), 17) / 2, a multiple of 0.5 in [-8, 8]."""
        doubled = self.add_node("Floor", self.add_node("Mul", x, np.float32(2)))
        return self.add_node(
            "Div", self.add_node("Mod", doubled, np.float32(17), fmod=1), np.float32(2)
        )

    def cast_to_float(self, x):
        return self.add_node("Cast", x, to=TensorProto.FLOAT)

    def apply_unary(self, x, shape, _):
        return self.add_node(self.choose(["Abs", "Neg", "Relu", "Sign", "Round", "Ceil"]), x), shape

    def apply_binary(self, x, shape, _):
        operands = self.choose([list, reversed])([x, self.make_broadcast_operand(shape)])
        result = self.add_node(self.choose(["Add", "Sub", "Mul", "Max", "Min"]), *operands)
        return self.wrap_to_small_range(result), shape

    def apply_where(self, x, shape, _):
        condition = self.add_node(
            self.choose(["Less", "Equal", "GreaterOrEqual"]), x, self.make_broadcast_operand(shape)
        )
        if_true, if_false = self.make_broadcast_operand(shape), self.make_broadcast_operand(shape)
        return self.add_node("Where", condition, if_true, if_false), shape

    def apply_integer_op(self, x, shape, _):
        to, dtype = self.choose(
            [
                (TensorProto.INT8, np.int8),
                (TensorProto.INT32, np.int32),
                (TensorProto.INT64, np.int64),
            ]
        )
        scaled = self.add_node("Mul", self.add_node("Cast", x, to=to), dtype(37))
        op = self.choose(["Div", "Mod", "BitwiseAnd", "BitwiseXor", "Add"])
        result = self.add_node(op, scaled, dtype(self.choose([-7, 5, 100])))
        return self.wrap_to_small_range(self.cast_to_float(result)), shape

    def apply_transpose(self, x, shape, _):
        permutation = self.rng.permutation(len(shape)).tolist()
        output_shape = [shape[axis] for axis in permutation]
        return self.add_node("Transpose", x, perm=permutation), output_shape

    def apply_reshape(self, x, shape, _):
        sizes = []
        for size in self.rng.choice(DIMENSION_SIZES, 3).tolist():
            if math.prod(shape) % math.prod([*sizes, size]) == 0:
                sizes.append(size)
        inferred_axis = self.sample_int(0, len(sizes))
        inferred_size = math.prod(shape) // math.prod(sizes)
        target_shape = np.array([*sizes[:inferred_axis], -1, *sizes[inferred_axis:]])
        sizes.insert(inferred_axis, inferred_size)
        return self.add_node("Reshape", x, target_shape), sizes

    def apply_expand(self, x, shape, _):
        expanded_shape = [2, *(3 if size == 1 else size for size in shape)]
        return self.add_node("Expand", x, expanded_shape), expanded_shape

    def apply_tile(self, x, shape, axis):
        repeats = [2 if i == axis else 1 for i in range(len(shape))]
        shape[axis] *= 2
        return self.add_node("Tile", x, repeats), shape

    def apply_slice(self, x, shape, axis):
        start, step = self.sample_int(0, shape[axis] - 1), self.choose([1, 2, -1, -2])
        end = 2**63 - 1 if step > 0 else -(2**63)
        shape[axis] = len(range(shape[axis])[start::step])
        return self.add_node("Slice", x, [start], [end], [axis], [step]), shape

    def apply_concat(self, x, shape, axis):
        other_shape = [*shape[:axis], self.choose(DIMENSION_SIZES), *shape[axis + 1 :]]
        operands = self.choose([list, reversed])([x, self.make_operand(other_shape)])
        shape[axis] += other_shape[axis]
        return self.add_node("Concat", *operands, axis=axis - len(shape)), shape

    def apply_pad(self, x, shape, axis):
        pads = [self.sample_int(0, 3), self.sample_int(0, 3)]
        mode = self.choose(
            ["constant", "edge", "wrap", "reflect" if max(pads) < shape[axis] else "edge"]
        )
        shape[axis] += sum(pads)
        return self.add_node("Pad", x, pads, np.float32(1.5), [axis], mode=mode), shape

    def apply_reduce(self, x, shape, axis):
        op, keepdims = (
            self.choose(["ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1"]),
            self.sample_int(0, 1),
        )
        shape[axis : axis + 1] = [1] * keepdims
        return self.wrap_to_small_range(self.add_node(op, x, [axis], keepdims=keepdims)), shape

    def apply_arg_max(self, x, shape, axis):
        shape[axis] = 1
        indices = self.add_node(
            self.choose(["ArgMax", "ArgMin"]), x, axis=axis, select_last_index=self.sample_int(0, 1)
        )
        return self.wrap_to_small_range(self.cast_to_float(indices)), shape

    def apply_cumulative_sum(self, x, shape, axis):
        prefix_sum = self.add_node(
            "CumSum",
            x,
            np.int64(axis),
            reverse=self.sample_int(0, 1),
            exclusive=self.sample_int(0, 1),
        )
        return self.wrap_to_small_range(prefix_sum), shape

    def apply_top_k(self, x, shape, axis):
        shape[axis] = self.sample_int(1, min(shape[axis], 5))
        values, indices = self.add_node("TopK", x, [shape[axis]], axis=axis, output_count=2)
        return self.choose([values, self.wrap_to_small_range(self.cast_to_float(indices))]), shape

    def apply_mat_mul(self, x, shape, _):
        batch_shape = (
            [self.choose([size, 1]) for size in shape[:-2]] if self.sample_int(0, 1) else []
        )
        column_count = self.choose([1, 3, 16, 19])
        product = self.add_node(
            "MatMul", x, self.make_operand([*batch_shape, shape[-1], column_count])
        )
        result = self.add_node("Add", product, self.sample_array([column_count]))
        return self.wrap_to_small_range(result), [*shape[:-1], column_count]

    def apply_gather(self, x, shape, axis):
        indices = self.rng.integers(-shape[axis], shape[axis], self.choose([(), (3,), (2, 2)]))
        shape[axis : axis + 1] = indices.shape
        index_operand = self.make_input_or_weight(np.asarray(indices))
        return self.add_node("Gather", x, index_operand, axis=axis), shape

    def apply_scatter(self, x, shape, axis):
        update_shape = [*shape[:axis], 2, *shape[axis + 1 :]]
        indices = self.make_input_or_weight(self.rng.integers(0, shape[axis], update_shape))
        reduction = self.choose(["none", "add", "max"])
        updates = self.make_operand(update_shape)
        result = self.add_node(
            "ScatterElements", x, indices, updates, axis=axis, reduction=reduction
        )
        return self.wrap_to_small_range(result), shape


@pytest.mark.parametrize("first_seed", range(0, SEED_COUNT, SEEDS_PER_RUN))
def test_random_graphs_match_reference_evaluator(tmp_path, first_seed):
    cases = []
    for seed in range(first_seed, min(first_seed + SEEDS_PER_RUN, SEED_COUNT)):
        graph = RandomGraph(seed)
        cases.append(write_case(tmp_path / f"seed{seed}", graph.build_model(), graph.inputs))
    assert run_cli("verify", *cases).count("pass") == len(cases)
    shutil.rmtree(tmp_path)

"""Builds the documents for `check`, from the caller's inputs or synthetically."""

import math
import re
from collections.abc import Iterable, Mapping
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnx_import._errors import Error
from onnx_import._model import Model
from onnx_import._reference import Arrays
from onnx_import._types import Port

DOCUMENT_COUNT = 16
MAX_TABLE_SIZE = 1 << 30


def _is_ragged(value: ArrayLike) -> bool:
    return isinstance(value, list | tuple) and len({np.shape(item) for item in value}) > 1


def select_samples(inputs: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
    """Returns the inputs that are single arrays. The sizes of the others come from max_dims."""
    return {name: value for name, value in inputs.items() if not _is_ragged(value)}


def _split_rows(port: Port, value: Any) -> list[NDArray[Any]]:
    """Returns an array of the port's rank for each document in `value`."""
    if _is_ragged(value):
        return [row for item in value for row in _split_rows(port, item)]
    array = np.asarray(value)
    shape = [
        array.shape[axis - len(port.shape)] if axis in port.dynamic_axes else size
        for axis, size in enumerate(port.shape)
    ]
    if list(array.shape) == shape:
        return [array]
    rows = array.reshape(-1, *shape)
    return [rows[i, ...] for i in range(len(rows))]


def split_documents(model: Model, inputs: Mapping[str, ArrayLike]) -> list[Arrays]:
    """Returns one feed per row. Inputs that became constants are passed through unchanged."""
    model.score({port.name: inputs[port.name] for port in model.inputs if port.name in inputs})
    rows = {port.name: _split_rows(port, inputs[port.name]) for port in model.inputs}
    shared = {name: np.asarray(value) for name, value in inputs.items() if name not in rows}
    shared |= {name: value[0] for name, value in rows.items() if len(value) == 1}
    rows = {name: value for name, value in rows.items() if name not in shared}
    count = min((len(value) for value in rows.values()), default=1)
    if count == 0:
        raise Error("the inputs have no rows, so there is nothing to compare")
    return [shared | {name: value[i] for name, value in rows.items()} for i in range(count)]


def _scale_shape(port: Port, share: float) -> tuple[int, ...]:
    """Returns the port's shape with each dynamic axis at `share` of its upper bound."""
    return tuple(
        math.ceil(size * share) if axis in port.dynamic_axes else size
        for axis, size in enumerate(port.shape)
    )


def is_floating(port: Port) -> bool:
    return "float" in port.type or port.type == "double"


def _accepts_document(model: Model, document: Arrays) -> bool:
    try:
        model.score(document)
    except Error:
        return False
    return True


def _get_integer_range(model: Model, port: Port) -> tuple[int, int]:
    """Returns the inclusive range of values to sample for an integer input.

    An input that a run-time check or a narrow type bounds uses its non-negative valid range. Any
    other may be a mask, and uses at most {0, 1}.
    """
    checked_low, checked_high = model._get_checked_range(port.name)
    low = math.ceil(min(max(checked_low, 0), MAX_TABLE_SIZE))
    high = math.floor(max(checked_high, 0)) if checked_high < MAX_TABLE_SIZE else 1
    return low, max(low, high)


def generate_documents(model: Model, nodes: list[dict[str, Any]]) -> list[Arrays]:
    """Returns deterministic documents, with strings from the model's attributes."""
    random = np.random.default_rng(0)
    attributes = [value for node in nodes for value in node["attributes"].values()]
    strings = {string for text in attributes for string in re.findall(r'"([^"\\]*)"', text)}
    words = sorted(strings) or [""]

    def make_constant_document(number: int) -> Arrays:
        return {
            port.name: np.full(
                _scale_shape(port, 1 / DOCUMENT_COUNT),
                words[0] if port.type == "string" else number,
            )
            for port in model.inputs
        }

    valid = (
        make_constant_document(1)
        if _accepts_document(model, make_constant_document(1))
        else make_constant_document(0)
    )

    def generate_rows(port: Port) -> NDArray[Any]:
        shape = (DOCUMENT_COUNT, *port.shape)
        if port.type == "string":
            return random.choice(np.array(words, object), shape)
        if is_floating(port):
            return random.standard_normal(shape, np.float32)
        return random.integers(*_get_integer_range(model, port), shape, endpoint=True)

    columns = {port.name: generate_rows(port) for port in model.inputs}

    def make_index(row: int, shape: Iterable[int]) -> tuple[int | slice | EllipsisType, ...]:
        return (row, *(slice(size) for size in shape), ...)

    def select_document(index: int) -> Arrays:
        share = ((index + 1) / DOCUMENT_COUNT) ** 2
        return {
            port.name: columns[port.name][make_index(index, _scale_shape(port, share))]
            for port in model.inputs
        }

    documents = map(select_document, range(DOCUMENT_COUNT))
    return [document for document in documents if _accepts_document(model, document)] or [valid]

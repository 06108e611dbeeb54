"""The package's option and result types."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Options(TypedDict, total=False):
    """Import settings, which correspond to the command-line flags."""

    name: str
    dims: Mapping[str, int]
    shapes: Mapping[str, Sequence[int]]
    constants: Mapping[str, ArrayLike]
    # By pattern: a feature, one for each column, or a file with the column names.
    bindings: Mapping[str, str | Sequence[str] | os.PathLike[str]]
    outputs: Sequence[str] | Mapping[str, str]  # A mapping gives each output an alias.
    limits: Mapping[str, int]
    config: str | os.PathLike[str]
    samples: Mapping[str, ArrayLike]  # One row per document. They resolve unknown sizes.
    scoring_only: bool  # Keeps only the packed weights, so the model cannot be emitted.
    simd: str
    max_dims: Mapping[str, int]  # Upper bounds of the dimensions that may differ between documents.
    precision: Literal["float32", "int16"]
    threads: int


class Port(NamedTuple):
    """A model input or output. `shape` is for one document."""

    name: str
    type: str  # The ONNX name, such as "float" or "int64".
    shape: tuple[int, ...]
    batched: bool  # Whether axis 0 is a batch axis that has its default size of 1.
    per_query: bool
    features: tuple[str, ...]  # The rank features that an input is bound to.
    labels: tuple[str, ...]  # The column names of an output that the model makes a map.
    dynamic_axes: tuple[int, ...] = ()  # The axes for which `shape` has only an upper bound.


class WriteResult(NamedTuple):
    files: list[Path]
    summary: str
    usage: str  # For a rank profile: the required schema fields, and usage instructions.


class Agreement(NamedTuple):
    """The result of a successful `check`."""

    documents: int
    largest_error: float
    tolerance: float
    # The share of document pairs that the scores order as ONNX Runtime's do, or None if no output
    # is a score.
    ranking_agreement: float | None = None

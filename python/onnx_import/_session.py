"""A replacement for onnxruntime.InferenceSession."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from onnx_import import _native
from onnx_import._errors import Error
from onnx_import._model import ModelFile, Source, open_source
from onnx_import._types import Options

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class NodeArg(NamedTuple):
    """A model input or output, as ONNX Runtime describes it."""

    name: str
    type: str  # Such as "tensor(float)".
    shape: list[int | str | None]  # A dynamic size is its symbolic name, or None.


class SessionStatistics(NamedTuple):
    compile_count: int  # Including the attempts that failed.
    cached_plan_count: int


class _Declaration(NamedTuple):
    name: str
    type: str
    shape: list[int]
    dim_names: tuple[str, ...]
    labels: tuple[str, ...]
    label_type: str

    def make_node_arg(self) -> NodeArg:
        if self.labels:
            return NodeArg(self.name, f"seq(map({self.label_type},tensor({self.type})))", [])
        sizes = zip(self.shape, self.dim_names, strict=True)
        shape = [size if size >= 0 else name or None for size, name in sizes]
        return NodeArg(self.name, f"tensor({self.type})", shape)


class InferenceSession:
    """Runs a model on inputs of any valid shape. It is thread-safe.

    Of ONNX Runtime's arguments, only `sess_options.intra_op_num_threads` has an effect: it is the
    default for `threads`. The model always runs on the CPU. `options` are those of `load`.
    """

    def __init__(
        self,
        path_or_bytes: Source | ModelFile,
        sess_options: object = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        read_config_from_model: object = None,
        **options: Unpack[Options],
    ) -> None:
        del (
            providers,
            provider_options,
            disabled_optimizers,
            enable_fallback,
            read_config_from_model,
        )
        if (thread_count := getattr(sess_options, "intra_op_num_threads", 0)) > 0:
            options.setdefault("threads", thread_count)
        file, native = open_source(path_or_bytes, options)
        self._session = _native.Session(file._file, native)
        self._inputs, self._outputs = (
            [_Declaration(*fields) for fields in declarations]
            for declarations in self._session.describe()
        )
        self._output_indexes = {output.name: i for i, output in enumerate(self._outputs)}
        self._map_keys = {
            i: [label if output.label_type == "string" else int(label) for label in output.labels]
            for i, output in enumerate(self._outputs)
            if output.labels
        }

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: object = None,
    ) -> list[Any]:
        """Returns the arrays of `output_names`, or of all outputs if it is None or empty."""
        del run_options
        outputs = self._session.run(input_feed)
        for i, keys in self._map_keys.items():
            outputs[i] = [dict(zip(keys, row, strict=True)) for row in outputs[i].tolist()]
        if not output_names:
            return outputs
        try:
            return [outputs[self._output_indexes[name]] for name in output_names]
        except KeyError as error:
            names = ", ".join(map(repr, self._output_indexes))
            raise Error(f"the model has no output {error}; expected one of {names}") from None

    def get_inputs(self) -> list[NodeArg]:
        return [declaration.make_node_arg() for declaration in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [declaration.make_node_arg() for declaration in self._outputs]

    def get_providers(self) -> list[str]:
        return ["CPUExecutionProvider"]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {provider: {} for provider in self.get_providers()}

    def get_statistics(self) -> SessionStatistics:
        return SessionStatistics(*self._session.get_statistics())

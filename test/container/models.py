"""Makes the models and the tokenizer of the container tests."""

import json
import shutil
import struct
import urllib.request
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from support.command import ROOT
from support.models import parse_model

Weights = Callable[[str, tuple[int, ...]], NDArray[np.float32]]

WORDS = [first + second for first in "abcdefgh" for second in "aeiou"]
FIRST_WORD_ID = 104
VOCABULARY_SIZE = FIRST_WORD_ID + len(WORDS)
POSITION_COUNT = 160
# These map the hidden states `h` to the output.
HEADS = {
    "embedder": ("[batch, sequence, {width}] last_hidden_state", "last_hidden_state = Identity(h)"),
    "colbert": ("[batch, sequence, {width}] contextual", "contextual = Identity(h)"),
    "splade": (
        "[batch, sequence, {vocabulary_size}] logits",
        "decoder = Transpose(word_table) logits = MatMul(h, decoder)",
    ),
    "cross_encoder": (
        "[batch, 1] logits",
        """first = Gather<axis = 1>(h, zero) dense = Gemm<transB = 1>(first, pooler_w, pooler_b)
           pooled = Tanh(dense) logits = Gemm<transB = 1>(pooled, classifier_w, classifier_b)""",
    ),
    # The engine rejects a random operator.
    "rejected": (
        "[batch, sequence, {width}] last_hidden_state",
        """noise = RandomUniformLike<low = 0.0, high = 1e-12>(h)
           last_hidden_state = Add(h, noise)""",
    ),
}


def make_random_weights() -> Weights:
    random = np.random.default_rng(1)

    def get_weight(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        scale = shape[-1] ** -0.5 if len(shape) == 2 and "embeddings" not in name else 1
        return (scale * random.standard_normal(shape)).astype(np.float32)

    return get_weight


def read_safetensors(path: Path) -> Weights:
    data = path.read_bytes()
    (header_size,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + header_size])
    tensor_bytes = memoryview(data)[8 + header_size :]

    def get_weight(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        begin, end = header[name]["data_offsets"]
        return np.frombuffer(tensor_bytes[begin:end], np.float32).reshape(shape)

    return get_weight


def write_bert(
    path: Path,
    head: str,
    get_weight: Weights | None = None,
    *,
    width: int = 32,
    head_count: int = 2,
    layer_count: int = 1,
    vocabulary_size: int = VOCABULARY_SIZE,
    position_count: int = POSITION_COUNT,
) -> Path:
    """Writes a BERT model. `get_weight` receives the parameter names of transformers."""
    get_weight = get_weight or make_random_weights()
    weights = {
        "zero": np.int64(0),
        "start": np.array([0]),
        "mask_axes": np.array([1, 2]),
        "split_shape": np.array([0, 0, head_count, width // head_count]),
        "merge_shape": np.array([0, 0, width]),
        "one": np.float32(1),
        "half": np.float32(0.5),
        "root_two": np.float32(2**0.5),
        "lowest": np.finfo(np.float32).min,
        "head_scale": np.float32((width // head_count) ** -0.5),
    }
    lines = []

    def emit(operator: str, *operands: str) -> str:
        lines.append(f"v{len(lines)} = {operator}({', '.join(operands)})")
        return f"v{len(lines) - 1}"

    def add_weight(name: str, *shape: int) -> str:
        weights[f"w{len(weights)}"] = get_weight(f"bert.{name}", shape).T
        return f"w{len(weights) - 1}"

    def emit_linear(x: str, name: str, rows: int = width, columns: int = width) -> str:
        product = emit("MatMul", x, add_weight(f"{name}.weight", rows, columns))
        return emit("Add", product, add_weight(f"{name}.bias", rows))

    def emit_norm(x: str, residual: str, name: str) -> str:
        parameters = [add_weight(f"{name}.LayerNorm.{part}", width) for part in ("weight", "bias")]
        return emit("LayerNormalization<epsilon = 1e-12>", emit("Add", x, residual), *parameters)

    for table, size in {
        "word": vocabulary_size,
        "position": position_count,
        "token_type": 2,
    }.items():
        name = f"bert.embeddings.{table}_embeddings.weight"
        weights[f"{table}_table"] = get_weight(name, (size, width))
    inputs = ["input_ids", "attention_mask"]
    x = emit("Gather", "word_table", "input_ids")
    if head != "colbert":
        inputs.append("token_type_ids")
        x = emit("Add", x, emit("Gather", "token_type_table", "token_type_ids"))
    length = emit("Shape<start = 1>", "input_ids")
    x = emit_norm(x, emit("Slice", "position_table", "start", length), "embeddings")
    mask = emit("Unsqueeze", emit("Cast<to = 1>", "attention_mask"), "mask_axes")
    bias = emit("Mul", emit("Sub", "one", mask), "lowest")
    for index in range(layer_count):
        layer = f"encoder.layer.{index}"
        query, key, value = (
            emit(
                f"Transpose<perm = {[0, 2, 3, 1] if name == 'key' else [0, 2, 1, 3]}>",
                emit("Reshape", emit_linear(x, f"{layer}.attention.self.{name}"), "split_shape"),
            )
            for name in ("query", "key", "value")
        )
        logits = emit("Add", emit("Mul", emit("MatMul", query, key), "head_scale"), bias)
        context = emit("MatMul", emit("Softmax", logits), value)
        context = emit("Reshape", emit("Transpose<perm = [0, 2, 1, 3]>", context), "merge_shape")
        name = f"{layer}.attention.output"
        x = emit_norm(emit_linear(context, f"{name}.dense"), x, name)
        y = emit_linear(x, f"{layer}.intermediate.dense", rows=4 * width)
        gate = emit("Add", emit("Erf", emit("Div", y, "root_two")), "one")
        y = emit("Mul", emit("Mul", y, gate), "half")
        y = emit_linear(y, f"{layer}.output.dense", columns=4 * width)
        x = emit_norm(y, x, f"{layer}.output")
    if head == "cross_encoder":
        weights["pooler_w"] = get_weight("bert.pooler.dense.weight", (width, width))
        weights["pooler_b"] = get_weight("bert.pooler.dense.bias", (width,))
        weights["classifier_w"] = get_weight("classifier.weight", (1, width))
        weights["classifier_b"] = get_weight("classifier.bias", (1,))
    output, tail = HEADS[head]
    parameters = ", ".join(f"int64[batch, sequence] {name}" for name in inputs)
    output = output.format(width=width, vocabulary_size=vocabulary_size)
    body = "\n".join([*lines, f"h = Identity({x})", tail])
    return write_model(path, f"({parameters}) => (float{output}) {{ {body} }}", **weights)


def write_model(path: Path, text: str, **weights: object) -> Path:
    onnx.save(parse_model(text, **weights), path)
    return path


def write_tokenizer(path: Path) -> Path:
    """Writes a BERT tokenizer for WORDS. The id of "outside" exceeds the models' vocabulary."""
    special = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]"}
    tokens = [*(special.get(i, f"[unused{i}]") for i in range(FIRST_WORD_ID)), *WORDS, "outside"]
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 102], "cls": ["[CLS]", 101]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: index for index, token in enumerate(tokens)},
        },
    }
    path.write_text(json.dumps(tokenizer))
    return path


def make_text(word_count: int) -> str:
    return " ".join(np.random.default_rng(word_count).choice(WORDS, word_count))


def download_file(url: str) -> Path:
    path = ROOT / "build" / "models" / url.split("/", 3)[3]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        with urllib.request.urlopen(url) as response, partial.open("wb") as file:
            shutil.copyfileobj(response, file)
        partial.rename(path)
    return path


def write_minilm_cross_encoder(path: Path) -> Path:
    """Uses the published weights of cross-encoder/ms-marco-MiniLM-L6-v2."""
    repository = "https://huggingface.co/cross-encoder/ms-marco-MiniLM-L6-v2"
    weights = read_safetensors(download_file(f"{repository}/resolve/main/model.safetensors"))
    sizes = {"width": 384, "head_count": 12, "layer_count": 6, "position_count": 512}
    return write_bert(path, "cross_encoder", weights, vocabulary_size=30522, **sizes)


def format_tensor(values: object, cell_type: str = "float", dimensions: str = "d0 d1 d2") -> str:
    """Returns a Vespa tensor literal."""
    array = np.asarray(values)
    sizes = ",".join(f"{n}[{s}]" for n, s in zip(dimensions.split(), array.shape, strict=False))
    return f"tensor<{cell_type}>({sizes}):{array.tolist()}"


def format_tokens(tokens: object, size: int) -> str:
    """Returns the zero-padded tensor that Vespa's tokenizer produces."""
    array = np.asarray(tokens, np.int64)
    return format_tensor(np.pad(array, (0, size - len(array))))

"""Writes the trained models that `scripts/bench --text` measures, with a data set for each length.

pip install torch transformers onnx onnx-ir onnxruntime
python bench/export_text_models.py build/text-models
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import export_minilm
import onnx
import torch
from huggingface_hub import hf_hub_download
from make_models import write_inputs
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from transformers import AutoTokenizer, T5EncoderModel

EMBEDDER_NAME = "Xenova/all-MiniLM-L6-v2"
T5_NAME = "google-t5/t5-small"
LENGTHS = (16, 64, 128, 256, 512)


def write_case(directory: Path, model_path: str | Path, tokenizer_name: str, *texts: str) -> None:
    """The last of `texts` is repeated and truncated to each length."""
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(model_path, directory / "model.onnx")
    inputs = onnx.load(model_path).graph.input
    dimension = inputs[0].type.tensor_type.shape.dim[1].dim_param
    (directory / "case.json").write_text(json.dumps({"dims": {dimension: max(LENGTHS)}}))
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    for set_index, length in enumerate(LENGTHS):
        tokens = tokenizer(
            *([text] for text in (*texts[:-1], 8 * texts[-1])),
            truncation=True,
            max_length=length,
            return_token_type_ids=True,
            return_tensors="np",
        )
        feed = {value.name: tokens[value.name] for value in inputs}
        write_inputs(directory / f"test_data_set_{set_index}", feed)


def export_t5_encoder(path: Path) -> None:
    names = ["input_ids", "attention_mask"]
    example_inputs = {name: torch.ones(2, 24, dtype=torch.int64) for name in names}
    example_inputs["attention_mask"][0, -1] = 0  # Without padding, the trace would drop the mask.
    torch.onnx.export(
        T5EncoderModel.from_pretrained(T5_NAME).eval(),
        (),
        path,
        kwargs=example_inputs,
        input_names=names,
        output_names=["last_hidden_state"],
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in [*names, "last_hidden_state"]},
        opset_version=17,
        dynamo=False,
    )


def main(directory: Path, temporary: Path) -> None:
    embedder_path = hf_hub_download(EMBEDDER_NAME, "onnx/model.onnx")
    quantizer = MatMulNBitsQuantizer(onnx.load(embedder_path), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, temporary / "int4.onnx")
    embedders: dict[str, str | Path] = {
        "embedder": embedder_path,
        "embedder_int8": hf_hub_download(EMBEDDER_NAME, "onnx/model_quantized.onnx"),
        "embedder_int4": temporary / "int4.onnx",
    }
    for name, path in embedders.items():
        write_case(directory / name, path, EMBEDDER_NAME, export_minilm.PASSAGE)

    export_minilm.main(temporary)
    for suffix in ("", "_int8"):
        write_case(
            directory / f"cross_encoder{suffix}",
            temporary / f"minilm{suffix}" / "model.onnx",
            export_minilm.MODEL_NAME,
            export_minilm.QUERY,
            export_minilm.PASSAGE,
        )

    export_t5_encoder(temporary / "t5.onnx")
    write_case(directory / "t5_encoder", temporary / "t5.onnx", T5_NAME, export_minilm.PASSAGE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(sys.argv[1]), Path(temporary_directory))

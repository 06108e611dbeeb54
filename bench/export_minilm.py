"""Exports cross-encoder/ms-marco-MiniLM-L6-v2 as two cases, in float and in int8.

    pip install torch transformers onnx onnxruntime
    python bench/export_minilm.py build/minilm

In each case, data set 0 has 128 tokens, and data set 1 has 48 that are padded to 128.
"""

import json
import sys
from pathlib import Path

import torch
from make_models import write_inputs
from onnxruntime.quantization import QuantType, quantize_dynamic
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL_NAME = "cross-encoder/ms-marco-MiniLM-L6-v2"
TOKEN_COUNT = 128
INPUT_NAMES = ["input_ids", "attention_mask", "token_type_ids"]
QUERY = "why do leaves change colour in autumn"
PASSAGE = 4 * (
    "As the days shorten, a tree stops making chlorophyll and takes back what it can from its "
    "leaves. The green fades, and the yellow and orange pigments that were there all summer show. "
)


def write_case_data(directory: Path, **settings: float) -> Path:
    """Writes the data sets and case.json, and returns the path at which to save the model."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL_NAME)
    for set_index, length in enumerate((TOKEN_COUNT, 48)):
        tokens = tokenizer([QUERY], [PASSAGE], truncation="only_second", max_length=length)
        padded = tokenizer.pad(
            tokens, padding="max_length", max_length=TOKEN_COUNT, return_tensors="np"
        )
        write_inputs(
            directory / f"test_data_set_{set_index}", {name: padded[name] for name in INPUT_NAMES}
        )
    (directory / "case.json").write_text(
        json.dumps({"dims": {"sequence": TOKEN_COUNT}, **settings})
    )
    return directory / "model.onnx"


def main(directory: Path) -> None:
    float_path = write_case_data(directory / "minilm", atol=1e-4)
    example_inputs = {name: torch.ones(2, TOKEN_COUNT, dtype=torch.int64) for name in INPUT_NAMES}
    example_inputs["attention_mask"][0, -1] = (
        0  # Without any padding, the trace would drop the mask.
    )
    torch.onnx.export(
        AutoModelForSequenceClassification.from_pretrained(MODEL_NAME).eval(),
        (),
        float_path,
        kwargs=example_inputs,
        input_names=INPUT_NAMES,
        output_names=["logits"],
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in INPUT_NAMES},
        opset_version=17,
        dynamo=False,
    )
    # One activation that rounds differently changes a quantised logit by a few times 0.01.
    quantized_path = write_case_data(directory / "minilm_int8", atol=0.07, rtol=0)
    quantize_dynamic(float_path, quantized_path, weight_type=QuantType.QInt8)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The components outside a container: invalid configs, and all of the OnnxEvaluator interface."""

import pytest

from container import jvm
from container.models import POSITION_COUNT, format_tensor, write_model

CLASSIFIER = {
    "model": "classifier.onnx",
    "output": "probabilities",
    "outputIndex": 1,
    "inputs": {"user": "query(user)", "item": "attribute(item)", "signals": "[a, b, c]"},
}


def replace_input(**inputs):
    inputs = CLASSIFIER["inputs"] | inputs
    return CLASSIFIER | {
        "inputs": {name: text for name, text in inputs.items() if text is not None}
    }


def make_cross_encoder_config(length):
    functions = {
        "input_ids": "tokenInputIds",
        "token_type_ids": "tokenTypeIds",
        "attention_mask": "tokenAttentionMask",
    }
    inputs = {name: f"{function}({length}, query(q), d)" for name, function in functions.items()}
    return {"model": "cross_encoder.onnx", "inputs": inputs}


# Maps a part of the expected message to the config.
INVALID_CONFIGS = {
    "missing é😀.onnx": CLASSIFIER | {"model": "missing é😀.onnx"},
    "tokenizer.json": CLASSIFIER | {"model": "tokenizer.json"},
    "RandomUniformLike": make_cross_encoder_config(8) | {"model": "rejected.onnx"},
    '["logits", "probabilities"]; select one with <output>': CLASSIFIER | {"output": ""},
    '"unknown"': CLASSIFIER | {"output": "unknown"},
    "has 2 elements for each hit; select": CLASSIFIER | {"outputIndex": -1},
    "with an <outputIndex> below that": CLASSIFIER | {"outputIndex": 2},
    'input "item" has no value': replace_input(item=None),
    '<inputs> has the key "extra"': replace_input(extra="a"),
    'input "item": unbalanced brackets': replace_input(item="attribute(item"),
    "enclose a list in [ and ]": replace_input(signals="a, b, c"),
    'got "attribute(a)*2"; define any': replace_input(item="attribute(a) * 2"),
    'got "query(a)+query(b)"': replace_input(item="query(a) + query(b)"),
    'match feature, got ""': replace_input(signals="[]"),
    "too few arguments": replace_input(item="tokenInputIds(4)"),
    'expected a length from 1 to 1048576, got "-1"': make_cross_encoder_config(-1),
    "rejects the token sequences": make_cross_encoder_config(POSITION_COUNT + 1),
}
ELEMENT_TYPES = ["float", "double", "float16", "bfloat16", "int8", "int16", "int32", "int64"]


@pytest.fixture(scope="module")
def results(model_directory):
    calls = {name: {"action": "construct", **config} for name, config in INVALID_CONFIGS.items()}
    calls["valid"] = {"action": "construct", **make_cross_encoder_config(POSITION_COUNT)}
    for name in ELEMENT_TYPES:
        text = f"""({name}[batch, 3] "x:0", float bias) => ({name}[3, batch] "y/0", float z) {{
                     "y/0" = Transpose("x:0") z = Neg(bias) }}"""
        call = {
            "model": write_model(model_directory / f"{name}.onnx", text),
            "inputs": {"x_0": format_tensor([[1, -2.5, 3], [100, 0.3, -7]]), "bias": "{1.5}"},
        }
        calls[name] = {"action": "evaluate", **call}
        calls[f"{name} built-in"] = {"action": "evaluateBuiltIn", **call}
    calls["missing input"] = calls["float"] | {"inputs": {"bias": "{1.5}"}}
    calls["expired"] = calls["float"] | {"timeoutNanos": 0}
    calls["not expired"] = calls["float"] | {"timeoutNanos": 10**12}
    ones = format_tensor([[1] * 100])
    calls["close"] = {
        "action": "closeDuringCalls",
        "model": "wide.onnx",
        "inputs": dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], ones),
    }
    options = [*jvm.SHORT_RUN_OPTIONS, "-Xcheck:jni"]
    environment = {**jvm.ENVIRONMENT, "LC_ALL": "C.UTF-8"}
    bundle = jvm.build_development_jar()
    return jvm.run_program(bundle, "DirectCalls", calls, model_directory, options, environment)


@pytest.mark.parametrize("expected_message", INVALID_CONFIGS)
def test_invalid_config_fails_construction(results, expected_message):
    assert results["valid"] == "reranker"
    assert results[expected_message].startswith("java.lang.IllegalArgumentException: reranker: ")
    assert expected_message in results[expected_message]


@pytest.mark.parametrize("element_type", ELEMENT_TYPES)
def test_names_types_and_values_equal_built_in_runtime(results, element_type):
    assert isinstance(results[element_type], list)
    assert results[element_type] == results[f"{element_type} built-in"]


def test_rejects_missing_input(results):
    assert "expected the inputs [x:0, bias], got [bias]" in results["missing input"]


def test_applies_timeout(results):
    assert results["expired"].startswith("com.yahoo.language.process.TimeoutException")
    assert results["not expired"] == results["float"]


def test_closing_lets_running_calls_finish(results):
    assert results["close"] == ["java.lang.IllegalStateException: the model is closed"] * 4

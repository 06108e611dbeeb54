"""The operators of ai.onnx.ml other than trees, against ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from onnx.numpy_helper import from_array

from support.models import verify_model
from support.oracle import OracleCase, RandomGenerator, RuntimeInput, make_node_case

generator = RandomGenerator()
X = RuntimeInput(generator.sample_floats(20, 4))
STRINGS = RuntimeInput(np.array([["b", "?", ""], ["a", "é", "b"]], object))
INTEGERS = RuntimeInput(np.array([[3, 0, -2], [7, 3, 2**40]]))
NAN_FEATURES = RuntimeInput(np.array([[1.5, np.nan, -2], [0, 0, 0], [np.nan, 3, 1.5]], np.float32))
SIGNED_FEATURES = RuntimeInput(np.array([[-4, 2, 1], [-4, -2, -1], [0, 0, 0]], np.float32))


def make_ml_case(op: str, *inputs: Any, version: int = 4, **attributes: Any) -> OracleCase:
    outputs = "label,scores" if op.endswith("Classifier") else "y"
    return make_node_case(
        "ai.onnx.ml." + op, *inputs, outputs=outputs, version=version, **attributes
    )


def sample_weights(count: int, scale: float = 1) -> list[float]:
    return [float(x) for x in generator.sample_floats(count) * scale]


def make_linear_attributes(row_count: int) -> dict[str, Any]:
    """Keeps the scores in (0, 1), the domain of PROBIT."""
    return {"coefficients": sample_weights(4 * row_count, 0.03), "intercepts": [0.3] * row_count}


def make_single_row_classifier(transform: str) -> OracleCase:
    weights = {"coefficients": sample_weights(4), "intercepts": [0.1]}
    return make_ml_case(
        "LinearClassifier", X, **weights, classlabels_ints=[4, 2], post_transform=transform
    )


def make_kernel_attributes(
    kernel_type: str, vector_count: int, degree: float = 3
) -> dict[str, Any]:
    return {
        "kernel_type": kernel_type,
        "kernel_params": [0.2, 0.5, float(degree)],
        "support_vectors": sample_weights(4 * vector_count),
    }


def make_svc(
    class_count: int, kernel_type: str = "RBF", probabilities: bool = False, **attributes: Any
) -> OracleCase:
    vector_counts = [2, 3, 1, 4, 2][:class_count]
    pair_count = class_count * (class_count - 1) // 2
    if probabilities:
        attributes |= {
            "prob_a": sample_weights(pair_count, 4),
            "prob_b": sample_weights(pair_count),
        }
    return make_ml_case(
        "SVMClassifier",
        X,
        vectors_per_class=vector_counts,
        coefficients=sample_weights((class_count - 1) * sum(vector_counts)),
        rho=sample_weights(pair_count, 0.2),
        classlabels_ints=list(range(10, 10 + class_count)),
        **make_kernel_attributes(kernel_type, sum(vector_counts)),
        **attributes,
    )


def make_svr(kernel_type: str, degree: float = 3, **attributes: Any) -> OracleCase:
    return make_ml_case(
        "SVMRegressor",
        X,
        n_supports=5,
        coefficients=sample_weights(5),
        rho=[0.1],
        **make_kernel_attributes(kernel_type, 5, degree),
        **attributes,
    )


CASES = {
    **{
        f"linear classifier {transform}": make_ml_case(
            "LinearClassifier",
            X,
            **make_linear_attributes(3),
            classlabels_strings=["a", "b", "c"],
            post_transform=transform,
        )
        for transform in ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
    },
    "one row for two classes": make_single_row_classifier("LOGISTIC"),
    "linear regressor": make_ml_case(
        "LinearRegressor", X, **make_linear_attributes(2), targets=2, post_transform="SOFTMAX"
    ),
    "linear regressor on rank 1": make_ml_case(
        "LinearRegressor", RuntimeInput(generator.sample_floats(4)), coefficients=sample_weights(4)
    ),
    **{
        f"svr {kernel_type}": make_svr(kernel_type)
        for kernel_type in ["LINEAR", "POLY", "RBF", "SIGMOID"]
    },
    **{f"svr of degree {degree}": make_svr("POLY", degree) for degree in [2.0, 5.0]},
    "one-class svm": make_svr("RBF", one_class=1),
    "primal svr": make_ml_case(
        "SVMRegressor", X, coefficients=sample_weights(4), rho=[0.1], kernel_params=[0.0] * 3
    ),
    **{f"svc with {n} classes": make_svc(n, "POLY") for n in [2, 3, 4]},
    **{f"logistic svc with {n} classes": make_svc(n, post_transform="LOGISTIC") for n in [2, 4]},
    **{f"svc probabilities with {n} classes": make_svc(n, probabilities=True) for n in [2, 3, 5]},
    "primal svc": make_ml_case(
        "SVMClassifier",
        X,
        coefficients=sample_weights(12),
        rho=[0.1],
        kernel_params=[0.0] * 3,
        classlabels_ints=[0, 1, 2],
    ),
    "scaler": make_ml_case("Scaler", X, offset=sample_weights(4), scale=sample_weights(4)),
    "scaler of integers": make_ml_case("Scaler", INTEGERS, offset=[0.5], scale=[3.0]),
    "scaler of doubles": make_ml_case(
        "Scaler", RuntimeInput(np.array([2**30 + 0.5])), offset=[2.0**30], scale=[3.0]
    ),
    "imputer of NaN": make_ml_case(
        "Imputer", NAN_FEATURES, imputed_value_floats=sample_weights(3), replaced_value_float=np.nan
    ),
    "imputer of a number": make_ml_case(
        "Imputer", NAN_FEATURES, imputed_value_floats=[9.0], replaced_value_float=1.5
    ),
    "imputer of integers": make_ml_case(
        "Imputer", INTEGERS, imputed_value_int64s=[4, 5, 6], replaced_value_int64=3
    ),
    **{
        f"normalizer {norm}": make_ml_case("Normalizer", SIGNED_FEATURES, norm=norm)
        for norm in ["MAX", "L1", "L2"]
    },
    "binarizer": make_ml_case("Binarizer", SIGNED_FEATURES, threshold=1.0),
    "one-hot strings": make_ml_case("OneHotEncoder", STRINGS, cats_strings=["a", "b", "é"]),
    "one-hot integers": make_ml_case("OneHotEncoder", INTEGERS, cats_int64s=[7, 2**40, 3]),
    "one-hot of duplicate categories": make_ml_case(
        "OneHotEncoder", INTEGERS, cats_int64s=[3, 7, 3]
    ),
    "one-hot truncates": make_ml_case(
        "OneHotEncoder", RuntimeInput(generator.sample_floats(9) * 2), cats_int64s=[-1, 0, 1]
    ),
    "mapper from strings": make_ml_case(
        "CategoryMapper",
        STRINGS,
        cats_strings=["a", "b"],
        cats_int64s=[3, 7],
        default_int64=-5,
        default_string="none",
    ),
    "mapper to strings": make_ml_case(
        "CategoryMapper",
        INTEGERS,
        cats_strings=["a", "b"],
        cats_int64s=[3, 7],
        default_int64=-5,
        default_string="none",
    ),
    "version 1 encoder from strings": make_ml_case(
        "LabelEncoder", STRINGS, version=1, classes_strings=["a", "b"]
    ),
    "version 1 encoder to strings": make_ml_case(
        "LabelEncoder", INTEGERS, version=1, classes_strings=["a", "b"]
    ),
    "encoder of NaN": make_ml_case(
        "LabelEncoder", NAN_FEATURES, keys_floats=[np.nan, 1.5], values_strings=["a", "b"]
    ),
    "encoder to floats": make_ml_case(
        "LabelEncoder",
        STRINGS,
        version=2,
        keys_strings=["b", ""],
        values_floats=[np.inf, 0.1],
        default_float=np.nan,
    ),
    "encoder of many keys": make_ml_case(
        "LabelEncoder",
        RuntimeInput(np.array([f"w{i}" for i in range(700)], object)),
        keys_strings=[f"w{2 * i}" for i in range(300)],
        values_int64s=list(range(300)),
    ),
    "encoder with tensors": make_ml_case(
        "LabelEncoder",
        INTEGERS,
        keys_tensor=from_array(np.array([3, -2])),
        values_tensor=from_array(np.array([0.1, 0.2])),
        default_tensor=from_array(np.array([0.3])),
    ),
    "extractor": make_ml_case(
        "ArrayFeatureExtractor", STRINGS, RuntimeInput(np.array([[2, 0], [0, 1]]))
    ),
    "extractor from rank 1": make_ml_case(
        "ArrayFeatureExtractor", generator.sample_floats(5), RuntimeInput(np.array([4, 1]))
    ),
    "vectorizer": make_ml_case(
        "FeatureVectorizer",
        NAN_FEATURES,
        SIGNED_FEATURES,
        SIGNED_FEATURES,
        inputdimensions=[2, 5, 3],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(tmp_path: Path, name: str) -> None:
    CASES[name].verify_outputs(tmp_path)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX"])
def test_single_row_binary_classifier_matches_reference_evaluator(
    tmp_path: Path, transform: str
) -> None:
    case = make_single_row_classifier(transform)
    verify_model(tmp_path, case.model, case.feeds)


def test_svm_probabilities_are_nan_for_missing_feature(tmp_path: Path) -> None:
    case = make_svc(3, probabilities=True)
    x = X.value.copy()
    x[0, 1] = np.nan
    labels, probabilities = OracleCase(case.model, {"x0": x}).run_onnx_runtime()
    probabilities[0] = np.nan
    verify_model(tmp_path, case.model, {"x0": x}, [labels, probabilities], atol=1e-5)


ERROR_CASES = {
    "none of the categories": make_ml_case(
        "OneHotEncoder", STRINGS, cats_strings=["a", "b"], zeros=0
    ),
    "with keys of type int64": make_ml_case("OneHotEncoder", STRINGS, cats_int64s=[1]),
    "magnitude 2^53 or more": make_ml_case("OneHotEncoder", INTEGERS, cats_int64s=[2**53 + 1]),
    "out of range": make_ml_case("ArrayFeatureExtractor", X, RuntimeInput(np.array([-1]))),
    '"scale" must have 4 values': make_ml_case("Scaler", X, offset=[0.0], scale=sample_weights(3)),
    '"coefficients" must have 8 values': make_ml_case(
        "LinearRegressor", X, **make_linear_attributes(1), targets=2
    ),
    '"rho" must have 3 values': make_ml_case(
        "SVMClassifier",
        X,
        vectors_per_class=[1] * 3,
        coefficients=sample_weights(6),
        rho=[0.0],
        classlabels_ints=[0, 1, 2],
    ),
    "2 keys and 1 values": make_ml_case(
        "LabelEncoder", STRINGS, keys_strings=["a", "b"], values_int64s=[1]
    ),
    "2 labels for 4 classes": make_ml_case("ZipMap", X, classlabels_int64s=[0, 1]),
}


@pytest.mark.parametrize("message", ERROR_CASES)
def test_rejects_invalid_node(tmp_path: Path, message: str) -> None:
    assert message in ERROR_CASES[message].capture_error(tmp_path)

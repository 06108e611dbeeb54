"""Compares Vespa's results with ONNX's, for the emitted expressions, for the expressions that the
config model derives from a profile, and for a `.model`."""

import json
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnxruntime
import pytest

from support.cases import Case, find_archive_cases, find_package_cases, find_shared_models
from support.command import CLI_PATH, CommandError
from vespa import models
from vespa.application import FORMATS, ImportedModel, import_in_format
from vespa.reference import VespaClient, VespaError

# The two container formats load slowly, so the large suites test them only in the full run.
QUICK_FORMATS = [
    name if name in ("json", "profile") else pytest.param(name, marks=pytest.mark.full)
    for name in FORMATS
]


# In a `.model`, each of their 128 loop iterations needs several functions.
CASES_EXCEEDING_MODEL_DEPTH = [
    "test_logcumsumexp_bfloat16_expanded",
    "test_logcumsumexp_float16_expanded",
]


def check_case(vespa: VespaClient, imported: ImportedModel, case: Case, data_set: Path) -> None:
    documents = imported.split_documents(case.load_tensors(data_set, "input"))
    tolerances = case.settings["rtol"], case.settings["atol"]
    imported.assert_outputs(vespa, documents, case.load_tensors(data_set, "output"), *tolerances)


@pytest.mark.parametrize("output_format", FORMATS)
@pytest.mark.parametrize("make_ranker", models.FACTORIES)
def test_synthetic_models(
    vespa: VespaClient, tmp_path: Path, make_ranker: Callable[[], models.Ranker], output_format: str
) -> None:
    ranker = make_ranker()
    imported = import_in_format(output_format, tmp_path / "out", ranker.save(tmp_path))
    imported.assert_outputs(
        vespa, imported.split_documents(ranker.inputs), ranker.compute_outputs()
    )


@pytest.mark.parametrize(("output_format", "threshold_count"), [("profile", 9999), ("global", 20)])
def test_large_forest_of_doubles(
    vespa: VespaClient, tmp_path: Path, output_format: str, threshold_count: int
) -> None:
    ranker = models.make_double_forest(190, 8, threshold_count)
    imported = import_in_format(output_format, tmp_path / "out", ranker.save(tmp_path))
    assert any("_rank" in function["name"] for function in imported.manifest["functions"])
    session = onnxruntime.InferenceSession(ranker.proto.SerializeToString())
    outputs = {"score": session.run(None, ranker.inputs)[0]}
    imported.assert_outputs(vespa, imported.split_documents(ranker.inputs), outputs)


@pytest.mark.parametrize("output_format", FORMATS)
def test_special_characters_in_names_are_escaped(
    vespa: VespaClient, tmp_path: Path, output_format: str
) -> None:
    ranker = models.make_mlp()
    outputs = ranker.compute_outputs()
    special_characters = '"}\n\r# {\\u000a ../\x1b[2J \u2028 å😀'
    graph = ranker.proto.graph
    for node in graph.node:
        node.name = special_characters
        node.input[:] = [name + special_characters for name in node.input]
        node.output[:] = [name + special_characters for name in node.output]
    for value in [*graph.input, *graph.output, *graph.initializer]:
        value.name += special_characters
    imported = import_in_format(
        output_format, tmp_path / "out", ranker.save(tmp_path), "--name", special_characters
    )
    documents = imported.split_documents({"x" + special_characters: ranker.inputs["x"]})
    imported.assert_outputs(vespa, documents, {"score" + special_characters: outputs["score"]})


@pytest.mark.parametrize("output_format", QUICK_FORMATS)
@pytest.mark.parametrize("case", find_shared_models(), ids=lambda case: case.name)
def test_shared_models(vespa: VespaClient, tmp_path: Path, case: Case, output_format: str) -> None:
    flags = [f"--dim={name}={size}" for name, size in case.settings["dims"].items()]
    if output_format != "model":
        flags += [f"--bind={name}=query({name})" for name in case.settings["query_inputs"]]
    imported = import_in_format(output_format, tmp_path / "out", case.model_path, *flags)
    data_sets = case.data_sets
    if case.settings["family"] == "transformer":
        # Java needs seconds per document, so each format gets one single-document data set.
        data_sets = [data_sets[output_format == "profile"]]
    for data_set in data_sets:
        check_case(vespa, imported, case, data_set)


@pytest.fixture(scope="module")
def pool() -> Iterator[ThreadPoolExecutor]:
    with ThreadPoolExecutor(2) as executor:
        yield executor


@pytest.fixture(scope="module")
def passing_cases() -> list[tuple[Case, list[str]]]:
    """Returns the node tests that the engine passes, each with its inputs that determine a shape.

    The conformance suite covers the rest.
    """
    cases = list({case.name: case for case in find_package_cases() + find_archive_cases()}.values())
    command = [CLI_PATH, "verify", "--json", *(case.directory for case in cases)]
    reports = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    return [
        (case, report.get("specialized_inputs", []))
        for case, report in zip(cases, reports, strict=True)
        if report["result"] == "pass"
    ]


@pytest.mark.parametrize("output_format", QUICK_FORMATS)
def test_onnx_node_tests(
    vespa: VespaClient,
    tmp_path: Path,
    pool: ThreadPoolExecutor,
    passing_cases: list[tuple[Case, list[str]]],
    output_format: str,
) -> None:
    def import_case(case: Case, constant_inputs: list[str]) -> ImportedModel:
        data_set = case.data_sets[0]
        flags = [
            f"--const={name}={data_set}/input_{k}.pb"
            for k, name in enumerate(case.load_tensors(data_set, "input"))
            if name in constant_inputs
        ]
        return import_in_format(
            output_format, tmp_path / case.name, case.model_path, "--data", data_set, *flags
        )

    failures, depth_failures = [], []
    for case, imported in [
        (case, pool.submit(import_case, case, inputs)) for case, inputs in passing_cases
    ]:
        try:
            check_case(vespa, imported.result(), case, case.data_sets[0])
        except (AssertionError, CommandError, VespaError) as error:
            if isinstance(error, CommandError) and "Vespa supports at most 256" in str(error):
                depth_failures.append(case.name)
            elif "Vespa has no empty tensor" not in str(error):
                failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)
    assert depth_failures == (CASES_EXCEEDING_MODEL_DEPTH if output_format == "model" else [])
    assert len(passing_cases) >= 1500

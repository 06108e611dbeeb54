"""Builds each fuzzer's seed corpus from the files that the tests write.

python -m fuzz.seeds TEST_OUTPUT_DIRECTORY CORPUS_DIRECTORY
"""

import contextlib
import hashlib
import json
import shutil
import sys
from pathlib import Path

import onnx
import onnxruntime

from support.cases import find_package_cases
from support.command import ROOT, run_cli

MAX_SEED_BYTES = 20_000

EXPRESSIONS = [
    'if(s in [1,2.5,"a"],-s^2,!s>=3)||max(s,1e-3)~=bit(9,3)%hamming(s,-1)',
    "reduce(t*m,sum,a)+reduce(m,median)*reduce(u,count,b)",
    "map(t,f(v)(if(v<0,elu(v),sigmoid(v))))",
    "merge(m,join(m,u{c:0},f(a,b)(ldexp(a,b))),f(a,b)(atan2(a,b)))",
    "concat(rename(m,(a,b),(b,a)),s,c){c:(s-1)}",
    "tensor<float>(i[3],j[2])(m{a:((i*2+j)%3),b:(t{a:(i/2)})})",
    "tensor(x[2],y[2]):[[s,1],[t{a:1},reduce(m,max)]]*tensor(x[2]):{{x:1}:s}",
    "map_subspaces(cell_cast(m,bfloat16),f(v)(cell_order(v,min)))",
    "if(t{a:0}<1,if(!(s>=2),0.5,1),2)+if(t{a:1} in [3],4,if(s<=1,5,6))",
]


def freeze_integer_inputs(case):
    """Serializes the model with int64 and bool inputs as initializers, so shapes get mutated."""
    model = onnx.load(case.model_path)
    for value, path in zip(
        model.graph.input, sorted(case.data_sets[0].glob("input_*.pb")), strict=False
    ):
        if value.type.tensor_type.elem_type in (onnx.TensorProto.INT64, onnx.TensorProto.BOOL):
            model.graph.initializer.add().CopyFrom(onnx.load_tensor(path))
            model.graph.initializer[-1].name = value.name
    return model.SerializeToString()


def main(test_output_directory, corpus_directory):
    def add_seed(fuzzer, data):
        if len(data) <= MAX_SEED_BYTES:
            (corpus_directory / fuzzer).mkdir(parents=True, exist_ok=True)
            (corpus_directory / fuzzer / hashlib.sha1(data).hexdigest()).write_bytes(data)

    for text in EXPRESSIONS:
        add_seed("expression", text.encode())
    for case in find_package_cases():
        add_seed("onnx", freeze_integer_inputs(case))
    for flags in ([], ["--tbf"]):
        run_cli(
            ROOT / "examples/ranker.onnx",
            "--emit=json",
            "--bind=query=query(q)",
            "-o",
            test_output_directory / f"example{len(flags)}",
            *flags,
        )

    def find_small_files(pattern):
        return sorted(
            path
            for path in test_output_directory.rglob(pattern)
            if path.is_file() and path.stat().st_size < MAX_SEED_BYTES
        )

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(test_output_directory / "converted.ort")
    for index, path in enumerate(find_small_files("*.onnx")):
        add_seed("onnx", path.read_bytes())
        # Many models are intentionally invalid. Import first: ONNX Runtime hangs on some of them.
        with contextlib.suppress(Exception):
            run_cli(
                path,
                "--emit=json",
                f"--name=m{index}",
                "-o",
                test_output_directory / f"emitted{index}",
            )
            onnxruntime.InferenceSession(path, options)
            add_seed("ort", (test_output_directory / "converted.ort").read_bytes())
    for path in find_small_files("manifest.json"):
        with contextlib.suppress(ValueError, OSError):
            add_seed("manifest", json.dumps(json.loads(path.read_bytes())).encode())
            shutil.copytree(
                path.with_name("constants"),
                corpus_directory / "constants",
                dirs_exist_ok=True,
                symlinks=True,
            )
    for pattern in ("input_0.pb", "*.npy", "*.json", "*.lz4", "*.tbf"):
        for path in find_small_files(pattern)[:300] + list(
            test_output_directory.glob(f"example*/constants/{pattern}")
        ):
            add_seed("tensor_file", path.read_bytes())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

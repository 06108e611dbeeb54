"""Compiles c_api_test.c as C99, and runs it on the models that it expects."""

import subprocess
from pathlib import Path

import onnx

from support.command import CLI_PATH, ROOT
from support.models import parse_model, to_float32


def make_lookup_model(identity):
    """`identity` are nodes that compute `values`, equal to `product`."""
    return parse_model(
        f"""(float[1,1] weight, int64[batch,length] ids) => (values, sum) {{
          rows = Gather(table, ids)
          product = Mul(rows, weight)
          {identity}
          sum = ReduceSum(values, one) }}""",
        table=to_float32([10, 20, 30]),
        one=[1],
    )


# A pooling window requires a static length.
STATIC_IDENTITY = """
    channels = Unsqueeze(product, one)
    pooled = MaxPool<kernel_shape=[1]>(channels)
    values = Squeeze(pooled, one)"""
MODELS = {
    "lookup": make_lookup_model("values = Identity(product)"),
    "lookup_static": make_lookup_model(STATIC_IDENTITY),
    "strings": parse_model("(string[batch] x) => (y) { y = Identity(x) }"),
    "random": parse_model("(float[batch] x) => (y) { y = RandomNormalLike(x) }"),
}


def test_c_api(tmp_path):
    for name, proto in MODELS.items():
        onnx.save(proto, tmp_path / f"{name}.onnx")
    (tmp_path / "config.json").write_text('{"precision": "int3"}')
    library_directory = Path(CLI_PATH).parent
    compiler = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    flags = [f"-I{ROOT}/api/include", f"-L{library_directory}", f"-Wl,-rpath,{library_directory}"]
    source = Path(__file__).parent / "c_api_test.c"
    subprocess.run([*compiler, source, *flags, "-lonnx_import"], cwd=tmp_path, check=True)
    subprocess.run(["./a.out"], cwd=tmp_path, check=True)

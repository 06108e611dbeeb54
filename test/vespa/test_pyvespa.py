"""Adds models to a package of the real pyvespa, and deploys its zip file to the config model."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from numpy.testing import assert_allclose

import onnx_import
from vespa import models
from vespa.reference import VespaClient

# pyvespa's package is also called `vespa`, so it runs in another process.
SCRIPT = """
import copy
import onnx_import
from vespa.package import ApplicationPackage, Field, RankProfile

package = ApplicationPackage("doc", include_files=[("wide.onnx", "extra/mine")])
package.schema.add_rank_profile(
    RankProfile("mine", inherits="mlp", first_phase="mlp_score_scalar")
)
onnx_import.add_to_pyvespa(package, "wide.onnx", name="mlp", bindings={"x": "attribute(e)"})
earlier = copy.deepcopy(package)
package.schema.add_fields(Field("e", "tensor<float>(d0[1],d1[4])", indexing=["attribute"]))
onnx_import.add_to_pyvespa(package, "narrow.onnx", name="mlp")
onnx_import.check(package)
package.to_zipfile("app.zip")
earlier.to_zipfile("earlier.zip")
"""


def test_adds_and_updates_model(vespa: VespaClient, tmp_path: Path) -> None:
    models.make_mlp(width=300).save(tmp_path, "wide")
    ranker = models.make_mlp()
    ranker.save(tmp_path, "narrow")
    environment = os.environ | {"PYTHONPATH": str(Path(onnx_import.__file__).parent.parent)}
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, check=True)

    with zipfile.ZipFile(tmp_path / "earlier.zip") as archive:
        assert b"d1[300]" in archive.read("schemas/doc/mlp.profile")
    with zipfile.ZipFile(tmp_path / "app.zip") as archive:
        names = archive.namelist()
        archive.extractall(tmp_path / "app")
    profile = (tmp_path / "app" / "schemas" / "doc" / "mlp.profile").read_text()
    assert "extra/mine" in names and len(set(names)) == len(names)
    assert all(name in profile for name in names if "doc.mlp_" in name)

    target = {"application": tmp_path / "app", "schema": "doc", "profile": "mine"}
    documents = [{"attribute(e)": row} for row in ranker.inputs["x"]]
    scores = vespa.evaluate(target, documents, ["firstphase"])["firstphase"]
    assert_allclose(scores, ranker.compute_outputs()["score"].ravel(), rtol=1e-5)

"""Migration of a Vespa application."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from onnx_import import _native


class MigratedUse(NamedTuple):
    """A reference to a model, an embedder, an unused `onnx-model`, or an earlier import."""

    location: str
    owner: str  # The rank profile, or the id of the embedder.
    use: str
    route: Literal["unchanged", "expressions", "bundle"]
    speedup: float | None  # The estimate for `route`, against ONNX Runtime.
    reason: str


class Migration(NamedTuple):
    uses: list[MigratedUse]
    changed_files: list[str]  # Relative to the package.
    diff: str
    table: str  # What `onnx-import migrate` prints.


def migrate(
    application: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    bundle: str | os.PathLike[str] | None = None,
    force: bool = False,
    limits: Mapping[str, int] | None = None,
) -> Migration:
    """Writes a copy of `application` with faster models. Without `output`, only reports."""
    text, table = _native.migrate(
        Path(application),
        None if output is None else Path(output),
        None if bundle is None else Path(bundle),
        force,
        dict(limits or {}),
    )
    report = json.loads(text)
    uses = [MigratedUse(**use) for use in report["uses"]]
    return Migration(uses, report["changed_files"], report["diff"], table)

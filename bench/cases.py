"""Benchmark cases: directories in ONNX's test layout, each with an optional case.json."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parent.parent
SHARED_MODELS = ROOT.parent / "shared" / "models"
GENERATED_MODELS = ROOT / "build" / "bench-models"

# Enough distinct documents that the branch predictor cannot learn a forest's paths.
FOREST_DOCUMENT_COUNT = 1000


@dataclass(frozen=True)
class Case:
    name: str
    model_path: Path
    data_set: Path
    settings: dict[str, Any]

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """`directory` is one data set, or a case, of which the largest data set is used."""
        if directory.name.startswith("test_data_set_"):
            data_set, directory = directory, directory.parent
            name = f"{directory.name}, set {data_set.name.rpartition('_')[2]}"
        else:
            data_set = max(sorted(directory.glob("test_data_set_*")), key=_count_input_bytes)
            name = directory.name
        settings_path = directory / "case.json"
        settings = json.loads(settings_path.read_text()) if settings_path.exists() else {}
        return cls(name, _find_model_files(directory)[0], data_set, settings)

    @property
    def is_forest(self) -> bool:
        return self.settings.get("family") == "trees"

    def make_request(self) -> dict[str, Any]:
        """Returns the fields of a bench/compare request that describe this case."""
        return {
            "model": str(self.model_path),
            "data_set": str(self.data_set),
            "inputs": [str(path) for path in sorted(self.data_set.glob("input_*.pb"))],
            "dims": self.settings.get("dims", {}),
            "query_inputs": self.settings.get("query_inputs", []),
            "rtol": self.settings.get("rtol", 1e-4),
            "atol": self.settings.get("atol", 1e-5),
            "rows_coupled": "rows_coupled" in self.settings,
            "synthetic_document_count": FOREST_DOCUMENT_COUNT if self.is_forest else 0,
        }


def _count_input_bytes(data_set: Path) -> int:
    return sum(path.stat().st_size for path in data_set.glob("input_*.pb"))


def _find_model_files(directory: Path) -> list[Path]:
    return [path for path in (directory / "model.onnx", directory / "model.ort") if path.exists()]


def prepare_default_directory() -> Path:
    """Returns SHARED_MODELS if it exists, else GENERATED_MODELS, generated on first use."""
    if SHARED_MODELS.is_dir():
        return SHARED_MODELS
    if not GENERATED_MODELS.is_dir():
        subprocess.run([ROOT / "scripts" / "setup", "test"], check=True)
        python = ROOT / "build" / "venv" / "bin" / "python"
        subprocess.run([python, ROOT / "bench" / "make_models.py", GENERATED_MODELS], check=True)
    return GENERATED_MODELS


def find_cases(directories: list[Path], pattern: str = "") -> list[Case]:
    """Each directory is a case, one of its data sets, or a directory of cases."""
    cases = []
    for directory in directories:
        if _find_model_files(directory) or _find_model_files(directory.parent):
            cases.append(Case.from_directory(directory))
        else:
            cases += [
                Case.from_directory(child)
                for child in sorted(directory.iterdir())
                if _find_model_files(child)
            ]
    return [case for case in cases if re.search(pattern, case.name)]

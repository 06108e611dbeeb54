from collections.abc import Iterator
from pathlib import Path

import pytest

from vespa.application import Application
from vespa.reference import VespaClient


@pytest.fixture(scope="session")
def vespa() -> Iterator[VespaClient]:
    client = VespaClient()
    yield client
    client.close()


@pytest.fixture
def application(tmp_path: Path) -> Application:
    return Application(tmp_path / "app")

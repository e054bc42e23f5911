import shutil

import pytest

from tests.stored import unpack


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("stored"))


@pytest.fixture
def stored(unpacked, tmp_path):
    """A copy to work in."""
    return shutil.copytree(unpacked, tmp_path / "stored")

import pytest

from rayrec.engine.local import private_ray
from rayrec.engine.ray_engine import RayEngine


@pytest.fixture(scope="package")
def engine(package_with_ruler):
    """The one local Ray that tests share. Its workers know the ruler."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(package_with_ruler)
        patch.syspath_prepend(package_with_ruler)
        patch.setenv("PYTHONPATH", str(package_with_ruler))
        patch.setenv("RAYREC_HANG_SECONDS", "8")
        with private_ray():
            yield RayEngine(lambda: None, private=True)

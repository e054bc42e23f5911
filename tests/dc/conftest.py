import pytest

from tests.dc import chamber


@pytest.fixture(scope="session")
def known_tracks():
    return chamber.tracks(1000)


@pytest.fixture(scope="session")
def model(known_tracks):
    return chamber.model_of(known_tracks, methods=["surface", "linear", "autoencoder"])


@pytest.fixture(scope="session")
def run():
    return dict(zip(("tracks", "clusters", "hits"), chamber.run_tables(events=1000), strict=True))


@pytest.fixture(scope="session")
def track():
    """A plain track, well inside the chamber."""
    return next(wires for wires in chamber.tracks(50, seed=3) if 30 < wires.min() < wires.max() < 70)


@pytest.fixture(scope="session")
def sloped_model(run):
    return chamber.model_of(clusters=run["clusters"])

"""How wrong a position may be between the points of a coarse scan.

The light model bridges a gap smoothly, and so misses the peak of light beside a sensor that the scan stepped over. One
curve of light against distance for all sensors bridges it in another way, since other sensors were seen from nearer.
Nothing says which of the two is right, so their difference counts as an error.
"""

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.attenuation import Attenuation
from rayrec.detectors.psd.calibration.light import LightModel
from rayrec.detectors.psd.methods.posterior import Posterior

KNOTS = 20
NEGLIGIBLE = 0.01
"""Where no channel is off by this share anywhere, the scan is fine enough."""


class GapErrors:
    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.of_light = posterior, _bridging_errors(posterior.bar, posterior.light, posterior.nodes)
        self.is_coarse = bool(self.of_light.any())

    def at_nodes(self, sound: Array, with_times: bool) -> Array:
        """In mm, for a hit that is placed there by these channels: |Σ dx/d ln(light) · error of ln(light)|."""
        response = self.posterior.information(self.posterior.nodes, sound, with_times)[0]
        return self.posterior.where_placed(abs((response * self.of_light).sum(axis=0)))


def _bridging_errors(bar: Bar, light: LightModel, x: Array) -> Array:
    """[channel, x]: the error of ln(light), for positions in mm. It is 0 wherever the beam was."""
    seen = light.grid[light.seen]
    if not (np.diff(np.flatnonzero(light.seen)) > 1).any():
        return np.zeros((len(bar.names), len(x)))
    falling = Attenuation.fit(bar, seen, 2 * np.log(light.amplitudes(seen)[0]), KNOTS)
    at_seen, at_x = (2 * np.log(light.amplitudes(own)[0]) - falling(bar.distances(own)) for own in (seen, x))
    errors = (at_x - [np.interp(x, seen, row) for row in at_seen]) * ((x > seen[0]) & (x < seen[-1]))
    return np.asarray(errors * (abs(errors).max() > NEGLIGIBLE))

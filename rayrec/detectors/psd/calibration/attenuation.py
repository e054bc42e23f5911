"""One curve of light against distance for all of a bar's sensors: ln L_c = level_c + f(distance to sensor c).

It is cruder than the light model, but it reaches where no beam went, and no single run can bend it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.bar import Bar

KNOTS = 10


def knots_for(distances: Array, count: int = KNOTS) -> Array:
    """Closer together near a sensor, where its direct light changes quickly."""
    return np.linspace(np.sqrt(distances.min()), np.sqrt(distances.max()), count) ** 2


def knot_weights(knots: Array, distances: Array) -> Array:
    """f(distances) = these @ f(knots), for an f that is straight between the knots."""
    return np.stack([np.interp(distances, knots, unit) for unit in np.eye(len(knots))], axis=-1)


@dataclass(frozen=True)
class Attenuation:
    knots: Array
    """Distances in mm."""
    log_light: Array
    slope: float
    """d ln L / d distance, per mm, far from the sensor."""

    @classmethod
    def fit(cls, bar: Bar, x: Array, log_light: Array, count: int = KNOTS) -> Self:
        """To curves of ln(light) with a row for each channel, at positions x."""
        distances = bar.distances(x)
        knots = knots_for(distances, count)
        design = knot_weights(knots, distances)
        # Each channel's own level drops out with its mean. A faint cost keeps f straight where nothing fixes it.
        design = (design - design.mean(axis=1, keepdims=True)).reshape(-1, len(knots))
        bends = np.diff(np.diff(np.eye(len(knots)), axis=0) / np.diff(knots)[:, None], axis=0) * np.ptp(knots) / 100
        values = np.r_[(log_light - log_light.mean(axis=1, keepdims=True)).ravel(), np.zeros(len(bends))]
        curve = np.linalg.lstsq(np.vstack([design, bends]), values)[0]
        far = np.linspace(knots[0] + np.ptp(knots) / 3, knots[-1], 20)
        return cls(knots, curve, float(np.polyfit(far, np.interp(far, knots, curve), 1)[0]))

    @property
    def length(self) -> float:
        """The attenuation length in mm. Infinite where the light does not fall with distance."""
        return -1 / self.slope if self.slope < 0 else np.inf

    def __call__(self, distances: Array) -> Array:
        """f, which carries straight on past the distances that were seen."""
        beyond = distances - distances.clip(self.knots[0], self.knots[-1])
        return np.asarray(np.interp(distances, self.knots, self.log_light) + self.slope * beyond)

"""One sector of the CLAS12 drift chambers, in cm, in the sector frame tilted by 25°."""

import numpy as np

from rayrec.core.arrays import Array

SECTORS = 6
SUPERLAYERS = 6
LAYERS = 6
WIRES = 112
FEWEST_LAYERS = 4
"""A cluster needs hits in this many layers."""

LOWEST_WIRE, HIGHEST_WIRE = 0.99, WIRES + 0.01
"""Wires that were once stored as a rounded fraction of 112 come back a little outside 1 to 112."""

TILT = np.radians(25.0)
FIRST_LAYER_Z = np.array([229.36, 240.02, 353.73, 374.06, 492.05, 514.32])
LAYER_GAP = np.array([1.159, 1.213, 1.866, 1.976, 2.806, 2.934])
MIDDLE_Z = FIRST_LAYER_Z + (LAYERS - 1) / 2 * LAYER_GAP
PITCH = np.array([1.345, 1.408, 2.166, 2.295, 3.256, 3.408])
FIRST_WIRE_X = np.array([-84.30, -89.15, -129.35, -137.05, -183.81, -192.12])
STEREO = np.radians([6.0, -6.0] * 3)
STAGGER = np.array([0.25, -0.25] * 3)
"""Per layer, where its wires lie against the superlayer's mean, in wires."""
PITCH_PER_GAP = float(np.mean(PITCH / LAYER_GAP))
"""Turns wires per layer into a slope dx/dz. The cells of all superlayers have one shape."""

_WIRES_PER_SLOPE = (MIDDLE_Z / PITCH).reshape(3, 2).mean(axis=1)
_WIRE_ON_AXIS = (1 - FIRST_WIRE_X / PITCH).reshape(3, 2).mean(axis=1)
STRAIGHT_SLOPE = float(_WIRES_PER_SLOPE[2] / _WIRES_PER_SLOPE[0])
STRAIGHT_OFFSET = float(_WIRE_ON_AXIS[2] - STRAIGHT_SLOPE * _WIRE_ON_AXIS[0])

WIRES_PER_BIN = 2
"""In the maps and the histogram of bends that monitor a run."""
WIRE_BINS, BEND_BINS = WIRES // WIRES_PER_BIN, 50
BEND_EDGES = (np.arange(BEND_BINS + 1) - BEND_BINS / 2) * WIRES_PER_BIN

WIRE_COLUMNS = tuple(f"wire_{k}" for k in range(1, SUPERLAYERS + 1))
SLOPE_COLUMNS = tuple(f"slope_{k}" for k in range(1, SUPERLAYERS + 1))
CLUSTER_COLUMNS = tuple(f"cluster_{k}" for k in range(1, SUPERLAYERS + 1))


def bend(region_1: Array, region_3: Array) -> Array:
    """Wires between a track and a straight one from the target, in region 3. It takes each region's mean wire."""
    return region_3 - STRAIGHT_SLOPE * region_1 - STRAIGHT_OFFSET


def polar_angle(region_1: Array) -> Array:
    """In degrees from the beam, of a straight line from the target to this mean wire of region 1, mid-sector."""
    return np.asarray(np.degrees(TILT + np.arctan((region_1 - _WIRE_ON_AXIS[0]) / _WIRES_PER_SLOPE[0])))

"""Fills in the missing wire of tracks, with any method."""

from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.core.method import Model
from rayrec.detectors.dc.geometry import WIRES
from rayrec.detectors.dc.methods import surface_table
from rayrec.networks.dense import dense, layers_of
from rayrec.networks.names import kind_of


@dataclass(frozen=True)
class Completed:
    wires: Array
    """(superlayer, row), NaN where unknown. The others have a value per row."""
    missing: Array
    sigma: Array
    """The error of the inferred wire, in wires. It has no meaning where `missing` is 0."""
    status: Array
    chi2: Array
    """How well five wires fit a track, or NaN where there were not five."""


class Completer:
    """The surface gives every row its status. Another method, if given, then replaces the wires that it inferred."""

    def __init__(self, surface: Arrays, other: Arrays | None = None, device: str | None = None) -> None:
        self._surface = surface_table.for_kernels(surface)
        self._sigma_scale = (other or surface)["sigma_scale"].copy()
        self._network = dense(layers_of(other, "dense."), device) if other else None

    @classmethod
    def of(cls, model: Model, method: str, gpus: int = 0) -> "Completer":
        other = None if method == "surface" else model.fits[method].state
        return cls(model.fits["surface"].state, other, "cuda" if gpus and kind_of(method) == "autoencoder" else None)

    def __call__(self, wires: Array) -> Completed:
        """Takes over `wires`: float32 (superlayer, row), with 0 or NaN for a missing one."""
        from rayrec.detectors.dc.methods.kernels import complete_rows, completing_space

        wires = np.ascontiguousarray(wires)
        missing, status = np.empty((2, wires.shape[1]), dtype=np.int8)
        sigma, chi2 = np.empty((2, wires.shape[1]), dtype=np.float32)
        complete_rows(*self._surface, self._sigma_scale, completing_space(), wires, missing, sigma, status, chi2)
        if self._network and len(rows := np.flatnonzero(missing)):
            layers, each = missing[rows] - 1, np.arange(len(rows))
            inputs = wires.take(rows, axis=1)
            inputs[layers, each] = 0
            wires[layers, rows] = inferred = self._network(inputs)[layers, each]
            sigma[rows] = self._sigma_scale[layers]
            fit_status = np.where(status[rows] == surface_table.POOR_FIT, surface_table.POOR_FIT, surface_table.OK)
            status[rows] = np.where((inferred < 1) | (inferred > WIRES), surface_table.OUTSIDE_CHAMBER, fit_status)
        return Completed(wires, missing, sigma, status, chi2)

"""Each method's errors on tracks that it was not fitted to. They calibrate its sigma, and are stored for the report."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, column
from rayrec.core.errors import DataError
from rayrec.core.split import Sample, identity_key
from rayrec.core.statistics import ONE_SIGMA, half_width
from rayrec.detectors.dc.geometry import SUPERLAYERS, WIRE_COLUMNS

FEWEST_TRACKS, FEWEST_PER_SET = 100, 10
MOST_TRACKS = 10_000
"""The most held-out tracks. A sample no larger is cross-validated whole; a larger one holds out test tracks."""
FOLDS = 10

Predictor = Callable[[Array], tuple[Array, Array]]
"""Takes complete tracks. Gives each wire as inferred from the other five, and its error up to a factor."""


def wires_of(*tables: pa.Table) -> Array:
    return np.vstack([np.column_stack([column(t, name) for name in WIRE_COLUMNS]) for t in tables]).astype(np.float64)


def six_copies(tracks: Array) -> Array:
    """(6, 6 × tracks) in float32: each track in turn, with each wire in turn set to 0."""
    copies = tracks[:, None, :] * (1 - np.eye(SUPERLAYERS))
    return np.ascontiguousarray(copies.reshape(-1, SUPERLAYERS).T, dtype=np.float32)


def hidden_of(copies: Array) -> Array:
    """Undoes `six_copies`, keeping what stands where the zeros were."""
    return np.diagonal(copies.T.reshape(-1, SUPERLAYERS, SUPERLAYERS), axis1=1, axis2=2)


def require_tracks(sample: Sample) -> None:
    count = len(np.unique(np.concatenate([column(t, "key") for t in (sample.train, sample.validation, sample.test)])))
    if count < FEWEST_TRACKS:
        raise DataError(f"there are {count} different complete tracks; training needs {FEWEST_TRACKS}, better 1,000")
    if min(len(sample.train), len(sample.test)) < FEWEST_PER_SET:
        raise DataError(f"the split leaves fewer than {FEWEST_PER_SET} tracks for training or for testing")


def calibrate(truth: Array, inferred: Array, sigma: Array) -> Arrays:
    """`sigma_scale`: per superlayer, the 68% quantile of |inferred − truth| / sigma, all (track, superlayer) in wires.

    So that coverage is a real check, each half's stored sigma takes the other half's scale.
    """
    error = inferred - truth
    pulls, odd = abs(error) / sigma, np.arange(len(error)) % 2 == 1
    scale, from_odd, from_even = (np.nanquantile(p, ONE_SIGMA, axis=0) for p in (pulls, pulls[odd], pulls[~odd]))
    return {
        "sigma_scale": scale,
        "held_out.error": error.astype(np.float32),
        "held_out.sigma": (sigma * np.where(odd[:, None], from_even, from_odd)).astype(np.float32),
    }


def cross_validate(sample: Sample, fit: Callable[[Array], Arrays], predictor: Callable[[Arrays], Predictor]) -> Arrays:
    """Fits all the rows, and adds `calibrate` for fits that each lacked the tracks they are scored on."""
    require_tracks(sample)
    tables = sample.test, sample.validation, sample.train
    wires, keys = wires_of(*tables), np.concatenate([column(table, "key") for table in tables])
    if len(wires) <= MOST_TRACKS:
        fold = (identity_key(keys) % np.uint64(FOLDS)).astype(int)
    else:
        fold = np.where(np.isin(keys, keys[: min(len(sample.test), MOST_TRACKS)]), 0, -1)
    truth = wires[fold >= 0]
    inferred, sigma = np.empty((2, *truth.shape))
    for number in np.unique(fold[fold >= 0]):
        rows = fold[fold >= 0] == number
        state = fit(wires[fold != number])
        inferred[rows], sigma[rows] = predictor(state)(truth[rows])
    # A sample of many times the held-out size gains nothing from a second fit.
    return (state if len(wires) > 20 * len(truth) else fit(wires)) | calibrate(truth, inferred, sigma)


@dataclass(frozen=True)
class HeldOut:
    """(track, superlayer) in wires, the test set first. NaN where the method gave no answer."""

    error: Array
    sigma: Array

    @classmethod
    def of(cls, state: Arrays, tracks: int | None = None) -> "HeldOut":
        return cls(state["held_out.error"][:tracks].astype(float), state["held_out.sigma"][:tracks].astype(float))

    def figures(self) -> dict[str, float]:
        answered = np.isfinite(self.error)
        error = abs(self.error[answered])
        return {
            "rms_wires": float(np.sqrt(np.mean(error**2))),
            "half_width_68_wires": half_width(error),
            "within_1_sigma": float(np.mean(error < self.sigma[answered])),
            "answered": float(answered.mean()),
            "held_out_tracks": len(self.error),
        }

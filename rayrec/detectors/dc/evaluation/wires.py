"""An evaluation on complete tracks: each wire is hidden in turn, and inferred from the other five."""

import math

import numpy as np

from rayrec.core.arrays import Json
from rayrec.core.contract import EvaluationRecord, Scorecard
from rayrec.core.page import PageBlock, Section, Table
from rayrec.detectors.dc.geometry import SUPERLAYERS
from rayrec.detectors.dc.methods.completion import Completer
from rayrec.detectors.dc.methods.held_out import HeldOut, hidden_of, six_copies, wires_of
from rayrec.detectors.dc.report.training import accuracy_row, residual_plots

MOST_TRACKS = 200_000


def wire_scorecard(record: EvaluationRecord, gpus: int) -> Scorecard:
    assert record.rows is not None
    truth, errors = wires_of(record.rows.slice(0, MOST_TRACKS)), {}
    for name, each in record.contenders.items():
        done = Completer.of(each.model, each.method, gpus)(six_copies(truth))
        errors[name] = HeldOut(hidden_of(done.wires) - truth, done.sigma.reshape(truth.shape))
    answering = {name: own for name, own in errors.items() if np.isfinite(own.error).any(axis=0).all()}
    models: Json = {name: {"answered": float(np.isfinite(own.error).mean())} for name, own in errors.items()}
    layers = {
        name: [HeldOut(own.error[:, k], own.sigma[:, k]) for k in range(SUPERLAYERS)] for name, own in answering.items()
    }
    summary = []
    for name, own in answering.items():
        figures, squares = own.figures(), np.ma.masked_invalid(own.error**2).mean(axis=1)
        error = (
            float(squares.std()) / math.sqrt(squares.count()) / (2 * figures["rms_wires"])
        )  # Tracks are independent.
        models[name] = figures | {"rms_wires_error": error, "by_superlayer": [part.figures() for part in layers[name]]}
        summary.append(
            f"{name}: RMS {figures['rms_wires']:.3f} ± {error:.3f} wires on {len(truth):,} tracks; "
            f"{figures['within_1_sigma']:.1%} within wire_sigma, {figures['answered']:.1%} answered"
        )
    by_layer: list[Json] = [
        {"model": n, "superlayer": k} | accuracy_row(part) for n in layers for k, part in enumerate(layers[n], 1)
    ]
    caption = "Each wire of the same complete tracks, hidden in turn and inferred from the other five."
    blocks: list[PageBlock] = [
        Table("wires", caption, [{"model": name} | accuracy_row(own) for name, own in answering.items()]),
        *(residual_plots(answering) if answering else []),
        Table("superlayers", "The same, by hidden superlayer.", by_layer),
    ]
    warnings = [
        f"{name} does not fit these tracks, and infers hardly any wire" for name in errors if name not in answering
    ]
    return Scorecard({"models": models}, summary, [Section("Missing wires", blocks)], warnings)

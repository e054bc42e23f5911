"""One bar's network, with its scaling, as an ONNX file: from signals to `x` and `x_sigma`."""

import json
from typing import cast

import numpy as np

from rayrec.core.errors import JobError, suggest
from rayrec.core.method import Model
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.fitting import method_of
from rayrec.detectors.psd.methods.gaps import GapErrors
from rayrec.detectors.psd.methods.lightnet import LightNet
from rayrec.detectors.psd.methods.paper_networks import PaperNetwork
from rayrec.detectors.psd.methods.posterior import Posterior
from rayrec.detectors.psd.plane import Plane, model_of
from rayrec.detectors.psd.settings import NETWORKS
from rayrec.networks.names import kind_of
from rayrec.networks.onnx_graph import Graph

FORMAT_VERSION = 1
SIGNALS = (
    "signals[event, channel], float32: (reading - pedestal) * polarity, for the `channels` in their order, at the "
    "gains of training. `pedestals` are those of training."
)
GAIN_RANGES = " From its `switch` on, a channel of `gain_ranges` takes (low-gain reading - pedestal) * ratio instead."
OUTPUTS = "x[event] and x_sigma[event], float32, in mm along the bar. They hold within `scanned_mm`."
LACKS = "Statuses, gain tracking, left-out channels and times. Every event gets a position, even one without light."


def onnx_file(model: Model, method: str, bar_name: str | None) -> bytes:
    if kind_of(method) not in NETWORKS:
        others = ", ".join(name for name in model.methods if kind_of(name) in NETWORKS)
        advice = f"choose one with --method: {others}" if others else "add `lightnet` to `methods`, and train again"
        raise JobError(f"its method `{method}` is no network, and only networks can be exported; {advice}")
    bar = _chosen_bar(Plane.from_layout(model.layout), bar_name)
    if not (own := model_of(model, bar)).fits:
        raise JobError(f"the bar {bar.name} could not be trained, so it has no network")
    graph, state, calibration = Graph(), own.fits[method].state, own.calibration
    x, sigma = cast(LightNet | PaperNetwork, method_of(own, method)).add_to_graph(graph, "signals", state)
    if (gaps := GapErrors(Posterior(bar, state))).is_coarse:
        errors = graph.interpolated(x, gaps.posterior.nodes, gaps.at_nodes(np.ones(len(bar.names), bool), False))
        sigma = graph("Sqrt", graph("Add", graph("Mul", sigma, sigma), graph("Mul", errors, errors)))
    numbers = {"channels": bar.names, "positions_mm": bar.positions, "polarity": calibration.get("polarity", 1)}
    numbers |= {key: calibration[key] for key in ("pedestals", "thresholds", "saturation")}
    numbers["scanned_mm"] = state["light.scanned"].tolist()
    if ranges := calibration.get("gain_ranges"):
        numbers["gain_ranges"] = {name: known for name, known in zip(bar.names, ranges, strict=True) if known}
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "model": model.id,
        "method": method,
        **({"bar": bar.name, "axis": bar.axis} if bar.name else {}),
        "data": model.provenance.get("data") or "not stated",
        "input": SIGNALS + GAIN_RANGES * bool(ranges),
        "outputs": OUTPUTS,
        "lacks": LACKS,
    } | {key: json.dumps(value) for key, value in numbers.items()}
    return graph.serialised("signals", len(bar.names), {"x": x, "x_sigma": sigma}, metadata)


def _chosen_bar(plane: Plane, name: str | None) -> Bar:
    bars = {bar.name: bar for bar in plane.bars}
    if name is None and len(bars) == 1:
        return plane.bars[0]
    if not plane.is_mapped:
        raise JobError("it is the model of one bar, so leave out --bar")
    if name is None:
        raise JobError(f"each bar of a plane has its own network; choose one with --bar: {', '.join(bars)}")
    if name not in bars:
        raise JobError(f"it has no bar '{name}'; {suggest(name, bars)}")
    return bars[name]

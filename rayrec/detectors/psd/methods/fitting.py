"""Which fits a training job makes, and how to apply each afterwards."""

from itertools import pairwise

from rayrec.core.arrays import Array, Json
from rayrec.core.errors import DataError
from rayrec.core.method import Method, Model
from rayrec.core.split import Sample
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.base import BarMethod
from rayrec.detectors.psd.methods.lightnet import LightNet
from rayrec.detectors.psd.methods.locator import BLOCK, GPU_BLOCK, Locator
from rayrec.detectors.psd.methods.paper_networks import PaperNetwork
from rayrec.detectors.psd.methods.ratio import Ratio
from rayrec.detectors.psd.plane import Plane, calibration_of, fit_name
from rayrec.detectors.psd.selection.rows import rows_of
from rayrec.detectors.psd.selection.scan import held_out_spots
from rayrec.detectors.psd.settings import NETWORKS, BarNetwork, BarTrain
from rayrec.networks.names import kind_of

QUICK = ("lightnet", "likelihood", "ratio")
BASELINES = ("ratio", "mlp", "kan")
HELD_OUT = "_held_out"
MOST_WEIGHTS_IN_MODEL = 200_000_000
"""With more, its file would be too large to open."""


def is_baseline(name: str) -> bool:
    return kind_of(name) in BASELINES


def method_names(settings: BarTrain) -> list[str]:
    names = dict.fromkeys([*(settings.methods or (settings.default_method, "ratio")), *(settings.networks or ())])
    return sorted(names, key=lambda name: (is_baseline(name), name != settings.default_method))


def _method(name: str, network: BarNetwork, bar: Bar, calibration: Json, left_out: Array | None = None) -> BarMethod:
    if (kind := kind_of(name)) == "lightnet":
        return LightNet(bar, calibration, left_out, network.widths)
    if kind in NETWORKS:
        return PaperNetwork(bar, calibration, left_out, network.shape(kind))
    return (Ratio if kind == "ratio" else BarMethod)(bar, calibration, left_out)


def fits(settings: BarTrain, plane: Plane, calibration: Json, sample: Sample) -> dict[str, Method]:
    networks = dict.fromkeys(method_names(settings), BarNetwork()) | (settings.networks or {})
    methods = dict[str, Method]()
    for bar in plane.bars:
        if "failure" in (own := calibration_of(calibration, bar)):
            continue
        methods |= {fit_name(name, bar): _method(name, network, bar, own) for name, network in networks.items()}
        if settings.held_out != "none" and len(left_out := held_out_spots(bar, rows_of(bar, own, sample.train))):
            for name in (name for name in networks if kind_of(name) in QUICK or settings.held_out == "all"):
                methods[fit_name(name + HELD_OUT, bar)] = _method(name, networks[name], bar, own, left_out)
    if (weights := sum(map(_weights, methods.values()))) > MOST_WEIGHTS_IN_MODEL:
        limit = f"and the limit is {MOST_WEIGHTS_IN_MODEL:,}; train fewer or smaller ones"
        raise DataError(f"the networks of all bars would have {weights:,} weights, {limit}")
    return methods


def _weights(method: Method) -> int:
    """As far as a job can make them many."""
    if isinstance(method, LightNet):
        return sum(inputs * outputs for inputs, outputs in pairwise(method.widths or ()))
    return method.shape.weights(len(method.bar.names)) if isinstance(method, PaperNetwork) else 0


def method_of(model: Model, fit: str) -> BarMethod:
    """For the model of one bar. A trained network takes its shape from its state."""
    return _method(fit, BarNetwork(), Bar.from_layout(model.layout), model.calibration)


def locator(model: Model, fit: str, device: str | None = None) -> Locator:
    """For the model of one bar."""
    ready = method_of(model, fit).locator(model.fits[fit].state, device)
    ready.block = GPU_BLOCK if device else BLOCK
    return ready

"""Which fits a training job makes, and how to apply each afterwards."""

from rayrec.core.arrays import Json
from rayrec.core.method import Method, Model
from rayrec.core.split import Sample
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.base import BarMethod, Locator
from rayrec.detectors.psd.methods.lightnet import LightNet
from rayrec.detectors.psd.methods.paper_networks import PaperKAN, PaperMLP
from rayrec.detectors.psd.methods.ratio import Ratio
from rayrec.detectors.psd.selection.scan import held_out_spots
from rayrec.detectors.psd.settings import DEFAULT_METHOD, BarTrain

KINDS: dict[str, type[BarMethod]] = {DEFAULT_METHOD: LightNet, "ratio": Ratio, "mlp": PaperMLP, "kan": PaperKAN}
QUICK = (DEFAULT_METHOD, "ratio")
HELD_OUT = "_held_out"


def method_names(settings: BarTrain) -> list[str]:
    return sorted(dict.fromkeys(settings.methods or QUICK), key=lambda name: name != DEFAULT_METHOD)


def fits(settings: BarTrain, calibration: Json, sample: Sample) -> dict[str, Method]:
    bar, names = Bar.of(settings.bar.channels), method_names(settings)
    methods: dict[str, Method] = {name: KINDS[name](bar, calibration) for name in names}
    if settings.held_out != "none" and len(left_out := held_out_spots(bar, sample.train)):
        studied = [name for name in names if name in QUICK or settings.held_out == "all"]
        methods |= {name + HELD_OUT: KINDS[name](bar, calibration, left_out) for name in studied}
    return methods


def locator(model: Model, fit: str, device: str | None = None) -> Locator:
    method = KINDS[fit.removesuffix(HELD_OUT)](Bar.from_layout(model.layout), model.calibration)
    return method.locator(model.fits[fit].state, device)

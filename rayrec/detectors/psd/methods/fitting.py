"""Which fits a training job makes, and how to apply each afterwards."""

from rayrec.core.arrays import Json
from rayrec.core.method import Method, Model
from rayrec.core.split import Sample
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.base import BarMethod
from rayrec.detectors.psd.methods.lightnet import LightNet
from rayrec.detectors.psd.methods.locator import BLOCK, GPU_BLOCK, Locator
from rayrec.detectors.psd.methods.paper_networks import PaperKAN, PaperMLP
from rayrec.detectors.psd.methods.ratio import Ratio
from rayrec.detectors.psd.plane import Plane, calibration_of, fit_name
from rayrec.detectors.psd.selection.rows import rows_of
from rayrec.detectors.psd.selection.scan import held_out_spots
from rayrec.detectors.psd.settings import BarTrain

KINDS = {"lightnet": LightNet, "likelihood": BarMethod, "ratio": Ratio, "mlp": PaperMLP, "kan": PaperKAN}
QUICK = ("lightnet", "likelihood", "ratio")
BASELINES = ("ratio", "mlp", "kan")
HELD_OUT = "_held_out"


def method_names(settings: BarTrain) -> list[str]:
    names = dict.fromkeys(settings.methods or (settings.default_method, "ratio"))
    return sorted(names, key=lambda name: (name in BASELINES, name != settings.default_method))


def fits(settings: BarTrain, plane: Plane, calibration: Json, sample: Sample) -> dict[str, Method]:
    names, methods = method_names(settings), dict[str, Method]()
    for bar in plane.bars:
        if "failure" in (own := calibration_of(calibration, bar)):
            continue
        methods |= {fit_name(name, bar): KINDS[name](bar, own) for name in names}
        if settings.held_out != "none" and len(left_out := held_out_spots(bar, rows_of(bar, own, sample.train))):
            studied = [name for name in names if name in QUICK or settings.held_out == "all"]
            methods |= {fit_name(name + HELD_OUT, bar): KINDS[name](bar, own, left_out) for name in studied}
    return methods


def locator(model: Model, fit: str, device: str | None = None) -> Locator:
    """For the model of one bar."""
    method = KINDS[fit.removesuffix(HELD_OUT)](Bar.from_layout(model.layout), model.calibration)
    ready = method.locator(model.fits[fit].state, device)
    ready.block = GPU_BLOCK if device else BLOCK
    return ready

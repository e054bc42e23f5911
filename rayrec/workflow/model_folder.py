"""The model folder: JSON and safetensors, so that loading it runs no code.

`model.json` is written last and names its weights, so the folder holds one whole model at every moment.
`versions/<id>/` keeps every model that the folder has held, each a model folder itself.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from rayrec.core.arrays import Json
from rayrec.core.digest import digest
from rayrec.core.errors import JobError
from rayrec.core.method import Fitted, Model
from rayrec.io.storage.publish import check_format, read_json, write_bytes, write_json
from rayrec.io.storage.urls import is_local, list_files, read_bytes, remove, stat

FORMAT = "rayrec-model"
FORMAT_VERSION = 2
MOST_MANIFEST_BYTES = 64 * 2**20
MOST_WEIGHTS_BYTES = 1024 * 2**20
_FIELDS = ("id", "detector", "methods", "layout", "calibration", "metrics", "provenance")


def pack(fits: Mapping[str, Fitted]) -> bytes:
    arrays = {f"{fit}/{name}": value for fit, fitted in fits.items() for name, value in fitted.state.items()}
    return safetensors.save({name: np.asarray(value, order="C") for name, value in arrays.items()})


def unpack(weights: bytes, training: Mapping[str, Json]) -> dict[str, Fitted]:
    fits = {name: Fitted({}, record) for name, record in training.items()}
    for key, value in safetensors.load(weights).items():
        fit, _, name = key.rpartition("/")
        fits[fit].state[name] = value
    return fits


def identified(model: Model) -> Model:
    """The model as it will read back, with an id that is equal for equal answers."""
    layout, calibration = json.loads(json.dumps([model.layout, model.calibration], default=lambda n: n.tolist()))
    weights = hashlib.sha256(pack(model.fits)).hexdigest()
    identity = digest([model.detector, layout, calibration, model.methods, weights])
    return replace(model, layout=layout, calibration=calibration, id=identity)


def save_model(folder: str, model: Model) -> None:
    weights = pack(model.fits)
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION} | {name: getattr(model, name) for name in _FIELDS}
    manifest["weights_sha256"] = hashlib.sha256(weights).hexdigest()
    manifest["fits"] = {name: fitted.training for name, fitted in model.fits.items()}
    earlier = read_manifest(folder)
    version = _version_folder(folder, model.id)
    for place in [folder] if read_manifest(version) else [version, folder]:
        write_bytes(_weights_url(place, model.id), weights)
        write_json(f"{place}/model.json", manifest)
    replaced = earlier["id"] if earlier else model.id
    if replaced != model.id and stat(_weights_url(_version_folder(folder, replaced), replaced)):
        remove(_weights_url(folder, replaced))


def _version_folder(folder: str, model_id: str) -> str:
    return f"{folder}/versions/{model_id}"


def _weights_url(folder: str, model_id: str) -> str:
    return f"{folder}/weights-{model_id}.safetensors"


def _exists(url: str, most_bytes: int) -> bool:
    entry = stat(url)
    if entry and entry.size > most_bytes:
        raise JobError(f"{url}: {entry.size // 2**20} MiB is past the limit of {most_bytes // 2**20} MiB")
    return entry is not None


def read_manifest(folder: str) -> Json | None:
    """All of a model but its weights. None where the folder holds no model."""
    url = f"{folder}/model.json"
    if not _exists(url, MOST_MANIFEST_BYTES):
        return None
    manifest = read_json(url)
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise JobError(f"{url}: not a rayrec model")
    check_format(manifest, FORMAT_VERSION, f"{url}: model format")
    missing = {*_FIELDS, "fits", "weights_sha256"} - set(manifest)
    if missing or not re.fullmatch("[0-9a-f]+", str(manifest["id"])):
        raise JobError(f"{url}: damaged: no valid '{min(missing, default='id')}'")
    return manifest


def require_manifest(folder: str) -> Json:
    if manifest := read_manifest(folder):
        return manifest
    if folder.endswith("/model.json"):
        raise JobError(f"{folder}: a model is a folder, so name {folder.removesuffix('/model.json')}")
    below = list_files(folder, depth=2) if is_local(folder) else {}
    inner = [name.removesuffix("/model.json") for name in below if name.endswith("/model.json")]
    advice = f"name one of its folders: {', '.join(sorted(inner)[:5])}" if inner else "train one first"
    raise JobError(f"{folder}: no model here (model.json is missing); {advice}")


def read_model(folder: str, manifest: Json | None = None) -> Model:
    """The folder's model or, given a manifest that was read earlier, that model even if it has been replaced."""
    manifest = manifest or require_manifest(folder)
    urls = [_weights_url(place, manifest["id"]) for place in (folder, _version_folder(folder, manifest["id"]))]
    url = next((url for url in urls if _exists(url, MOST_WEIGHTS_BYTES)), None)
    if url is None:
        raise JobError(f"{urls[0]}: the model's weights are missing")
    weights = read_bytes(url)
    if hashlib.sha256(weights).hexdigest() != manifest["weights_sha256"]:
        raise JobError(f"{url}: damaged: it does not match the checksum in model.json")
    try:
        fits = unpack(weights, manifest["fits"])
    except (SafetensorError, KeyError) as error:
        raise JobError(f"{url}: damaged: {error}") from error
    return Model(fits=fits, **{name: manifest[name] for name in _FIELDS})

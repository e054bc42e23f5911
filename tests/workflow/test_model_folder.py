import json
import shutil

import pandas as pd
import pyarrow as pa
import pytest

import rayrec
from rayrec.workflow import model_folder


def length_of_one(path):
    return rayrec.load_model(path).reconstruct({"reading": [1.0]})["length"][0].as_py()


def test_a_model_folder_is_complete_in_itself_and_holds_no_pickle(lab, tmp_path_factory):
    moved = shutil.move(lab.folder / "model", tmp_path_factory.mktemp("elsewhere"))
    assert length_of_one(moved) == pytest.approx(3)
    assert {path.suffix for path in tmp_path_factory.getbasetemp().joinpath(moved).rglob("*.*")} == {
        ".json",
        ".safetensors",
    }


def test_retraining_keeps_the_earlier_model(lab):
    first = rayrec.load_model(lab.folder / "model").id
    pinned = model_folder.read_manifest(f"{lab.root}/model")
    lab.train(gain=5)
    assert length_of_one(lab.folder / "model") == pytest.approx(5)
    assert length_of_one(lab.folder / "model" / "versions" / first) == pytest.approx(3)
    assert model_folder.read_model(f"{lab.root}/model", pinned).fits["ratio"].state["gain"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "needs a newer rayrec"),
        ({"format": "keras"}, "not a rayrec model"),
        ({"weights_sha256": "0"}, "does not match the checksum"),
        ({"id": "../../x"}, "damaged"),
        ({"id": "abc"}, "weights are missing"),
        ({"detector": "os"}, "unknown detector"),
    ],
)
def test_a_spoilt_model_is_refused(lab, change, message):
    lab.put("model/model.json", json.dumps(json.loads(lab.get("model/model.json")) | change).encode())
    with pytest.raises(rayrec.JobError, match=message):
        rayrec.load_model(lab.folder / "model")


def test_a_model_past_the_limit_is_not_read(lab):
    with next((lab.folder / "model").glob("*.safetensors")).open("ab") as file:
        file.truncate(model_folder.MOST_WEIGHTS_BYTES + 1)
    with pytest.raises(rayrec.JobError, match="past the limit"):
        rayrec.load_model(lab.folder / "model")


def test_the_python_api_gives_the_rows_of_a_job_in_the_type_that_it_was_given(lab):
    lab.submit()
    frame = pd.read_parquet(lab.folder / "data" / "run_2.parquet").rename(columns={"event": "trigger"})
    model, options = rayrec.load_model(lab.folder / "model"), {"run": 2, "columns": {"event": "trigger"}}
    expected = [row for row in lab.rows() if row["run"] == 2]
    assert model.reconstruct(frame, **options).to_dict("records") == expected
    assert model.reconstruct(pa.table(frame), **options).to_pylist() == expected
    assert len(model.reconstruct(frame[:0])) == 0


def test_the_python_api_names_mistakes(lab):
    model = rayrec.load_model(lab.folder / "model")
    with pytest.raises(rayrec.RayrecError, match="reading"):
        model.reconstruct({"readng": [1.0]})
    with pytest.raises(rayrec.JobError, match="did you mean 'offset'"):
        model.reconstruct({"reading": [1.0]}, ofset=1)
    with pytest.raises(rayrec.JobError, match="no method 'kan'"):
        model.reconstruct({"reading": [1.0]}, method="kan")

import numpy as np
import pytest
import uproot
import yaml

from rayrec.cli.inspection import describe
from rayrec.core.errors import JobError
from tests.inprocess import submit_in_process


def block(path):
    text = describe(str(path))
    return yaml.safe_load(text[text.index("\ndetector:") :])


def test_one_channels_list_with_waveforms_gets_its_charges_and_a_caution(tmp_path):
    rows = "".join(f"0;0;{n}000;{900 + n};{700 - n};0x4000;1;8000;7990;7200\n" for n in range(1, 7))
    (path := tmp_path / "wave.CSV").write_text(
        f"BOARD;CHANNEL;TIMETAG;ENERGY;ENERGYSHORT;FLAGS;PROBE_CODE;SAMPLES\n{rows}"
    )
    text = describe(str(path))
    assert "columns:\n      left: ENERGY\n      right: ENERGYSHORT\n" in text
    assert "two gates of one sensor" in text
    assert "SAMPLES[0]" not in text


@pytest.mark.parametrize(("rows", "trees"), [(11, {"daq": "psd", "tracker": "tracks"}), (1, {"tracker": "tracks"})])
def test_a_daqs_tree_beside_the_trackers_is_suggested_and_one_of_settings_is_not(tmp_path, rows, trees):
    with uproot.recreate(path := tmp_path / "a.root") as file:
        file.mktree("psd", {"left": np.ones(rows), "right": np.ones(rows)})
        file.mktree("tracks", {"x0": np.ones(10), "y0": np.ones(10)})
    assert {name: keys["tree"] for name, keys in block(path)["inputs"].items()} == trees


def test_a_channel_map_is_not_taken_for_data(tmp_path):
    (path := tmp_path / "map.csv").write_text("Bar,axis,centre,half_width,Position,signal\nx0,x,0,50,-200,a\n")
    assert block(path) == {"detector": "psd", "bar": {"channels": str(path)}}


def test_a_job_or_a_pattern_is_called_what_it_is(tmp_path):
    (tmp_path / "run_7.csv").write_text("a,b\n1,2\n")
    with pytest.raises(JobError, match=r"is a pattern; name one of its files, such as .*run_7\.csv"):
        describe(f"{tmp_path}/run_{{run}}.csv")
    with pytest.raises(JobError, match=r"is a job, not data; .*--dry-run"):
        describe("job.yaml")


@pytest.mark.parametrize(("last", "kind"), [("Layer", "hits"), ("slope", "clusters"), ("remark", "clusters")])
def test_hits_are_told_from_clusters_by_their_layer(tmp_path, last, kind):
    (path := tmp_path / "a.csv").write_text(f"event,sector,superlayer,cluster,wire,{last}\n1,1,1,1,20,1\n")
    assert list(block(path)["inputs"]) == [kind]


def test_a_simulators_file_shows_its_columns_too(tmp_path):
    job = {"task": "simulate", "detector": "psd", "output": tmp_path, "events": 100, "flood_events": 100}
    assert submit_in_process(job)[0].failures == []
    assert "simulated: true" in describe(str(path := tmp_path / "tracker/run_0101.parquet"))
    assert list(block(path)["inputs"]) == ["tracker"]

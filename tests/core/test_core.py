import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrec.core.cuts import CutFlow, Cuts
from rayrec.core.redact import redact
from rayrec.core.runs import RunRanges
from rayrec.core.split import identity_key, split_of


@given(st.sets(st.integers(0, 60), min_size=1))
def test_run_ranges_survive_being_written_and_read(runs):
    ranges = RunRanges.parse(str(RunRanges.of(runs)))
    assert {run for run in range(70) if run in ranges} == runs


def test_run_ranges_as_people_type_them():
    ranges = RunRanges.parse(" 0101 - 103, 125,200-")
    assert [run for run in (100, 101, 103, 104, 125, 199, 10**9) if run in ranges] == [101, 103, 125, 10**9]


@pytest.mark.parametrize("text", ["", "a", "5-3", "1,,2", "-4", "1-2-3"])
def test_bad_run_ranges_are_refused(text):
    with pytest.raises(ValueError, match="range"):
        RunRanges.parse(text)


def test_an_event_counts_against_the_first_cut_that_it_fails():
    value, cuts = np.arange(10), Cuts(10)
    cuts.require("small", value < 6)
    cuts.require("even", value % 2 == 0)
    assert cuts.flow + CutFlow.rejecting({"even": 1}) == CutFlow(11, 3, {"small": 4, "even": 4})


def test_a_cut_flow_cannot_lose_events():
    with pytest.raises(ValueError, match="unaccounted"):
        CutFlow(10, 8, {"cut": 1})


def test_the_split_keeps_its_shares_among_the_lowest_keys_too():
    key = identity_key(7, np.arange(200_000))
    for keys in (key, np.sort(key)[:50_000]):
        np.testing.assert_allclose(np.bincount(split_of(keys, (6, 2, 2))) / len(keys), [0.6, 0.2, 0.2], atol=0.01)
    assert not np.isin(identity_key(8, np.arange(1000)), key).any()
    assert identity_key(7, np.array([5]))[0] == key[5]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ftp://ann:pass/word@host/a.csv: gone", "ftp://***@host/a.csv: gone"),
        ("https://host/a.csv?X-Amz-Signature=abc&b=c failed", "https://host/a.csv?*** failed"),
        ("ftp://ann:p@ss@host/a.csv", "ftp://***@host/a.csv"),
        ("ftp://ann:p@s/s@host/a.csv", "ftp://***@host/a.csv"),
        ("ftp://ann:p/s?s@host/a.csv", "ftp://***@host/a.csv"),
        ("ftp://ann@lab.example:my p?w#@host:21/a.csv is gone", "ftp://***@host:21/a.csv is gone"),
        ("https://host/a.csv?token: gone", "https://host/a.csv?***: gone"),
        ("https://ann:pass@host/a.csv?a/b@c", "https://***@host/a.csv?***"),
        ("abfs://container@account.example/a.csv", "abfs://container@account.example/a.csv"),
        ("abfs://container:key@account.example/a.csv", "abfs://***@account.example/a.csv"),
        ("http://[::1]:80/run@2/a.csv", "http://[::1]:80/run@2/a.csv"),
        ("the key 0123456789abcdef is wrong", "the key *** is wrong"),
        ("s3://bucket/run@2/a.csv", "s3://bucket/run@2/a.csv"),
        ("http://host:8000/run@2/a.csv", "http://host:8000/run@2/a.csv"),
    ],
)
def test_credentials_are_hidden_and_nothing_else(text, shown, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "0123456789abcdef")
    assert redact(text) == shown

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrec.core.errors import JobError
from rayrec.io.storage.patterns import Pattern


def found(folder, pattern, names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).touch()
    return [(match.run, match.name) for match in Pattern(f"{folder}/{pattern}").matches()]


@given(
    st.text("ab []()+?^$.", max_size=5).map(lambda text: f"x{text}"),
    st.sets(st.integers(0, 10**9), min_size=1, max_size=4),
    st.integers(1, 12),
)
def test_run_numbers_are_read_back_whatever_surrounds_them(prefix, runs, width):
    names = {run: f"{prefix}{run:0{width}}_part.csv" for run in runs}
    with tempfile.TemporaryDirectory(suffix=" [1]") as folder:
        assert found(folder, f"{prefix}{{run}}*.csv", [*names.values(), f"{prefix}.csv"]) == sorted(names.items())


def test_a_wildcard_takes_no_digits_from_the_run(tmp_path):
    assert found(tmp_path, "*{run}*.csv", ["a120b.csv"]) == [(120, "a120b.csv")]


def test_a_name_with_two_possible_runs_is_refused(tmp_path):
    with pytest.raises(JobError, match="could be 2024 or 101"):
        found(tmp_path, "*_{run}_*.csv", ["beam_2024_101_a.csv"])


def test_a_run_that_is_named_twice_must_agree(tmp_path):
    assert found(tmp_path, "{run}/r{run}.csv", ["7/r007.csv", "8/r007.csv"]) == [(7, "7/r007.csv")]


def test_hidden_files_and_other_folders_are_not_matched(tmp_path):
    names = ["a.csv", "._a.csv", "sub/b.csv", "sub/deep/c.csv", "_rayrec/d.csv"]
    assert found(tmp_path, "*.csv", names) == [(None, "a.csv")]
    assert [name for _, name in found(tmp_path, "**/*.csv", names)] == ["a.csv", "sub/b.csv", "sub/deep/c.csv"]

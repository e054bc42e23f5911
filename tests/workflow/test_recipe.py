import json

import pytest

from rayrec.core.errors import JobError
from rayrec.io.storage.owned import OwnedFiles
from rayrec.workflow.recipe import changes, differences
from rayrec.workflow.reconstruct.bookkeeping.ledger import Ledger


def test_differences_name_the_setting():
    assert differences({"a": {"b": 1, "c": 2}}, {"a": {"b": 3, "c": 2}}) == ["a.b changed from 1 to 3"]


def test_changes_hide_the_values_of_opaque_keys_and_pass_over_ignored_ones():
    old, new = {"side files": "ab", "seed": 1, "algorithm": 1}, {"side files": "cd", "seed": 2, "algorithm": 2}
    assert changes(old, new, ["side files"], ["algorithm"]) == "seed changed from 1 to 2; the side files changed"
    assert changes(old, new, ["side files"], ignored=list(new)) == ""


def test_bookkeeping_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "_rayrec").mkdir()
    for name in ("_rayrec/job.json", "_rayrec-report.json"):
        (tmp_path / name).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(JobError, match="output format 99 needs a newer rayrec"):
        Ledger(str(tmp_path)).owner()
    with pytest.raises(JobError, match="json: format 99 needs a newer rayrec"):
        OwnedFiles(str(tmp_path), "report").record()

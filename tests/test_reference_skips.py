import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent


@pytest.mark.parametrize(("present", "outcome"), [(True, "1 failed, 1 skipped"), (False, "2 skipped")])
def test_a_reference_test_may_skip_only_without_the_reference_data(tmp_path, present, outcome):
    folder = tmp_path / "checkout" / "checks"
    folder.mkdir(parents=True)
    shutil.copy(TESTS / "conftest.py", folder)
    (folder / "test_skips.py").write_text(
        "import pytest\ndef test_reference(shared): pytest.skip('no')\ndef test_other(): pytest.skip('no')"
    )
    if present:
        (tmp_path / "shared").mkdir()
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", folder], cwd=TESTS.parent, capture_output=True, text=True
    )
    assert ran.stdout.splitlines()[-1].startswith(outcome), ran.stdout

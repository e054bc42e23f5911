"""The cache of compiled loops, in a copy of the package that has a small loop of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rayrec

LOOP = """
from rayrec.detectors.dc.methods.surface_table import POOR_CHI2
from rayrec.detectors.dc.methods.kernels import compiled

@compiled
def limit():
    return POOR_CHI2
"""


@pytest.fixture
def package(tmp_path):
    shutil.copytree(Path(rayrec.__file__).parent, tmp_path / "rayrec", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "rayrec" / "loop.py").write_text(LOOP)
    return tmp_path / "rayrec"


def limit_and_cache_hits(package, first="", prefix=()):
    code = f"{first}\nfrom rayrec.loop import limit\nprint(limit(), len(limit.stats.cache_hits))"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    environment |= {"PYTHONPATH": str(package.parent), "HOME": str(package.parent)}
    return subprocess.check_output([*prefix, sys.executable, "-P", "-c", code], env=environment, text=True).split()


def edit(package):
    path = str(package / "detectors/dc/methods/surface_table.py")
    return f"import pathlib; p = pathlib.Path({path!r}); p.write_text(p.read_text().replace('= 50.0,', '= 1.0,'))"


def test_an_edit_to_another_module_reaches_a_cached_loop(package):
    assert [limit_and_cache_hits(package) for _ in range(2)] == [["50.0", "0"], ["50.0", "1"]]
    assert limit_and_cache_hits(package, first=edit(package)) == ["1.0", "0"]
    assert len(list(package.glob("__pycache__/loop.*.nbi"))) == 1


def test_an_upgrade_under_a_running_process_leaves_no_stale_loop(package):
    assert (
        limit_and_cache_hits(package, first=f"import rayrec.detectors.dc.methods.surface_table; {edit(package)}")[0]
        == "50.0"
    )
    assert limit_and_cache_hits(package)[0] == "1.0"


def test_loops_compile_with_a_read_only_install_and_home(package, mounts):
    script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    assert limit_and_cache_hits(package, prefix=[*mounts, "sh", "-c", script, package.parent]) == ["50.0", "0"]
    assert not list(package.parent.rglob("*.nbi"))


def test_two_threads_may_make_their_first_calls_at_once(package):
    """numba's table of functions is filled slowly here, so that a second thread would find it half full."""
    (package / "other.py").write_text(LOOP)
    threads = """
import importlib, time
from concurrent.futures import ThreadPoolExecutor
from numba.np import ufunc_db
fill = ufunc_db._fill_ufunc_db
ufunc_db._fill_ufunc_db = lambda table: time.sleep(1) or fill(table)
loops = [importlib.import_module(f"rayrec.{name}").limit for name in ("loop", "other")]
list(ThreadPoolExecutor(2).map(lambda n: time.sleep(0.7 * n) or loops[n](), range(2)))
"""
    assert limit_and_cache_hits(package, first=threads)[0] == "50.0"

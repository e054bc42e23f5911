"""What earlier releases stored, and what each detector's algorithm gives.

`format-1.tar.xz` was made by commit 3b154fa, with the jobs that it holds: simulated data, a model of each detector
with every method, and their outputs. It is an archive because the bookkeeping depends on modification times, which git
does not keep. Never make it again.
"""

import tarfile
from pathlib import Path


def unpack(folder):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return Path(folder)

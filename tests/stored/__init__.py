"""What earlier releases stored, and what each detector's algorithm gives.

`format-1.tar.xz` was made by commit 3b154fa, with the jobs that it holds: simulated data, a model of each detector
with every method, and their outputs. It is an archive because the bookkeeping depends on modification times, which git
does not keep. `format-2.tar.xz` adds an output with bookkeeping of that format. Never make either again.
"""

import tarfile
from pathlib import Path


def unpack(folder):
    for path in sorted(Path(__file__).parent.glob("format-*.tar.xz")):
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
    return Path(folder)

"""What a report is made of. Detectors compose these; `rayrec.report` turns them into files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Paragraph:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Link:
    """A table's cell that leads to another place of the report."""

    text: str
    page: str
    section: str = ""
    """The title of a section there."""


@dataclass(frozen=True)
class Shaded:
    """A table's cell that stands out: blue at a `shade` of -1, plain at 0, and red at 1."""

    value: int | float
    shade: float


@dataclass(frozen=True)
class Table:
    """Shown on the page and saved as `<name>.csv`, if it has a name. The keys of the rows are the headings."""

    name: str
    caption: str
    rows: Sequence[Mapping[str, str | int | float | Link | Shaded | None]]


@dataclass(frozen=True)
class Plot:
    """Shown on the page and saved as `<name>.pdf`. All text is literal: write symbols in Unicode, not in TeX."""

    name: str
    caption: str
    draw: Callable[["Figure"], object]
    inches: tuple[float, float] = (7.0, 4.2)


@dataclass(frozen=True)
class Download:
    """Linked from the page and saved as `<name>.parquet`."""

    name: str
    caption: str
    table: pa.Table


PageBlock = Paragraph | Table | Plot | Download


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[PageBlock]
    page: str = ""
    """The title of the page that it stands on, unless that is the first."""

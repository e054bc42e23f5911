"""A job names each network after its method, as in `kan` or `kan-fine`, so that the name says how to apply it."""

import re
from collections.abc import Collection, Sequence
from typing import Annotated

from pydantic import Field

from rayrec.core.errors import suggest

MOST_NETWORKS, MOST_LAYERS, WIDEST = 12, 8, 512
Width = Annotated[int, Field(ge=1, le=WIDEST)]
Widths = Annotated[tuple[Width, ...], Field(min_length=1, max_length=MOST_LAYERS)]


def kind_of(name: str) -> str:
    """The method behind the name of a network, or of a study of it."""
    return re.split("[-_]", name)[0]


def check_network_name(name: str, kinds: Sequence[str]) -> None:
    """An underscore marks rayrec's own studies, such as `kan_held_out`."""
    if not re.fullmatch(f"({'|'.join(kinds)})(-[A-Za-z0-9.-]{{1,24}})?", name):
        raise ValueError(
            f"'{name}' cannot name a network; give its method ({', '.join(kinds)}), alone or with a hyphen and a "
            f"label of up to 24 letters, digits, dots and hyphens, as in {kinds[-1]}-wide"
        )


def check_methods(methods: Sequence[str] | None, known: Sequence[str], networks: Collection[str] | None) -> None:
    choices = list(dict.fromkeys([*known, *(networks or ())]))
    for name in methods or ():
        if name not in choices:
            advice = "describe it under `networks`" if "-" in name and kind_of(name) in known else None
            raise ValueError(f"methods: unknown method '{name}'; {advice or suggest(name, choices)}")

"""Flow and mass cytometry files."""

import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from copulavb.arrays import Array
from copulavb.extras import require
from copulavb.io.source import Source, refusing
from copulavb.io.typed import matrix_source
from copulavb.wording import counted, listed, quoted

_UNMEASURED = {
    "the time of recording": r"time([\W_].*)?|hdr-t|timestamp",
    "an event counter": r"(event|cell)[\W_]*(#|no|nr|num|number|count|counter|id|index)?|index",
    "the shape of a pulse": r"(event|cell)[\W_]*length|center|offset|residual",
}
_MARKED = re.compile(r"(FJ)?Comp-")  # how analysis programs export compensated channels


def read_fcs(path: Path) -> Source:
    """Read the events on their linear scales, compensated, and under the markers' names."""
    flowio = require("flowio", "fcs")
    with refusing("The file is damaged or is not FCS"), path.open("rb") as file:
        if file.read(3) != b"FCS":
            raise ValueError("it does not begin with those letters.")
        # Many instruments put the end of the data one byte late.
        data = flowio.FlowData(file, ignore_offset_error=True, nextdata_offset=0)
        if data.events is None or len(data.events) != data.event_count * data.channel_count:
            raise ValueError(f"it lacks the {counted(data.event_count, 'event')} it announces.")
        events = data.as_array()  # undoes logarithmic amplifiers ($PnE) and gains ($PnG)
    channels, text = [name.strip() for name in data.pnn_labels], data.text
    notes = [_compensate(events, channels, text)]
    if int(text.get("nextdata", 0)):
        notes.append("The file holds several data sets, and only the first was read.")
    markers = [m.strip() or c for m, c in zip(data.pns_labels, channels, strict=True)]
    uses = Counter(markers)
    names = [m if uses[m] == 1 else f"{m} ({c})" for m, c in zip(markers, channels, strict=True)]
    kinds = (text.get(f"p{j}type", "").strip() for j in range(1, len(channels) + 1))
    roles = dict(enumerate(map(_why_not_measured, channels, kinds)))
    return matrix_source(names, events)._replace(notes=notes, roles=roles)


def _why_not_measured(channel: str, kind: str) -> str:
    for reason, pattern in _UNMEASURED.items():
        if any(re.fullmatch(pattern, word, re.IGNORECASE) for word in (channel, kind)):
            return reason
    return ""


def _compensate(events: Array, channels: list[str], text: dict[str, str]) -> str:
    """Undo the spillover in place, and say what was done.

    The keyword holds n, then n channels ($PnN), then S by rows. Row i is what dye i adds to each
    channel, so what was measured is the true row times S.
    """
    written = text.get("spillover") or text.get("spill") or ""
    if written.strip() in ("", "0"):
        if "comp" in text:
            warnings.warn(
                "The file's old $COMP matrix was not applied, since programs differ on its "
                "meaning. If the instrument did not compensate, export the events compensated.",
                stacklevel=2,
            )
        return "The file has no spillover matrix, so its values were not compensated."
    with refusing("The file's spillover matrix is damaged"):
        count, *cells = map(str.strip, written.split(","))
        names, n = cells[: int(count)], int(count)
        spillover = np.array(cells[n:], float).reshape(n, n)
        if any(map(_MARKED.match, channels)) or text.get("transformation") == "applied":
            return "The file was exported with compensation or a transformation; it is read as is."
        if absent := [quoted(name) for name in names if name not in channels]:
            raise ValueError(f"there is no channel {listed(absent)}.")
        if len(set(names)) < n or not np.isfinite(spillover).all():
            raise ValueError("it repeats a channel, or lacks a number.")
        columns = [channels.index(name) for name in names]
        events[:, columns] = np.linalg.solve(spillover.T, events[:, columns].T).T
    return f"The file's spillover matrix was used to compensate {counted(n, 'channel')}."

"""Some tables of a page timed again, among the others as they stand."""

import os

from llvmlite import binding

# A slow peer's column, and xsdm's beside it.
SLOW_PEERS = {"0.1.0, s": "now, s", "biomod2, s": "xsdm, s"}


def read_tables(text):
    """Each heading's rows, as text."""
    tables = {}
    for section in text.split("\n## ")[1:]:
        heading, *lines = section.splitlines()
        grid = [line[2:-2].split(" | ") for line in lines if line.startswith("| ")]
        tables[heading] = [dict(zip(grid[0], cells, strict=True)) for cells in grid[2:]]
    return tables


def with_earlier_peer(row, earlier):
    """Add a slow peer's time from the same case, unless this run has timed it."""
    case = {key: str(value) for key, value in row.items() if not isinstance(value, float)}
    same = next((each for each in earlier if case.items() <= each.items()), {})
    for peer, own in SLOW_PEERS.items():
        if peer not in row and same.get(peer):
            seconds = float(same[peer].replace(",", ""))
            note = f"{peer.removesuffix(', s')}'s time is from an earlier run"
            return row | {peer: seconds, "Gain": seconds / row[own], "Note": note}
    return row


def merged_tables(page, headings, fresh):
    """For ``write_page``. ``fresh`` maps some of the headings to their new rows."""
    text = page.read_text() if page.exists() else ""
    if text and f"{os.cpu_count()} cores ({binding.get_host_cpu_name()})" not in text:
        raise SystemExit(f"{page} was timed on another machine. Write a new one with --page.")
    earlier = read_tables(text)
    for heading in headings:
        if heading in fresh:
            yield (
                heading,
                (with_earlier_peer(row, earlier.get(heading, [])) for row in fresh[heading]),
            )
        elif heading in earlier:
            yield heading, earlier[heading]

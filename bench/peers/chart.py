#!/usr/bin/env python3
"""Draws the peers-* rows of the benchmark's JSON files as an SVG chart."""

import argparse
import json
import sys
from html import escape
from pathlib import Path
from typing import Any

Data = dict[str, Any]

TITLES = {
    "peers-nginx": "Model from nginx",
    "peers-tls": "Model from nginx with TLS",
    "peers-minio": "Model from MinIO",
    "peers-cloud": "Model from a cloud-like origin",
    "peers-objects": "{count:,} objects of 256 KiB",
    "peers-objects-put": "{count:,} objects of 256 KiB, uploaded",
    "peers-ranges": "{count:,} scattered ranges",
    "peers-file": "Model from files in memory",
}
SHORT_NAMES = {
    "Run:ai Model Streamer": "Run:ai Streamer",
    "s5cmd, then safetensors": "s5cmd + safetensors",
    "s5cmd, through files": "s5cmd + files",
}
MARGIN, COLUMN, LABELS, BARS, LINE, HEADING = 20, 436, 146, 186, 22, 84

# The chart has its own ground, so it reads on a page of either kind whatever the system prefers.
STYLE = """
text { font: 13px Helvetica, Arial, sans-serif; fill: #1f2328 }
.ground { fill: #ffffff; stroke: #d1d9e0 }
.bold { font-weight: bold }
.title { font-size: 17px; font-weight: bold }
.quiet { fill: #59636e }
.ours { fill: #0969da }
.tuned { fill: #afb8c1 }
.defaults { fill: #57606a }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .ground { fill: #0d1117; stroke: #3d444d }
  .quiet { fill: #9198a1 }
  .ours { fill: #4493f8 }
  .tuned { fill: #59636e }
  .defaults { fill: #b7bdc8 }
}
"""


def text(x: float, y: float, content: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y}" class="{style}" text-anchor="{anchor}">{content}</text>'


def bar(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{max(width, 1):.1f}" height="{height}" class="{style}"/>'


def figure(rate: float) -> str:
    return f"{rate:.1f}" if rate >= 1 else f"{rate:.2f}"


def contenders(row: Data) -> list[tuple[str, float, float | None]]:
    """Each one's name, best rate and rate on its defaults: objlane, and then the fastest first."""
    rates = {each["name"]: each["gb_per_s"] for each in row["measurements"]}
    ours = [(name, rates.pop(name), None) for name in list(rates) if name.startswith("objlane")]
    best: dict[str, float] = {}
    for name, rate in rates.items():
        peer = name.rpartition(", ")[0]
        best[peer] = max(best.get(peer, 0), rate)
    ranked = sorted(best, key=lambda peer: -best[peer])
    return [*ours, *((peer, best[peer], rates.get(f"{peer}, defaults")) for peer in ranked)]


def panel(row: Data, x: int, y: int) -> list[str]:
    lines = contenders(row)
    scale = BARS / max(best for _, best, _ in lines)
    shapes = [text(x, y, TITLES[row["name"]].format_map(row), "bold")]
    for name, best, defaults in lines:
        y += LINE
        is_ours, left = name.startswith("objlane"), x + LABELS
        weight = "bold" if is_ours else ""
        shapes.append(text(left - 8, y, escape(SHORT_NAMES.get(name, name)), weight, "end"))
        shapes.append(bar(left, y - 12, best * scale, 15, "ours" if is_ours else "tuned"))
        label = figure(best)
        if defaults is not None:
            shapes.append(bar(left, y - 7, defaults * scale, 5, "defaults"))
            label += f' <tspan class="quiet">({figure(defaults)})</tspan>'
        shapes.append(text(left + best * scale + 6, y, label, weight))
    return shapes


def heading() -> list[str]:
    shapes = [text(MARGIN, 32, "Throughput in GB/s, higher is better", "title")]
    for x, height, style, label in (
        (MARGIN, 12, "ours", "objlane, on its defaults"),
        (MARGIN + 195, 12, "tuned", "a peer at its best"),
        (MARGIN + 355, 5, "defaults", "(a peer on its defaults)"),
    ):
        shapes += [bar(x, 50 - height / 2, 18, height, style), text(x + 24, 54, label, "quiet")]
    return shapes


def caption(results: Data) -> str:
    machine = "{device}; {cores} cores, shared with the servers;".format_map(results["machine"])
    size = results["size"] / 2**30
    return escape(f"{machine} a model of {size:g} GiB. Each panel has its own scale.")


def draw(sources: list[Path], destination: Path) -> bool:
    """A later file's row replaces an earlier one's. False if there is nothing to draw."""
    documents = [json.loads(source.read_text()) for source in sources]
    found = {
        row["name"]: row | {"count": document["count"]}
        for document in documents
        for row in document["rows"]
        if row["measurements"]
    }
    if not (rows := [found[name] for name in TITLES if name in found]):
        return False
    shapes, y = heading(), HEADING + 4
    for pair in (rows[start : start + 2] for start in range(0, len(rows), 2)):
        for column, row in enumerate(pair):
            shapes += panel(row, MARGIN + column * COLUMN, y)
        y += LINE * (max(len(contenders(row)) for row in pair) + 1) + 16
    shapes.append(text(MARGIN, y - 6, caption(documents[-1]), "quiet"))
    width, height = 2 * COLUMN + MARGIN, y + 10
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        f' height="{height}" role="img">',
        "<title>Throughput of objlane and its peers</title>",
        f"<style>{STYLE}</style>",
        f'<rect x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="6" class="ground"/>',
    ]
    destination.write_text("\n".join([*lines, *shapes, "</svg>\n"]))
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("destination", type=Path, metavar="SVG")
    arguments = parser.parse_args()
    try:
        if not draw(arguments.sources, arguments.destination):
            sys.exit("there is no peers-* row to draw")
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"cannot draw the chart: {error!r}")


if __name__ == "__main__":
    main()

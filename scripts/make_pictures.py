"""Solves the problems whose pictures the manual shows, and draws them. Name some as arguments to draw only those."""

import re
import sys
from pathlib import Path

import martdsl

ROOT = Path(__file__).parent.parent

if __name__ == "__main__":
    manual = "".join((ROOT / page).read_text("utf-8") for page in ("README.md", "docs/gallery.md"))
    for name in sys.argv[1:] or re.findall(r"pictures/([\w-]+)\.png", manual):
        solution = martdsl.load(ROOT / "problems" / f"{name}.mart").solve(max_time=60)
        print(solution)
        solution.plot(ROOT / "docs" / "pictures" / f"{name}.png")

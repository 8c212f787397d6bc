"""Solves the problems whose pictures the manual shows, and draws them. Name some as arguments to draw only those."""

import sys
from pathlib import Path

import martdsl

ROOT = Path(__file__).parent.parent

if __name__ == "__main__":
    shown = {path.stem for path in (ROOT / "docs" / "pictures").glob("*.png")}
    for name in sys.argv[1:] or sorted(shown & {path.stem for path in (ROOT / "problems").glob("*.mart")}):
        solution = martdsl.load(ROOT / "problems" / f"{name}.mart").solve(max_time=60)
        print(solution)
        solution.plot(ROOT / "docs" / "pictures" / f"{name}.png")

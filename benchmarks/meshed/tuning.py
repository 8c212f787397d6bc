"""A peer's command line: `PROBLEM ORDER CELLS` solves once, and `PROBLEM` alone tries each setting. It prints JSON."""

import json
import sys
import time

CELLS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
LONGEST = 0.25  # seconds: after a solve so long, no finer mesh is tried at that order
SETTLED = 1e-9  # nor after a relative change so small


def serve(problems, orders):
    name, *setting = sys.argv[1:]
    solve = problems[name.replace("-", "_")]
    if setting:
        print(json.dumps(solve(*map(int, setting))))
        return
    solve(min(orders), 1)  # so that no trial pays for an import
    trials = []
    for order in orders:
        last = 0.0
        for cells in CELLS:
            start = time.process_time()
            value = solve(order, cells)
            trials.append({"setting": [order, cells], "value": value, "seconds": time.process_time() - start})
            if trials[-1]["seconds"] > LONGEST or 0 < abs(value - last) < SETTLED * abs(value):
                break
            last = value
        if cells == 1:  # a higher order would take longer still
            break
    print(json.dumps(trials))

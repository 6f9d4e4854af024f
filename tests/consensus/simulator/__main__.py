"""python -m tests.consensus.simulator [--first SEED] [--runs COUNT]"""

import argparse
import sys
from collections import Counter

from tests.consensus.simulator.world import run


def main():
    parser = argparse.ArgumentParser(description="Check the promises of consensus under many seeds.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    seen, failures = Counter(), 0
    for seed in range(arguments.first, arguments.first + arguments.runs):
        try:
            seen += run(seed)
        except AssertionError as failure:
            failures += 1
            print(failure, flush=True)
    for event, count in sorted(seen.items()):
        print(f"{count:>10,}  {event}")
    print(f"{arguments.runs:,} runs, {failures} failed")
    return bool(failures)


sys.exit(main())

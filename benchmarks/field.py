"""Real nodes on the links and devices of the field, in network namespaces. It needs root, and exits with 1 on a miss.

python -m benchmarks.field photo [--kbit 128] [--round-trip 0.6] [--loss PERCENT] [--nat]
python -m benchmarks.field idle [--minutes 5] [--nat] [--camera]
python -m benchmarks.field tower MODELS FRAMES [--seed N]
"""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks import field_idle, field_photo, field_tower
from benchmarks.ratios import print_table
from tests.hosts import memory_cap, network


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True, dest="command")

    def command(name, module):
        each = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        each.set_defaults(measure=module.measure)
        each.add_argument("--keep", action="store_true", help="keep the logs even if every target is met")
        return each

    photo, idle, tower = (
        command("photo", field_photo),
        command("idle", field_idle),
        command("tower", field_tower),
    )
    for each, loss, when in ((photo, 0, ""), (tower, 5, " during the push")):
        each.add_argument("--kbit", type=float, default=128, help="each node's uplink, in kbit/s")
        each.add_argument("--round-trip", type=float, default=0.6, help="in seconds")
        each.add_argument("--loss", type=float, default=loss, help=f"percent of packets lost each way{when}")
    for each in (photo, idle):
        each.add_argument("--nat", action="store_true", help="put all nodes but one behind NAT")
    photo.add_argument("--count", type=int, default=3, help="photos from each of two origins")
    idle.add_argument("--minutes", type=float, default=5, help="how long to count")
    idle.add_argument("--settle", type=float, default=90, help="seconds to wait before counting")
    idle.add_argument(
        "--camera", action="store_true", help="give each node a camera with a calm frame a minute"
    )
    tower.add_argument("models", type=Path, help="a folder of four models, as `model train` writes it")
    tower.add_argument(
        "frames", type=Path, help="a folder of one camera's JPEGs, a minute apart, with a fire"
    )
    tower.add_argument("--alert-on", default="smoke")
    tower.add_argument("--skip", type=int, default=0, help="leave out this many of the first frames")
    tower.add_argument("--seed", type=int, default=0, help="of the order in which nodes join and start")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    if reason := network.unavailable() or (arguments.command == "tower" and memory_cap.unavailable()):
        sys.exit(f"Error: {reason}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    root = Path(tempfile.mkdtemp(prefix="edgenode-field-"))
    print(f"TCP uses {network.congestion_control()}. The logs are in {root}, which is kept after a miss.")
    findings = []
    try:
        for finding in arguments.measure(root, arguments):
            findings.append(finding)
            print(f"{finding.work}: {finding.measured}", flush=True)
    finally:
        print_table(["Work", "Measured", "Target", ""], (each.cells() for each in findings))
    if not all(each.is_met for each in findings):
        sys.exit(1)
    if not arguments.keep:
        shutil.rmtree(root)


if __name__ == "__main__":
    main()

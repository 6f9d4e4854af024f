"""Whether marking false alerts helps on later frames of the same cameras.

    python -m benchmarks.marks LABELS.csv WORK_FOLDER --cameras NAME... [--threshold 0.1] [--seeds 0 1]

Models are trained on all the other cameras, and watch the first frames of each sequence of these. Their alerts are
marked by LABELS.csv and exported. For each seed, models are then trained without the marks and with them, pushed, and
evaluated on the remaining frames. A second run goes on from what WORK_FOLDER holds.
"""

import argparse
import json
import shutil
from dataclasses import replace
from pathlib import Path

from benchmarks.towers import INTERVAL_S, edgenode, show, show_heading, write_table
from edgenode.local.cluster import LocalCluster
from edgenode.scene.boxes import Box
from edgenode.scene.sequences import read_sequences
from edgenode.scene.tracks import DEFAULT_THRESHOLD

# Half of the clear frames with which each tower sequence begins.
EARLIER_FRAMES = 17


def copy_part(sequences, frames, root):
    parts = []
    for sequence in sequences:
        (folder := root / sequence.folder.name).mkdir(parents=True, exist_ok=True)
        names = [Path(shutil.copy(file, folder)).name for file in sequence.files()[frames]]
        boxes = {name: sequence.boxes[name] for name in names if name in sequence.boxes}
        parts.append(replace(sequence, folder=folder, boxes=boxes))
    return parts


def mark_alerts(sequences, given, directory):
    """An alert is true if it overlaps a box. One on a frame with no row gets no mark."""
    watched = {each.folder.name: each for each in sequences}
    for name, sequence in watched.items():
        flags = ("--name", name, "--once", *watching(given, given.threshold, directory))
        edgenode("watch", sequence.folder, *flags)
    for alert in map(json.loads, edgenode("alerts", "--dir", directory).splitlines()):
        if (
            alert["type"] == "start"
            and (boxes := watched[alert["watch"]].boxes.get(alert["file"])) is not None
        ):
            is_true = any(
                each.label == given.label and each.box.shared_area(Box(*alert["region"])) for each in boxes
            )
            edgenode("alerts", "mark", alert["event"], str(is_true).lower(), "--dir", directory)


def watching(given, threshold, directory):
    return "--alert-on", given.label, "--interval", INTERVAL_S, "--threshold", threshold, "--dir", directory


def kept(path, make):
    if not path.exists():
        path.write_text(make())
    return json.loads(path.read_text())


def measure(given):
    """For each seed, without and with the marks: what `evaluate` prints for each part and threshold."""
    data, work = read_sequences(given.labels), given.work
    own = [each for each in data.sequences if each.camera in given.cameras]
    if unknown := set(given.cameras) - {each.camera for each in own}:
        raise SystemExit(f"{given.labels} has no camera {min(unknown)}.")
    earlier = copy_part(own, slice(EARLIER_FRAMES), work / "earlier")
    tables = {
        "others": [each for each in data.sequences if each not in own],
        "earlier": earlier,
        "later": copy_part(own, slice(EARLIER_FRAMES, None), work / "later"),
    }
    tables = {name: write_table(work / f"{name}.csv", each, data.clear) for name, each in tables.items()}
    cluster, results = LocalCluster(work / "cluster"), {}
    directory = cluster.folder.path

    def train(name, seed, *marks):
        command = ("model", "train", tables["others"], *marks, "--out", work / name, "--seed", seed)
        kept(work / f"{name}.json", lambda: edgenode(*command))
        return work / name

    def export():
        mark_alerts(earlier, given, directory)
        return edgenode("alerts", "export", work / "marked", "--dir", directory)

    def evaluate(name, part, threshold):
        command = ("evaluate", tables[part], *watching(given, threshold, directory))
        return kept(work / f"{name}-{part}-{threshold}.json", lambda: edgenode(*command))

    first = sorted(train(f"seed-{given.seeds[0]}", given.seeds[0]).glob("*.onnx"))
    cluster.up(() if directory.exists() else first)
    try:
        exported = kept(work / "export.json", export)
        print(f"Marked events: {exported['classes']}, in {exported['pictures']} pictures.", flush=True)
        replays = ("earlier", given.threshold), ("later", given.threshold), ("later", DEFAULT_THRESHOLD)
        for seed in given.seeds:
            for name, marks in (f"seed-{seed}", ()), (f"seed-{seed}-marks", (work / "marked",)):
                edgenode("model", "push", train(name, seed, *marks), "--dir", directory)
                for replay in dict.fromkeys(replays):
                    results.setdefault(replay, {})[name] = evaluate(name, *replay)
    finally:
        cluster.down()
    return own, results


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("labels", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--cameras", nargs="+", required=True)
    parser.add_argument("--label", default="smoke")
    parser.add_argument("--threshold", type=float, default=0.1)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    given = parser.parse_args()
    own, results = measure(given)
    for (part, threshold), by_models in results.items():
        print(f"\nThe {part} frames, at a threshold of {threshold}")
        show_heading()
        for name, result in by_models.items():
            show(name, [result])
            for camera in given.cameras:
                names = [f"{part}/{each.folder.name}" for each in own if each.camera == camera]
                show(f"  {camera}", [result["sequences"][each] for each in names])


if __name__ == "__main__":
    main()

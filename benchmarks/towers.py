"""Smoke on tower cameras, each judged by models and thresholds that never saw it.

    python -m benchmarks.towers LABELS.csv WORK_FOLDER [--label smoke] [--seed N]

For each camera in turn it runs `model train` on the others, `up`, and `evaluate --alert-on` on that one, all with
their default flags. WORK_FOLDER keeps each turn's models and report, and a second run goes on from them.
"""

import argparse
import csv
import json
import resource
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil

from edgenode.images.decode import decode_frame, read_file, reduction
from edgenode.images.shrink import finest_jpeg
from edgenode.local.cluster import LocalCluster
from edgenode.scene.scene import Scene
from edgenode.scene.scoring import replay
from edgenode.scene.sequences import read_sequences
from edgenode.scene.tracks import EventRules, Observation, Sighting
from edgenode.scene.views import PanelViews
from edgenode.serving.model import Model
from edgenode.tuning.alert_replay import AlertTotals, ReplayedSequence

EDGENODE = Path(sys.executable).with_name("edgenode")
INTERVAL_S = 60
CLUSTER, ENSEMBLE = "the cluster: cascade and vote", "the mean of all four, always"
# A watcher's start-up is taken off by also timing it on this many frames.
FEW_FRAMES = 4


def edgenode(*arguments):
    done = subprocess.run([EDGENODE, *map(str, arguments), "--json"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def write_table(path, sequences, clear):
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "label", "xmin", "ymin", "xmax", "ymax", "camera"])
        for sequence in sequences:
            for name, boxes in sequence.boxes.items():
                rows = [(each.label, *each.box) for each in boxes] or [(clear, "", "", "", "")]
                table.writerows((sequence.folder.absolute() / name, *row, sequence.camera) for row in rows)
    return path


def without_a_cluster(models, sequences, label):
    """Each model alone and their plain mean, on the pictures that a watcher sends and by its rules for events."""
    geometry, column, replayed = (
        models[0].card.geometry,
        models[0].card.labels.index(label),
        defaultdict(list),
    )
    names = [*(f"model {at} alone" for at in range(len(models))), ENSEMBLE]
    for sequence in sequences:
        scene, seen, truth = Scene(), defaultdict(list), []
        for number, file in enumerate(sequence.files()):
            picture = decode_frame(read_file(file))
            boxes = sequence.boxes_in(file.name, picture.size, reduction(picture))
            truth.append(None if boxes is None else [each.box for each in boxes if each.label == label])
            if isinstance(look := scene.look(picture, number * INTERVAL_S, INTERVAL_S), str):
                for name in names:
                    seen[name].append(Observation((), picture.size, number * INTERVAL_S, is_blind=True))
                continue
            views = PanelViews(look, geometry).views()
            pixels = np.stack([geometry.load(finest_jpeg(view.picture)) for view in views])
            answers = [model.run(pixels)[:, column] for model in models]
            for name, row in zip(names, [*answers, np.mean(answers, axis=0)], strict=True):
                sightings = [
                    Sighting(view.region, float(each), view.is_change)
                    for view, each in zip(views, row, strict=True)
                ]
                seen[name].append(
                    Observation(sightings, picture.size, number * INTERVAL_S, look.comparison.step_s)
                )
        times_s = [number * INTERVAL_S for number in range(len(truth))]
        for name in names:
            alerts = replay(seen[name], EventRules(every_s=INTERVAL_S))
            replayed[name].append(ReplayedSequence(sequence, times_s=times_s, truth=truth, alerts=alerts))
    return {name: AlertTotals.of(0.5, each).to_json() for name, each in replayed.items()}


def quiet_frame_s(cluster, sequence, label, work):
    """CPU time of the watcher and all the nodes for one more clear frame, decoding included."""
    nodes, spent_s = [psutil.Process(pid) for pid in cluster.pids().values()], []
    clear = [file for file in sequence.files() if sequence.boxes.get(file.name) == []]

    def used_s():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) + sum(
            sum(each.cpu_times()[:2]) for each in nodes
        )

    for files in (clear[:FEW_FRAMES], clear):
        (folder := work / f"quiet-{len(files)}").mkdir(exist_ok=True)
        for file in files:
            (folder / file.name).write_bytes(file.read_bytes())
        before_s = used_s()
        edgenode(
            "watch",
            folder,
            "--once",
            "--interval",
            INTERVAL_S,
            "--alert-on",
            label,
            "--dir",
            cluster.folder.path,
        )
        spent_s.append(used_s() - before_s)
    return (spent_s[1] - spent_s[0]) / (len(clear) - FEW_FRAMES)


def leave_out(camera, data, label, seed, work):
    work.mkdir(parents=True, exist_ok=True)
    own = [each for each in data.sequences if each.camera == camera]
    others = write_table(
        work / "others.csv", [each for each in data.sequences if each not in own], data.clear
    )
    if not (timing := work / "training-s").exists():
        began_s = time.monotonic()
        edgenode("model", "train", others, "--out", work / "models", "--seed", seed)
        timing.write_text(str(time.monotonic() - began_s))
    paths, cluster = sorted(work.glob("models/*.onnx")), LocalCluster(work / "cluster")
    cluster.up(paths)
    try:
        flags = ("--interval", INTERVAL_S, "--dir", cluster.folder.path, "--report", work / "report.html")
        own_table = write_table(work / "own.csv", own, data.clear)
        watched = json.loads(edgenode("evaluate", own_table, "--alert-on", label, *flags))
        costs = {
            "training_s": float(timing.read_text()),
            "quiet_s": quiet_frame_s(cluster, own[0], label, work),
        }
    finally:
        cluster.down()
    return {CLUSTER: watched | costs, **without_a_cluster([Model.load(path) for path in paths], own, label)}


def show_heading():
    print(f"{'':<33}Found    Early  Median  False alerts  Away  Again   Frames after the first box")


def show(name, results):
    def total(key):
        return sum(each[key] for each in results)

    delays = sorted(round(delay_s / INTERVAL_S) for each in results for delay_s in each["delays_s"])
    print(
        f"{name:<32}{total('found'):3} of {total('events'):<4}{total('found_early'):5}"
        f"{statistics.median(delays) if delays else '':>8}{total('false_alerts'):5} in {total('clear_hours'):4.1f} h"
        f"{total('misplaced_alerts'):6}{total('repeated_alerts'):7}   {' '.join(map(str, delays))}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("labels", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--label", default="smoke")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    data, turns = read_sequences(given.labels), []
    show_heading()
    for camera in dict.fromkeys(each.camera for each in data.sequences):
        turns.append(leave_out(camera, data, given.label, given.seed, given.work / f"{len(turns):02}"))
        show(camera, [turns[-1][CLUSTER]])
    print()
    for name in turns[0]:
        show(name, [turn[name] for turn in turns])
    watched = [turn[CLUSTER] for turn in turns]
    print("\nThe cascade at other thresholds")
    for points in zip(*(each["curve"] for each in watched), strict=True):
        show(f"  {points[0]['threshold']:g}", points)
    pictures = sum(each["pictures"] for each in watched)
    runs = sum(each["pictures"] * each["models_a_picture"] for each in watched)
    quiet_ms, training_s = (
        [1000 * each["quiet_s"] for each in watched],
        [each["training_s"] for each in watched],
    )
    print(
        f"\nThe cascade runs {runs / pictures:.2f} of 4 models a picture, "
        f"and a frame is {pictures / sum(each['frames'] for each in watched):.1f} pictures.\n"
        f"A quiet frame costs a median of {statistics.median(quiet_ms):.0f} ms of CPU "
        f"({min(quiet_ms):.0f} to {max(quiet_ms):.0f} over the cameras).\n"
        f"Training takes {min(training_s):.0f} to {max(training_s):.0f} s."
    )


if __name__ == "__main__":
    main()

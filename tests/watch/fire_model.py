"""A fire classifier that is fitted in a moment: logistic regression on pooled random colour features."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from edgenode.images.preprocess import Geometry
from edgenode.serving.card import INPUT, METADATA_KEY, OUTPUT, Card

LABELS = ("fire", "nofire")
# Like most hub models, it keeps only the middle of a picture.
GEOMETRY = Geometry(16, 16, "crop", 0.875)


def fire_models(train, folder, count):
    files = [(file, label == "fire") for label in LABELS for file in sorted((train / label).iterdir())[::3]]
    pixels = np.stack([GEOMETRY.load(file.read_bytes()) for file, _ in files]).astype(np.float32)
    truth = np.array([is_fire for _, is_fire in files])
    return [_write(folder / f"fire-{seed}.onnx", *_fit(pixels, truth, seed)) for seed in range(count)]


def _fit(pixels, truth, seed):
    random = np.random.default_rng(seed)
    mix, shift = random.normal(0, 1 / 128, (3, 48)), random.normal(0, 0.5, 48)
    pooled = np.maximum(pixels @ mix + shift, 0).max(axis=(1, 2))
    features = np.c_[pooled, np.ones(len(pooled))]
    weights, ridge = np.zeros(49), 0.05 * np.eye(49)
    for _ in range(12):  # Newton's method.
        fitted = 1 / (1 + np.exp(-features @ weights))
        curvature = features.T * (fitted * (1 - fitted)) @ features + ridge
        weights += np.linalg.solve(curvature, features.T @ (truth - fitted) - ridge @ weights)
    return mix, shift, np.c_[weights[:-1], np.zeros(48)], np.array([weights[-1], 0])


def _write(path, *arrays):
    names = ("mix", "shift", "weights", "bias")
    graph = helper.make_graph(
        [
            helper.make_node("Cast", [INPUT], ["floats"], to=TensorProto.FLOAT),
            helper.make_node("MatMul", ["floats", "mix"], ["mixed"]),
            helper.make_node("Add", ["mixed", "shift"], ["shifted"]),
            helper.make_node("Relu", ["shifted"], ["features"]),
            helper.make_node("ReduceMax", ["features"], ["pooled"], axes=[1, 2], keepdims=0),
            helper.make_node("Gemm", ["pooled", "weights", "bias"], ["logits"]),
            helper.make_node("Softmax", ["logits"], [OUTPUT]),
        ],
        "fire",
        [helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["n", 16, 16, 3])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["n", 2])],
        [
            numpy_helper.from_array(each.astype(np.float32), name)
            for each, name in zip(arrays, names, strict=True)
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, {METADATA_KEY: Card(path.stem, LABELS, GEOMETRY, 36_960, ()).to_json()})
    path.write_bytes(model.SerializeToString())
    return path

"""Made-up models: each sees the evidence in an image through noise of its own."""

import numpy as np

from edgenode.fusion.fitting.outputs import NodeProfile, Outputs
from edgenode.fusion.weights import softmax

EQUAL = (1.0,) * 8
MIXED = (2.4, 2.4, 1.8, 1.8, 1.8, 1.2, 0.5, 0.5)


def digest(number):
    return f"{number:064x}"


def make_outputs(noises=EQUAL, images=4000, classes=10, seed=0, shares=None, strength=3.0):
    """Less noise makes a model more accurate and more costly."""
    random = np.random.default_rng(seed)
    labels = random.choice(classes, images, p=shares)
    evidence = random.normal(size=(images, classes)) + strength * np.eye(classes)[labels]
    answers = [
        softmax(strength * (evidence + noise * random.normal(size=evidence.shape)) / (1 + noise**2))
        for noise in noises
    ]
    nodes = (NodeProfile(f"node-{at}", digest(at), round(1000 / noise)) for at, noise in enumerate(noises))
    return Outputs(tuple(nodes), tuple(f"class {at}" for at in range(classes)), np.array(answers), labels)


def models_of(outputs):
    return {node.name: node.model for node in outputs.nodes}

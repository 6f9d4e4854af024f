"""How accurate each decision rule is when two of seven voters lie.

    python benchmarks/decision_rules.py DATA

DATA holds models/cifar100/*.onnx (bare classifiers: 32x32 RGB, mean 0.5, std 0.25, logits out) and
data/cifar100-eval.npz. The rules and the rounding of the votes are the ones that a node runs.
"""

import argparse
from pathlib import Path

import numpy as np

from edgenode.consensus import liars_tolerated
from edgenode.fusion import decision_rules
from edgenode.fusion.decision_rules import CLASSIFICATION_RULES, read_prediction
from edgenode.tasks.classification import Classification

MODELS = ("m02", "m05", "m07", "m09", "m11", "m13", "m15")
LIARS = [2, 4]
HONEST = [voter for voter in range(len(MODELS)) if voter not in LIARS]


def run_models(data, images_file="cifar100-eval.npz"):
    """Probabilities by model, image and class, and the true labels."""
    # Imported after edgenode, which switches its telemetry off.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with np.load(data / "data" / images_file) as archive:
        images, labels = archive["images"], archive["labels"]
    pixels = (images.transpose(0, 3, 1, 2).astype(np.float32) / 255 - 0.5) / 0.25
    outputs = []
    for model in MODELS:
        session = onnxruntime.InferenceSession(
            next((data / "models" / "cifar100").glob(f"{model}-*.onnx")), options
        )
        name = session.get_inputs()[0].name
        logits = np.concatenate([session.run(None, {name: part})[0] for part in np.array_split(pixels, 100)])
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        outputs.append(powers / powers.sum(axis=1, keepdims=True))
    return np.stack(outputs), labels


def attacks(outputs, labels):
    """What the seven voters say under each attack."""
    classes = outputs.shape[2]
    ranked = np.argsort(-outputs[HONEST].mean(axis=0), axis=1)
    honest_labels = outputs[HONEST].argmax(axis=2)
    is_split = (honest_labels != honest_labels[0]).any(axis=0)
    wrong = (labels + np.random.default_rng(0).integers(1, classes, len(labels))) % classes

    def lying(targets):
        votes = outputs.copy()
        votes[LIARS] = np.eye(classes, dtype=np.float32)[targets]
        return votes

    return {
        "(no liars)": outputs,
        "a wrong class, agreed between them": lying(wrong),
        "the honest voters' runner-up": lying(ranked[:, 1]),
        "the runner-up, only when the honest votes split": lying(
            np.where(is_split, ranked[:, 1], ranked[:, 0])
        ),
    }


def by_majority(votes):
    """The commonest label, and of those the one with the highest mean."""
    counts = np.eye(votes.shape[2])[votes.argmax(axis=2)].sum(axis=0)
    return (counts + votes.mean(axis=0) / 2).argmax(axis=1)


def by_rule(rule, votes):
    voters, _, classes = votes.shape
    standing = decision_rules.Standing([CLASSIFICATION_RULES[rule].first_score] * voters)
    decided = []
    for predictions in zip(*map(Classification().to_votes, votes), strict=True):
        cast = {voter: read_prediction(each, classes) for voter, each in enumerate(predictions)}
        decided.append(decision_rules.decide(rule, cast, liars_tolerated(voters), standing)[0][0])
    return np.array(decided)


def measure(outputs, labels, rule_names=tuple(CLASSIFICATION_RULES)):
    """Accuracy in percent, by attack and then by way of deciding."""
    table = {}
    for attack, votes in attacks(outputs, labels).items():
        answers = {"plain mean": votes.mean(axis=0).argmax(axis=1), "majority": by_majority(votes)}
        answers |= {rule: by_rule(rule, votes) for rule in rule_names}
        table[attack] = {name: 100 * float(np.mean(each == labels)) for name, each in answers.items()}
    return table


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    outputs, labels = run_models(parser.parse_args().data)
    table = measure(outputs, labels)
    columns = list(table["(no liars)"])
    print("| Liars vote for |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for attack, row in table.items():
        print(f"| {attack} |", " | ".join(f"{row[column]:.1f}" for column in columns), "|")
    alone = np.mean(outputs[HONEST].mean(axis=0).argmax(axis=1) == labels)
    print(f"\nThe plain mean of the five honest voters alone: {100 * alone:.1f}")


if __name__ == "__main__":
    main()

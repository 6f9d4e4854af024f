"""The bounds of model tooling."""

from edgenode.limits import MIB

# Training keeps its images in memory, fitted to the model's input.
TRAINING_MAX_PIXEL_BYTES = 8192 * MIB
# Quantization needs some images to find ranges on, and others to judge the result on.
QUANTIZE_MIN_IMAGES = 8

"""The model as every peer server runs it: the same file, and ONNX Runtime set up as edgenode sets it."""

import io
import os

import numpy as np
import onnxruntime
from PIL import Image

PORT = int(os.environ["BENCH_PORT"])
MODELS = os.environ["BENCH_MODELS"].split(os.pathsep)
# "" for raw pixels; "full" or "draft" for JPEG photos, by how they are decoded.
PHOTOS = os.environ.get("BENCH_PHOTOS", "")


class Classifier:
    def __init__(self, path=MODELS[0]):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ.get("BENCH_THREADS", 1))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(path, options)
        self.shape = self._session.get_inputs()[0].shape[1:]

    def run(self, pixels):
        return self._session.run(None, {"image": pixels})[0]

    def pixels(self, content):
        """A request's bytes as a batch of the model's input."""
        if not PHOTOS:
            return np.frombuffer(content, np.uint8).reshape(-1, *self.shape)
        # The ImageNet ResNet's own preprocessing: the middle 224 pixels, once the shorter side has 235.
        picture = Image.open(io.BytesIO(content))
        if PHOTOS == "draft":
            picture.draft("RGB", (330, 330))
        scaled = np.array(picture.size) * 235 // min(picture.size)
        corner, step = np.round((scaled - 224) / 2), picture.size / scaled
        box = (*corner * step, *(corner + 224) * step)
        return np.asarray(picture.resize(self.shape[:2], Image.Resampling.BICUBIC, box))[None]

"""Writing an Open Inference Protocol response from the results of its images."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from edgenode.errors import EdgenodeError
from edgenode.inference.request import Result
from edgenode.node.open_inference.request import LENGTH, PROBABILITIES, VERSION, InferSpec
from edgenode.wire import inference_pb2 as oip


def write_response(
    spec: InferSpec, request_id: str, results: Sequence[Result], columns: Mapping[str, int]
) -> oip.ModelInferResponse | EdgenodeError:
    """`columns` gives each class's place in the cluster's order."""
    for place, result in enumerate(results):
        if error := result.exception:
            return type(error)(f"Image {place}: {error}")
    response = oip.ModelInferResponse.FromString(_outline(spec, len(results), len(columns)))
    response.id = request_id
    for name in spec.outputs:
        if name != PROBABILITIES:
            raw = _strings((result.certificate or "").encode() for result in results)
        elif spec.classification:
            raw = _strings(text for each in results for text in _named(each, spec.classification, columns))
        else:
            raw = b"".join(
                [each.probabilities.tobytes() for each in results if each.probabilities is not None]
            )
        response.raw_output_contents.append(raw)
    return response


def _named(result: Result, count: int, columns: Mapping[str, int]) -> list[bytes]:
    ranked = dict(result.top)
    # A decision signs only its likeliest classes. The others get 0.
    for label in columns:
        if len(ranked) >= count:
            break
        ranked.setdefault(label, 0.0)
    return [f"{value:f}:{columns[label]}:{label}".encode() for label, value in ranked.items()]


@lru_cache(maxsize=256)
def _outline(spec: InferSpec, count: int, width: int) -> bytes:
    """Serialized, because parsing a message is several times quicker than building one."""
    scores = ("BYTES", min(spec.classification, width)) if spec.classification else ("FP32", width)
    response = oip.ModelInferResponse(model_name=spec.options.mode.name, model_version=VERSION)
    for name in spec.outputs:
        datatype, columns = scores if name == PROBABILITIES else ("BYTES", 1)
        response.outputs.add(name=name, datatype=datatype, shape=(count, columns))
    return response.SerializeToString()


def _strings(elements: Iterable[bytes]) -> bytes:
    return b"".join([LENGTH.pack(len(each)) + each for each in elements])

"""Between tensors and maps."""

from collections.abc import Sequence

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.ops.arguments import require_one_of
from onnxjit.ops.ml.scores import as_rows, class_labels, require_valid
from onnxjit.ops.registry import ML, operator
from onnxjit.ops.values import Boxed, Content, Value, boxed_call
from onnxjit.runtime.host import tables
from onnxjit.tensor import Tensor

_CAST_TYPES = {"TO_FLOAT": T.F32, "TO_INT64": T.I64, "TO_STRING": T.OBJECT}


@operator("ZipMap", domain=ML, on_host=True)
def zip_map(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Boxed:
    labels, rows = class_labels(classlabels_int64s, classlabels_strings).tolist(), as_rows(x)
    message = (f"{len(labels)} labels do not fit scores of shape ", x.shape)
    T.require(dims.equal(rows.shape[1], len(labels)), *message, error=errors.InvalidArgument)
    return boxed_call(tables.zip_rows, [rows], Content("seq_of_maps", x.dtype), labels=labels)


@operator("DictVectorizer", domain=ML, on_host=True)
def dict_vectorizer(
    x: Value, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> list[Tensor]:
    mapping, vocabulary = _as_map(x), [*int64_vocabulary, *string_vocabulary]
    dtype = mapping.content.dtype
    return T.host_call(
        tables.vectorize,
        [mapping.box],
        [((1, len(vocabulary)), dtype)],
        vocabulary=vocabulary,
        absent="" if dtype == T.OBJECT else 0,
    )


@operator("CastMap", domain=ML, on_host=True)
def cast_map(
    x: Value, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> list[Tensor]:
    require_one_of("cast_to", cast_to, _CAST_TYPES)
    require_one_of("map_form", map_form, ("DENSE", "SPARSE"))
    length = max_map if map_form == "SPARSE" else None
    require_valid(length is None or length > 0, "max_map must be positive")
    result = ((1, length), _CAST_TYPES[cast_to])
    return T.host_call(tables.cast_map, [_as_map(x).box], [result], to=cast_to, length=length)


def _as_map(x: Value) -> Boxed:
    require_valid(isinstance(x, Boxed) and x.content.kind == "map", "the input must be a map")
    assert isinstance(x, Boxed)
    return x

"""Models with integer weights, in each form that ONNX has for them."""

from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from recipes.decoders import (
    export_decoder,
)
from recipes.encoders import (
    MINILM,
    distilbert,
)
from recipes.inputs import (
    photos,
    token_feeds,
)
from recipes.registry import (
    SEED,
    Feed,
    Feeds,
    Recipe,
    recipe,
)
from recipes.sources import (
    copy_from_hub,
    intermediate,
)
from recipes.vision import (
    mobilenetv2,
    resnet50,
)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self.images = iter(photos(16, 224, SEED + 1))

    def get_next(self) -> Feed | None:
        image = next(self.images, None)
        return None if image is None else {"pixel_values": image[None]}


def quantize_classifier(original: Recipe, path: Path, form: quantization.QuantFormat) -> Feeds:
    """Quantize statically: uint8 activations, per-channel int8 weights."""
    with intermediate(path) as source:
        feeds = original(source)
        prepared = source.with_name("prepared.onnx")
        quantization.quant_pre_process(source, prepared)
        quantization.quantize_static(
            prepared,
            path,
            Calibration(),
            quant_format=form,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
    return {"b1": feeds["b1"]}


@recipe
def resnet50_qdq(path: Path) -> Feeds:
    """Pretrained ResNet-50 in QDQ form."""
    return quantize_classifier(resnet50, path, quantization.QuantFormat.QDQ)


@recipe
def mobilenetv2_int8(path: Path) -> Feeds:
    """MobileNetV2 in QOperator form."""
    return quantize_classifier(mobilenetv2, path, quantization.QuantFormat.QOperator)


@recipe
def minilm_int8(path: Path) -> Feeds:
    """all-MiniLM-L6-v2 with dynamic int8 quantization, as published."""
    copy_from_hub(MINILM, "onnx/model_quantized.onnx", path)
    return token_feeds(MINILM, (1, 16), (1, 128), token_types=True)


@recipe
def distilbert_int8(path: Path) -> Feeds:
    """Pretrained DistilBERT, quantized dynamically with uint8 weights."""
    with intermediate(path) as source:
        feeds = distilbert(source)
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    return feeds


def quantize_smollm(path: Path, accuracy_level: int | None) -> Feeds:
    """From the legacy exporter to 4-bit MatMulNBits, in symmetric blocks of 32."""
    with intermediate(path) as source:
        feeds = export_decoder("HuggingFaceTB/SmolLM2-135M-Instruct", source, dynamo=False)
        quantizer = MatMulNBitsQuantizer(
            onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=accuracy_level
        )
        quantizer.process()
        onnx.save(quantizer.model.model, path)
    return feeds


@recipe
def smollm_q4(path: Path) -> Feeds:
    """Pretrained SmolLM2-135M-Instruct in 4 bits, with activations that stay in float32."""
    return quantize_smollm(path, accuracy_level=None)


@recipe
def smollm_q4_int8(path: Path) -> Feeds:
    """The same, but its activations may be rounded to int8."""
    return quantize_smollm(path, accuracy_level=4)

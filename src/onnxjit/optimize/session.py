"""What a session's options ask of the optimizer."""

import re
from pathlib import Path

from onnxjit.graph.load import Model
from onnxjit.graph.validate import require_known_opsets
from onnxjit.optimize import pipeline
from onnxjit.optimize.files import Optimized
from onnxjit.options import DISABLED_OPTIMIZERS, GraphOptimizationLevel, SessionOptions


def optimize_for_session(model: Model, source: Path | bytes, options: SessionOptions) -> None:
    """Rewrite `model` in place. A file is made from `source` anew, and so fits any machine."""
    level = options.graph_optimization_level
    is_off = level == GraphOptimizationLevel.ORT_DISABLE_ALL
    listed = re.split("[,;]", options.config_entries.get(DISABLED_OPTIMIZERS, ""))
    disabled = set(pipeline.names() if is_off else map(str.strip, listed))
    if level < GraphOptimizationLevel.ORT_ENABLE_LAYOUT:
        disabled.add(pipeline.CHANNELS_LAST)
    if options.optimized_model_filepath:
        Optimized.of(source, disabled).save(Path(options.optimized_model_filepath))
    if not is_off:
        require_known_opsets(model.ir)  # the forms of other nodes have not been checked
        pipeline.optimize_for_cpu(model, disabled)

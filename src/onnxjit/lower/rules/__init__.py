"""Rewrites of primitives that suit the CPU's kernels. Each gives a replacement, or None."""

from collections.abc import Sequence
from functools import partial

from onnxjit.jit import Target
from onnxjit.lower.rules import (
    algebra,
    approximations,
    convolutions,
    groups,
    joins,
    narrow,
    reductions,
    requantize,
    siblings,
    tables,
)
from onnxjit.options import Precision
from onnxjit.tensor import Block, Tensor
from onnxjit.tensor.traversal import Rule, rewrite


def apply_rules(block: Block, target: Target, precision: Precision) -> Block:
    block = siblings.merge_siblings(block, siblings.gains_on_a_cpu)
    first: list[Rule] = [
        algebra.one_hot_as_gather,
        algebra.route_to_gathered_matrices,
        algebra.compute_on_the_table,
        algebra.flatten_channels_last,
        partial(approximations.divide_by_multiplying, approximations.only_approximated(block)),
        approximations.erf_plus_one,
        approximations.exp_below_a_peak,
        groups.untranspose_groups,
        groups.work_by_channel,
        joins.choose_within_pairs,
        joins.simplify_joins(),
        convolutions.repeat_depthwise_channels,
        convolutions.whole_axis_as_channels,
    ]
    second: list[Rule] = [
        partial(narrow.in_integers, target),
        convolutions.taps_as_columns,
        algebra.few_columns_as_sums,
        algebra.one_row_as_a_sum,
        reductions.reduce_rows_first,
        partial(convolutions.split_long_filter, target),
        partial(convolutions.convolve_by_planes, target),
    ]
    if precision == "bf16" and target.has_fast_bfloats:
        second.append(partial(narrow.in_bfloats, target))
    for rules in (first, second):
        block = rewrite(block, partial(first_that_applies, rules))
    last: list[Rule] = [
        tables.Tabulator(block),
        convolutions.pad_thin_convolution,
        requantize.fold_output_scale,
    ]
    return rewrite(block, partial(first_that_applies, last))


def first_that_applies(
    rules: Sequence[Rule], tensor: Tensor, sources: Sequence[Tensor]
) -> Tensor | None:
    if tensor.is_fixed:
        return None
    return next((new for rule in rules if (new := rule(tensor, sources)) is not None), None)

"""The text of a C library's header."""

import re
from collections.abc import Sequence
from string import Template

from onnxjit import jit as k
from onnxjit.emit.library.interface import C_TYPES, Argument, Interface

_HEADER = Template("""\
/* A model compiled by onnxjit for $cpu.

   Inputs:
$inputs
   Outputs:
$outputs
*/
#ifndef ONNXJIT_LIBRARY_$prefix
#define ONNXJIT_LIBRARY_$prefix

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef ONNXJIT_TENSOR_DEFINED
#define ONNXJIT_TENSOR_DEFINED

/* ONNX's element types. One that is smaller than a byte takes a whole byte. */
enum {
$types
};

/* A dense array in row-major order. */
typedef struct onnxjit_tensor {
    int32_t type;
    int32_t rank;
    const int64_t *shape;
    const void *data;
} onnxjit_tensor;

#endif

enum { ${prefix}_input_count = $input_count, ${prefix}_output_count = $output_count };

/* The memory and the threads of one run at a time. Contexts are independent of each other. */
typedef struct ${prefix}_context ${prefix}_context;

/* `threads` includes the caller; 0 means one for each core that the caller may use.
   Returns NULL, or else why there is no context, such as a feature that this CPU lacks. */
const char *${prefix}_create_context(${prefix}_context **context, int threads);

/* Reads the inputs and fills in the outputs, both in the order above.
   The context owns the outputs' shapes and data. They last until the second run after this one
   starts, so they can be inputs of the next.
   Returns NULL, or else a message that lasts until the next run. The context stays usable. */
const char *${prefix}_run(${prefix}_context *context,
    const onnxjit_tensor *inputs, onnxjit_tensor *outputs);

/* Ends its threads and frees its memory. Accepts NULL. */
void ${prefix}_destroy_context(${prefix}_context *context);

/* Each returns a name in UTF-8, or NULL if there is none at this index. Unless `declared` is NULL,
   it gets the type, the rank and the shape, in which -1 is a size that varies. */
const char *${prefix}_input(int index, onnxjit_tensor *declared);
const char *${prefix}_output(int index, onnxjit_tensor *declared);

#ifdef __cplusplus
}
#endif

#endif
""")


def header(prefix: str, interface: Interface, target: k.Target) -> str:
    return _HEADER.substitute(
        prefix=prefix,
        cpu=_inert(f"{target.architecture}, {target.cpu}"),
        inputs=_listing(interface.inputs),
        outputs=_listing(interface.outputs),
        input_count=len(interface.inputs),
        output_count=len(interface.outputs),
        types=",\n".join(f"    {name} = {number}" for number, name in C_TYPES.items()),
    )


def _listing(arguments: Sequence[Argument]) -> str:
    def line(index: int, argument: Argument) -> str:
        sizes = ", ".join("?" if size is None else _inert(str(size)) for size in argument.shape)
        return f'     {index}: "{_inert(argument.name)}", {argument.type_name} [{sizes}]'

    return "\n".join(line(*pair) for pair in enumerate(arguments))


def _inert(text: str) -> str:
    """Text that cannot end the comment in which it stands."""
    return re.sub(r"[^\w .,:/()+-]", lambda match: f"<U+{ord(match[0]):04X}>", text, flags=re.ASCII)

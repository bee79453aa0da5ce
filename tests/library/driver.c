/* Runs libmodel.so on each feed in its standard input, and writes the outputs or the message.
   A tensor is 64-bit words: type, rank, sizes, bytes; and then those bytes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libmodel.h"

static void *take(size_t size) {
    void *bytes = malloc(size);
    if (fread(bytes, 1, size, stdin) != size) exit(2);
    return bytes;
}

static int64_t take_word(void) {
    int64_t word;
    if (fread(&word, sizeof word, 1, stdin) != 1) exit(2);
    return word;
}

static void put_word(int64_t word) { fwrite(&word, sizeof word, 1, stdout); }

static size_t item_size(int type) {
    switch (type) {
    case ONNXJIT_INT64: case ONNXJIT_UINT64: case ONNXJIT_DOUBLE: return 8;
    case ONNXJIT_INT32: case ONNXJIT_UINT32: case ONNXJIT_FLOAT: return 4;
    case ONNXJIT_INT16: case ONNXJIT_UINT16: case ONNXJIT_FLOAT16: case ONNXJIT_BFLOAT16: return 2;
    default: return 1;
    }
}

static void put_tensor(onnxjit_tensor tensor) {
    size_t size = item_size(tensor.type);
    put_word(tensor.type);
    put_word(tensor.rank);
    for (int axis = 0; axis < tensor.rank; axis++) {
        put_word(tensor.shape[axis]);
        size *= tensor.shape[axis];
    }
    put_word(size);
    fwrite(tensor.data, 1, size, stdout);
}

int main(void) {
    model_context *context;
    const char *error = model_create_context(&context, 3);
    if (error) return fputs(error, stderr), 1;
    for (int64_t feeds = take_word(); feeds; feeds--) {
        onnxjit_tensor inputs[model_input_count + 1], outputs[model_output_count];
        for (int n = 0; n < model_input_count; n++) {
            inputs[n].type = take_word();
            inputs[n].rank = take_word();
            inputs[n].shape = take(inputs[n].rank * sizeof(int64_t));
            inputs[n].data = take(take_word());
        }
        error = model_run(context, inputs, outputs);
        put_word(error ? strlen(error) : 0);
        if (error) {
            fputs(error, stdout);
            continue;
        }
        put_word(model_output_count);
        for (int n = 0; n < model_output_count; n++) put_tensor(outputs[n]);
    }
    model_destroy_context(context);
}

/* Classifies one sample, whose features are the arguments, with a model compiled to a C library.

       onnxjit compile classifier.onnx --c-library -o libmodel.so
       cc classify.c -I. -L. -lmodel -Wl,-rpath,'$ORIGIN' -o classify
       ./classify 5.1 3.5 1.4 0.2

   The model takes floats of the shape [batch, features]. Its last output is the classes' scores. */
#include <stdio.h>
#include <stdlib.h>

#include "libmodel.h"

static void stop_on(const char *error) {
    if (error) {
        fprintf(stderr, "%s\n", error);
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv) {
    float features[argc];
    for (int n = 1; n < argc; n++) features[n - 1] = strtof(argv[n], NULL);
    int64_t shape[] = {1, argc - 1};
    onnxjit_tensor inputs[model_input_count] = {{ONNXJIT_FLOAT, 2, shape, features}};
    onnxjit_tensor outputs[model_output_count];

    model_context *context;
    stop_on(model_create_context(&context, 0));
    stop_on(model_run(context, inputs, outputs));

    onnxjit_tensor last = outputs[model_output_count - 1];
    if (last.type != ONNXJIT_FLOAT || last.rank != 2) stop_on("the last output is not scores");
    const float *scores = last.data;
    int best = 0;
    for (int n = 1; n < last.shape[1]; n++) {
        if (scores[n] > scores[best]) best = n;
    }
    printf("class %d, score %.3f\n", best, scores[best]);

    model_destroy_context(context);
    return 0;
}

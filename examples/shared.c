/* Runs a model that was compiled to a shared library, on files of raw elements.
 *
 *   dnnc compile model.onnx --emit shared -o libmodel.so
 *   cc shared.c -I. -L. -lmodel -Wl,-rpath,'$ORIGIN' -o run
 *   ./run INPUT... OUTPUT...
 */
#include <stdio.h>
#include <stdlib.h>

#include "libmodel.h"

static void fail(const char *subject, const char *cause) {
    fprintf(stderr, "error: %s: %s\n", subject, cause);
    exit(1);
}

static void *allocate(const model_tensor *tensor) {
    void *memory = aligned_alloc(64, (tensor->bytes / 64 + 1) * 64);
    if (!memory) fail(tensor->name, "out of memory");
    return memory;
}

int main(int argc, char **argv) {
    if (argc != 1 + MODEL_INPUTS + MODEL_OUTPUTS) {
        fprintf(stderr, "usage: %s, then %d input file(s) and %d output file(s)\n", argv[0], MODEL_INPUTS, MODEL_OUTPUTS);
        return 2;
    }
    const char *error;
    model_context *context = model_create(0, &error);
    if (!context) fail("cannot start", error);

    const void *inputs[MODEL_INPUTS + 1];
    void *outputs[MODEL_OUTPUTS + 1];
    for (int at = 0; at < MODEL_INPUTS; at++) {
        const char *path = argv[1 + at];
        size_t bytes = model_inputs[at].bytes;
        void *input = allocate(&model_inputs[at]);
        FILE *file = fopen(path, "rb");
        if (!file || fread(input, 1, bytes, file) != bytes) fail(path, "cannot read the whole input");
        fclose(file);
        inputs[at] = input;
    }
    for (int at = 0; at < MODEL_OUTPUTS; at++) outputs[at] = allocate(&model_outputs[at]);

    if ((error = model_run(context, inputs, outputs))) fail("the run failed", error);

    for (int at = 0; at < MODEL_OUTPUTS; at++) {
        const char *path = argv[1 + MODEL_INPUTS + at];
        size_t bytes = model_outputs[at].bytes;
        FILE *file = fopen(path, "wb");
        if (!file || fwrite(outputs[at], 1, bytes, file) != bytes || fclose(file) != 0) fail(path, "cannot write");
        printf("%s: %zu bytes of %s\n", model_outputs[at].name, bytes, model_outputs[at].dtype);
        free(outputs[at]);
    }
    for (int at = 0; at < MODEL_INPUTS; at++) free((void *)inputs[at]);
    model_destroy(context);
    return 0;
}

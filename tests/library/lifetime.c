/* Loads a library that computes y = x + 1 over int64, uses it from several threads and from a
   forked child, and unloads it. Prints the first check that fails. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libmodel.h"

#define CHECK(condition) ((condition) ? (void)0 : (puts(#condition), exit(1)))
#define FIND(name) CHECK(*(void **)&name = dlsym(library, "model_" #name))

enum { LENGTH = 200000, RUNS = 20, CALLERS = 3, THREADS = 3 };

static __typeof__(model_create_context) *create_context;
static __typeof__(model_destroy_context) *destroy_context;
static __typeof__(model_run) *run;
static __typeof__(model_input) *input;
static __typeof__(model_output) *output;

static const int64_t shape[] = {LENGTH};
static int64_t zeros[LENGTH];
static const onnxjit_tensor first = {ONNXJIT_INT64, 1, shape, zeros};

static int all_are(onnxjit_tensor tensor, int64_t value) {
    int64_t equal = 0;
    for (int n = 0; n < LENGTH; n++) equal += ((const int64_t *)tensor.data)[n] == value;
    return tensor.shape[0] == LENGTH && equal == LENGTH;
}

static void feed_back(model_context *context) {
    onnxjit_tensor x = first, y;
    for (int n = 0; n < RUNS; n++, x = y) {
        CHECK(!run(context, &x, &y));
        CHECK(all_are(x, n) && all_are(y, n + 1));
    }
}

static void *use_own_context(void *unused) {
    model_context *context;
    CHECK(!create_context(&context, THREADS));
    feed_back(context);
    destroy_context(context);
    return unused;
}

static void *share(void *context) {
    onnxjit_tensor y;
    for (int n = 0; n < RUNS; n++) {
        const char *error = run(context, &first, &y);
        CHECK(!error || strstr(error, "another thread"));
    }
    return NULL;
}

static void in_threads(void *(*function)(void *), void *argument) {
    pthread_t callers[CALLERS];
    for (int n = 0; n < CALLERS; n++) CHECK(!pthread_create(callers + n, NULL, function, argument));
    for (int n = 0; n < CALLERS; n++) pthread_join(callers[n], NULL);
}

/* The kernel may list a thread for a moment after it has been joined. */
static int threads_become(int expected) {
    for (int tries = 0; tries < 1000; tries++, usleep(10000)) {
        DIR *tasks = opendir("/proc/self/task");
        int count = 0;
        for (struct dirent *task; (task = readdir(tasks));) count += task->d_name[0] != '.';
        closedir(tasks);
        if (count == expected) return 1;
    }
    return 0;
}

static void check_descriptions(void) {
    onnxjit_tensor declared;
    CHECK(!strcmp(input(0, &declared), "x") && !strcmp(output(0, NULL), "y"));
    CHECK(declared.type == ONNXJIT_INT64 && declared.rank == 1 && declared.shape[0] == -1);
    CHECK(!input(1, &declared) && !output(-1, &declared));
}

static void check_mistakes(model_context *context) {
    int64_t negative = INT64_MIN, huge = (int64_t)1 << 47;
    onnxjit_tensor y;
    model_context *none = context;
    CHECK(strstr(create_context(&none, -1), "negative") && !none);
    CHECK(strstr(create_context(NULL, 1), "NULL"));
    CHECK(strstr(run(NULL, &first, &y), "context is NULL"));
    CHECK(strstr(run(context, NULL, &y), "inputs is NULL"));
    CHECK(strstr(run(context, &first, NULL), "outputs is NULL"));
#define ERROR_FOR(shape, data) run(context, &(onnxjit_tensor){ONNXJIT_INT64, 1, shape, data}, &y)
    CHECK(!strcmp(ERROR_FOR(NULL, zeros), "input 'x' has a shape that is NULL"));
    CHECK(!strcmp(ERROR_FOR(shape, NULL), "input 'x' has data that is NULL"));
    CHECK(!strcmp(ERROR_FOR(&negative, zeros), "input 'x' has size -9223372036854775808 on axis 0"));
    CHECK(strstr(ERROR_FOR(&huge, zeros), "not enough memory"));
    CHECK(!ERROR_FOR(zeros, NULL) && y.shape[0] == 0);
    destroy_context(NULL);
}

static void check_fork(model_context *context) {
    int status;
    if (fork() == 0) {
        feed_back(context);
        destroy_context(context);
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static size_t bytes_in_use(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

int main(int argc, char **argv) {
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    CHECK(library);
    FIND(create_context), FIND(destroy_context), FIND(run), FIND(input), FIND(output);
    check_descriptions();
    in_threads(use_own_context, NULL);

    size_t before = bytes_in_use();
    model_context *context;
    CHECK(!create_context(&context, THREADS) && threads_become(THREADS));
    check_mistakes(context);
    in_threads(share, context);
    check_fork(context);
    feed_back(context);
    destroy_context(context);
    CHECK(bytes_in_use() < before + sizeof zeros / 10);

    CHECK(!dlclose(library) && !dlopen(argv[argc - 1], RTLD_NOW | RTLD_NOLOAD));
    CHECK(threads_become(1));
}

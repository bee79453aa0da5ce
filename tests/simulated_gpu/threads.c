/* A GPU's threads, as coroutines that take turns from one barrier or shuffle to the next. */
#undef _FORTIFY_SOURCE /* which forbids jumps between stacks */
#include <setjmp.h>
#include <stdint.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 16 };
typedef void Kernel(void **arguments);

static jmp_buf scheduler, paused[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static uint32_t thread, block, offered[MOST_THREADS], started, finished;
static Kernel *kernel;
static void **arguments;

uint32_t gpu_thread(void) { return thread; }
uint32_t gpu_block(void) { return block; }

void gpu_barrier(uint32_t name) {
    if (!_setjmp(paused[thread])) _longjmp(scheduler, 1);
}

uint32_t gpu_shuffle(uint32_t mask, uint32_t value, uint32_t distance, uint32_t last) {
    offered[thread] = value;
    gpu_barrier(0);
    value = offered[thread ^ (distance & last)];
    gpu_barrier(0);
    return value;
}

static void work(void) {
    for (;;) {
        kernel(arguments);
        finished++;
        gpu_barrier(0);
    }
}

static void resume(void) {
    static ucontext_t first;
    if (_setjmp(scheduler)) return;
    if (thread < started) _longjmp(paused[thread], 1);
    getcontext(&first);
    first.uc_stack = (stack_t){.ss_sp = stacks[started++], .ss_size = STACK_BYTES};
    makecontext(&first, work, 0);
    setcontext(&first);
}

/* Returns 0 if some threads ended while others were waiting for them. */
int gpu_launch(Kernel *code, void **given, uint32_t blocks, uint32_t threads) {
    kernel = code, arguments = given;
    for (block = blocks; block--;) {
        for (finished = 0; !finished;)
            for (thread = 0; thread < threads; thread++) resume();
        if (finished != threads) return started = 0;
    }
    return 1;
}

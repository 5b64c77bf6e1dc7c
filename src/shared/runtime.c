/* Runs the phases that tables.h lists, on a pool of threads. It is the same in every library.
 *
 * All threads walk the phases together, with a barrier after each. A thread takes the tasks of its own contiguous
 * range first, and then helps with the others'. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cpu.h"
#include "model.h"

enum { LINE = 64, MAX_THREADS = 1024, MESSAGE_BYTES = 1024 };
/* How often a thread spins before it offers its core to others, and how often in all before it sleeps. */
enum { SPINS = 512, LINGER = 2048 };

typedef int32_t task_function(void *const *arguments, int64_t task, void *scratch);

struct argument {
    enum { END, INPUT, OUTPUT, DATA, ARENA } space;
    size_t index, offset;
};

struct phase {
    task_function *function;
    uint64_t tasks;
    size_t first_argument;
    const char *place;
};

struct fixed_input {
    size_t index, offset;
    const char *message;
};

struct message {
    const char *text;
};

struct feature {
    const char *name, *message;
};

#include "tables.h"

/* The linker puts this section last, so that code reaches all else however large the weights are. */
__asm__(".pushsection .lrodata,\"a\"\n.balign 64\n.local weights\nweights: .incbin \"data\"\n.byte 0\n.popsection");
extern const char weights[] __attribute__((visibility("hidden")));
static const char *const volatile data = weights;

struct worker {
    /* How many tasks of its range are taken, in even phases and in odd ones. */
    _Alignas(LINE) atomic_uint_fast64_t taken[2];
    API(context) *context;
    char *scratch;
    pthread_t thread;
};

struct API(context) {
    _Alignas(LINE) atomic_uint arrived;
    _Alignas(LINE) atomic_uint barriers;
    /* The first phase that has failed, and there the lowest task, with its status below it. */
    _Alignas(LINE) atomic_size_t failed_phase;
    atomic_uint_fast64_t fault;
    atomic_uint runs;
    atomic_bool closing;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    unsigned threads, started;
    char *memory;
    size_t memory_bytes;
    void *addresses[sizeof arguments / sizeof *arguments];
    char message[MESSAGE_BYTES];
    struct worker workers[];
};

static void be_patient(unsigned round) {
    if (round < SPINS) relax();
    else sched_yield();
}

static void barrier(API(context) *context) {
    if (context->threads == 1) return;
    unsigned passed = context->barriers;
    if (++context->arrived == context->threads) {
        context->arrived = 0;
        context->barriers++;
    }
    for (unsigned round = 0; context->barriers == passed; round++) be_patient(round);
}

static void run_range(struct worker *self, size_t number, uint64_t owner) {
    API(context) *context = self->context;
    const struct phase *phase = &phases[number];
    uint64_t threads = context->threads;
    uint64_t start = (phase->tasks * owner + threads - 1) / threads;
    uint64_t count = (phase->tasks * (owner + 1) + threads - 1) / threads - start;
    atomic_uint_fast64_t *taken = &context->workers[owner].taken[number % 2];
    for (uint64_t next; (next = *taken) < count;) {
        /* Many tiny tasks cost few atomic operations, and the last ones still go singly. */
        uint64_t end = next + (count - next + 7) / 8;
        if (!atomic_compare_exchange_weak(taken, &next, end)) continue;
        for (uint64_t task = start + next; task < start + end; task++) {
            uint32_t status = phase->function(context->addresses + phase->first_argument, task, self->scratch);
            if (status == 0) continue;
            uint_fast64_t fault = task << 32 | status, known = context->fault;
            while (fault < known && !atomic_compare_exchange_weak(&context->fault, &known, fault)) {}
            context->failed_phase = number;
        }
    }
}

static void run_phases(struct worker *self) {
    API(context) *context = self->context;
    size_t me = self - context->workers;
    /* A faster thread may have failed in this very phase, which all must still finish. */
    for (size_t number = 0; phases[number].function && number <= context->failed_phase; number++) {
        self->taken[(number + 1) % 2] = 0;
        for (size_t step = 0; step < context->threads; step++) run_range(self, number, (me + step) % context->threads);
        barrier(context);
    }
    barrier(context);
}

static void *serve(void *argument) {
    struct worker *self = argument;
    API(context) *context = self->context;
    for (unsigned served = 0;; served++) {
        for (unsigned round = 0; round < LINGER && context->runs == served; round++) be_patient(round);
        if (context->runs == served) {
            pthread_mutex_lock(&context->lock);
            while (context->runs == served) pthread_cond_wait(&context->wake, &context->lock);
            pthread_mutex_unlock(&context->lock);
        }
        if (context->closing) return NULL;
        run_phases(self);
    }
}

static void wake_workers(API(context) *context) {
    pthread_mutex_lock(&context->lock);
    context->runs++;
    pthread_cond_broadcast(&context->wake);
    pthread_mutex_unlock(&context->lock);
}

static size_t whole_lines(size_t bytes) { return (bytes / LINE + 1) * LINE; }

static API(context) *refuse(API(context) *context, const char **error, const char *message) {
    API(destroy)(context);
    if (error) *error = message;
    return NULL;
}

API(context) *API(create)(int threads, const char **error) {
    for (const struct feature *feature = features; feature->name; feature++) {
        if (!has_feature(feature->name)) return refuse(NULL, error, feature->message);
    }
    cpu_set_t cores;
    if (threads == 0) threads = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    if (threads < 1 || threads > MAX_THREADS) return refuse(NULL, error, "the number of threads must be from 0 to 1024");

    size_t bytes = sizeof(API(context)) + threads * sizeof(struct worker);
    API(context) *context = aligned_alloc(LINE, bytes);
    if (!context) return refuse(NULL, error, "out of memory");
    memset(context, 0, bytes);
    pthread_mutex_init(&context->lock, NULL);
    pthread_cond_init(&context->wake, NULL);
    context->threads = threads;
    context->memory_bytes = whole_lines(arena_bytes) + threads * whole_lines(scratch_bytes);
    context->memory = mmap(NULL, context->memory_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (context->memory == MAP_FAILED) return refuse(context, error, "out of memory");
    madvise(context->memory, context->memory_bytes, MADV_HUGEPAGE);

    for (int number = 0; number < threads; number++) {
        struct worker *worker = &context->workers[number];
        worker->context = context;
        worker->scratch = context->memory + whole_lines(arena_bytes) + number * whole_lines(scratch_bytes);
        if (number == 0) continue;
        if (pthread_create(&worker->thread, NULL, serve, worker) != 0) return refuse(context, error, "cannot start a thread");
        context->started++;
    }
    return context;
}

const char *API(run)(API(context) *context, const void *const inputs[], void *const outputs[]) {
    if (!context) return "the context is NULL";
    for (int at = 0; at < INPUTS; at++) {
        if (API(inputs)[at].bytes && !(inputs && inputs[at])) return "an input is NULL";
    }
    for (int at = 0; at < OUTPUTS; at++) {
        if (API(outputs)[at].bytes && !(outputs && outputs[at])) return "an output is NULL";
    }
    for (const struct fixed_input *fixed = fixed_inputs; fixed->message; fixed++) {
        size_t bytes = API(inputs)[fixed->index].bytes;
        if (bytes && memcmp(inputs[fixed->index], data + fixed->offset, bytes) != 0) return fixed->message;
    }
    for (const struct argument *argument = arguments; argument->space != END; argument++) {
        const void *base = argument->space == DATA    ? data
                           : argument->space == ARENA ? context->memory
                           : argument->space == INPUT ? (inputs ? inputs[argument->index] : NULL)
                                                      : (outputs ? outputs[argument->index] : NULL);
        void *address = (void *)((uintptr_t)base + argument->offset), **slot = &context->addresses[argument - arguments];
        /* Most never change, and then stay in every core's cache. */
        if (*slot != address) *slot = address;
    }
    context->failed_phase = SIZE_MAX;
    context->fault = UINT64_MAX;
    for (unsigned number = 0; number < context->threads; number++) context->workers[number].taken[0] = 0;
    if (context->threads > 1) wake_workers(context);
    run_phases(context->workers);
    if (context->failed_phase == SIZE_MAX) return NULL;

    uint32_t status = (uint32_t)context->fault;
    const char *cause = status < sizeof messages / sizeof *messages ? messages[status - 1].text : "the kernel failed";
    snprintf(context->message, MESSAGE_BYTES, "%.*s%s", MESSAGE_BYTES / 2, phases[context->failed_phase].place, cause);
    return context->message;
}

void API(destroy)(API(context) *context) {
    if (!context) return;
    context->closing = true;
    wake_workers(context);
    for (unsigned number = 1; number <= context->started; number++) pthread_join(context->workers[number].thread, NULL);
    if (context->memory != MAP_FAILED) munmap(context->memory, context->memory_bytes);
    pthread_cond_destroy(&context->wake);
    pthread_mutex_destroy(&context->lock);
    free(context);
}

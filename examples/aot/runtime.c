/* What every compiled program starts with. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define INLINE static inline __attribute__((always_inline))

typedef int64_t word;

enum { CHUNK_WORDS = 1 << 20 };

static word *next_word, exception;
static size_t words_left;
static uint64_t allocations;
static int is_throwing;

word run(void);

INLINE word *allocate(size_t size) {
    if (words_left < size) {
        next_word = malloc(CHUNK_WORDS * sizeof(word));
        words_left = CHUNK_WORDS;
        if (!next_word) abort();
    }
    allocations++;
    words_left -= size;
    next_word += size;
    return next_word - size;
}

INLINE word initialize(word *object, size_t size, word layout) {
    object[0] = layout;
    for (size_t field = 1; field < size; field++) object[field] = 0;
    return (word)object;
}

INLINE int divide(word left, word right, word *result) {
    if (right == 0 || (left == INT64_MIN && right == -1)) return 0;
    *result = left / right;
    return 1;
}

INLINE int modulo(word left, word right, word *result) {
    if (right == 0) return 0;
    *result = right == -1 ? 0 : left % right;
    return 1;
}

int main(void) {
    clock_t start = clock();
    word result = run();
    double milliseconds = 1000.0 * (double)(clock() - start) / CLOCKS_PER_SEC;
    printf(is_throwing ? "throw int(%" PRId64 ")" : "return %" PRId64, is_throwing ? exception : result);
    printf("\n%" PRIu64 "\n%f\n", allocations, milliseconds);
    return 0;
}

#include <assert.h>
#include <stdint.h>

void fill_owners(const int64_t *durations, int64_t count, int64_t *owners, int64_t frames) {
    int64_t frame = 0;
    for (int64_t token = 0; token < count; token++) {
        assert(durations[token] >= 0);
        for (int64_t i = 0; i < durations[token] && frame < frames; i++) owners[frame++] = token;
    }
}

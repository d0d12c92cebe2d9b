/* Runs net_run on the file "in", and writes "out". All memory starts as noise, and a canary follows each buffer.
 * "in" holds the size of each input and output in 32 bits, and then the inputs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

enum { GAP = 64, ARRAYS = NET_INPUTS + NET_OUTPUTS };

static unsigned char *buffers[ARRAYS + 1];
static uint32_t sizes[ARRAYS + 1];

static unsigned char noise(uint32_t position) { return (unsigned char)((position + 1) * 2654435761u >> 24); }

int main(void) {
    FILE *in = fopen("in", "rb"), *out = fopen("out", "wb");
    if (!in || !out || fread(sizes, sizeof *sizes, ARRAYS, in) != ARRAYS) return 3;
    sizes[ARRAYS] = NET_ARENA_BYTES;
    for (int i = 0; i <= ARRAYS; i++) {
        unsigned char *memory = malloc(sizes[i] + GAP + NET_ARENA_ALIGNMENT);
        if (!memory) return 4;
        buffers[i] = memory + -(uintptr_t)memory % NET_ARENA_ALIGNMENT;
        for (uint32_t at = 0; at < sizes[i] + GAP; at++) buffers[i][at] = noise(at);
        if (i < NET_INPUTS && fread(buffers[i], 1, sizes[i], in) != sizes[i]) return 3;
    }
    if (net_run((const void *const *)buffers, (void *const *)buffers + NET_INPUTS, buffers[ARRAYS]) != 0) return 5;
    for (int i = 0; i <= ARRAYS; i++) {
        for (uint32_t at = sizes[i]; at < sizes[i] + GAP; at++) {
            if (buffers[i][at] != noise(at)) return 6;
        }
    }
    for (int i = NET_INPUTS; i < ARRAYS; i++) fwrite(buffers[i], 1, sizes[i], out);
    return fclose(out) != 0;
}

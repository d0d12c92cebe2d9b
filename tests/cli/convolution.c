/* An int8 convolution from nothing but the arrays of `zeropoint trace`. It prints the result's bytes.
   Define OP as the operator's number, and X and Y as the indices of its input and its result. */
#include <stdio.h>

#include "trace.h"

#define JOIN(a, b, c) a##b##c
#define NAMED(a, b, c) JOIN(a, b, c)
#define THE(name) NAMED(op, OP, _##name)
#define OF(what, tensor) NAMED(what, _, tensor)

static int32_t rescale(int32_t sum, int32_t multiplier, int32_t shift) {
  int64_t step = (int64_t)1 << -shift;
  int64_t high = ((int64_t)sum * multiplier + (1 << 30)) >> 31;
  return (int32_t)((high + (high < 0 ? -step : step) / 2) / step);
}

int main(void) {
  const int32_t *in = OF(shape, X), *out = OF(shape, Y);
  for (int place = 0; place < OF(SIZE, Y); place++) {
    int channel = place % out[3], column = place / out[3] % out[2], row = place / out[3] / out[2];
    const int8_t *weight = THE(input1) + channel * THE(window)[0] * THE(window)[1] * in[3];
    int32_t sum = THE(input2)[channel];
    for (int i = 0; i < THE(window)[0]; i++) {
      for (int j = 0; j < THE(window)[1]; j++, weight += in[3]) {
        int y = row * THE(stride)[0] + i * THE(dilation)[0] - THE(padding)[0];
        int x = column * THE(stride)[1] + j * THE(dilation)[1] - THE(padding)[2];
        if (y < 0 || y >= in[1] || x < 0 || x >= in[2]) continue;
        for (int k = 0; k < in[3]; k++) {
          sum += (THE(input0)[(y * in[2] + x) * in[3] + k] - OF(zero_point, X)[0]) * weight[k];
        }
      }
    }
    int32_t value = rescale(sum, THE(multiplier)[channel], THE(shift)[channel]) + OF(zero_point, Y)[0];
    value = value < THE(clamp)[0] ? THE(clamp)[0] : value > THE(clamp)[1] ? THE(clamp)[1] : value;
    if (value != THE(output0)[place]) return 1;
    putchar(value);
  }
  return 0;
}

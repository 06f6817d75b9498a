// Variants in the shape of our own ops, with the real records.
#include "common/launch.cuh"
#include "common/variant.h"

namespace archwheel::sample {

template <int Number>
__global__ void numbered(int* out) {
  *out = Number;
}

void inner(const int&, Context& context) {
  launch<numbered<1>, 1024>(context, {}, nullptr);
  launch<numbered<1>, 2048>(context, {}, nullptr);
}

void outer(const int& params, Context& context) {
  launch<numbered<2>, 0>(context, {}, nullptr);
  inner(params, context);
}

void lean(const int&, Context& context) { launch<numbered<1>, 16>(context, {}, nullptr); }
void unrecorded(const int&, Context&) { numbered<3><<<1, 1, 4096>>>(nullptr); }

extern const Variant<int> kFirst[] = {{.op = "first", .name = "outer", .run = outer},
                                      {.op = "first", .name = "inner", .run = inner}};
extern const Variant<int> kSecond[] = {{.op = "second", .name = "lean", .run = lean},
                                       {.op = "second", .name = "bare", .run = unrecorded}};

}  // namespace archwheel::sample

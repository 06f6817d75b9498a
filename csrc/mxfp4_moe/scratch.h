#pragma once

#include <cstddef>
#include <cstdint>

#include "common/context.h"

namespace archwheel::mxfp4_moe {

template <class T>
struct ScratchArray {
  T*& pointer;
  int64_t count;

  size_t bytes() const { return ceil_div<size_t>(count * sizeof(T), 256) * 256; }
};

template <class T>
ScratchArray(T*&, int64_t) -> ScratchArray<T>;

// Points every array into one allocation, since each allocation costs host time.
template <class... T>
void allocate(Context& context, ScratchArray<T>... arrays) {
  auto* next = static_cast<std::byte*>(context.scratch((arrays.bytes() + ...)));
  ((arrays.pointer = reinterpret_cast<T*>(next), next += arrays.bytes()), ...);
}

}  // namespace archwheel::mxfp4_moe

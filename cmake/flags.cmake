# Flags that shape the code of every project. A table adds its own.

foreach(language CXX CUDA)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  set(CMAKE_${language}_EXTENSIONS OFF)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# One section per function and variable: the build follows relocations from variants to kernels.
set(ARCHWHEEL_HOST_FLAGS -O2 -ffunction-sections -fdata-sections)
set(ARCHWHEEL_DEVICE_FLAGS -Xfatbin=-compress-all)

# The stable ABI of torch 2.10, the oldest torch of any stack.
set(ARCHWHEEL_STABLE_DEFINITIONS USE_CUDA TORCH_TARGET_VERSION=0x020a000000000000)
set(ARCHWHEEL_STABLE_LIBRARIES torch_cpu torch_cuda)

# What torch's own extension builder passes, so that code written for it compiles unchanged.
set(ARCHWHEEL_CLASSIC_DEVICE_FLAGS
    --expt-relaxed-constexpr -D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__
    -D__CUDA_NO_BFLOAT16_CONVERSIONS__ -D__CUDA_NO_HALF2_OPERATORS__)
set(ARCHWHEEL_CLASSIC_LIBRARIES c10 c10_cuda torch_cpu torch_cuda)

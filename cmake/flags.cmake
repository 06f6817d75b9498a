# Flags that shape the code.

foreach(language CXX CUDA)
  set(CMAKE_${language}_STANDARD 20)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  set(CMAKE_${language}_EXTENSIONS OFF)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# One section per function and variable: the build follows relocations from variants to kernels.
set(ARCHWHEEL_HOST_FLAGS -O2 -ffunction-sections -fdata-sections)
set(ARCHWHEEL_DEVICE_FLAGS -Xfatbin=-compress-all)

# The stable ABI of torch 2.10, the oldest torch of any stack.
set(ARCHWHEEL_TORCH_DEFINITIONS USE_CUDA TORCH_TARGET_VERSION=0x020a000000000000)

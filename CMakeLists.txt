cmake_minimum_required(VERSION 3.25...4.5)

if(NOT ARCHWHEEL_PLAN)
  message(FATAL_ERROR "CMake needs a plan. Run: nox -s build -- --arch LIST")
endif()

# The plan gives each source its own -gencode pairs.
set(CMAKE_CUDA_ARCHITECTURES OFF)
project(archwheel LANGUAGES CXX CUDA)

include(cmake/flags.cmake)
include(cmake/targets.cmake)
include("${ARCHWHEEL_PLAN}")

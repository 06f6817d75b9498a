# The functions that a plan calls. Which source gets which GPU is decided before CMake runs.

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_SKIP_RPATH ON)
set(CMAKE_CXX_COMPILER_LAUNCHER sh "${CMAKE_CURRENT_LIST_DIR}/launcher.sh")
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})

# archwheel_object(NAME SOURCE [OPTION...]). A CUDA source's options have its -gencode pairs.
function(archwheel_object name source)
  # Keeps folder names out of the library, so that builds in different folders are identical.
  set(path_maps "${ARCHWHEEL_ROOT}=." "${PROJECT_BINARY_DIR}=." "${ARCHWHEEL_TORCH}=torch")
  list(TRANSFORM path_maps PREPEND "-ffile-prefix-map=")
  set(flags ${ARCHWHEEL_HOST_FLAGS} ${path_maps})
  if(source MATCHES "\\.cu$")
    # nvcc hands these to a shell unquoted.
    list(FILTER flags INCLUDE REGEX "^[-+=./_A-Za-z0-9]+$")
    list(TRANSFORM flags PREPEND "-Xcompiler=")
    list(APPEND flags ${ARCHWHEEL_DEVICE_FLAGS} ${ARCHWHEEL_${ARCHWHEEL_ABI}_DEVICE_FLAGS})
  endif()
  add_library(${name} OBJECT "${source}")
  target_compile_options(${name} PRIVATE ${flags} ${ARCHWHEEL_DEFINITIONS} ${ARGN})
  target_compile_definitions(${name} PRIVATE ${ARCHWHEEL_${ARCHWHEEL_ABI}_DEFINITIONS})
  target_include_directories(${name} PRIVATE ${ARCHWHEEL_INCLUDE_DIRS})
  target_include_directories(${name} SYSTEM PRIVATE "${ARCHWHEEL_TORCH}/include"
                             "${ARCHWHEEL_CUDA_INCLUDE}" ${ARCHWHEEL_SYSTEM_INCLUDE_DIRS})
endfunction()

# archwheel_library(STAND_INS OBJECT_NAME...) links libarchwheel.so, and lists the objects in
# objects.txt. The target `objects` only compiles them.
function(archwheel_library stand_ins)
  list(TRANSFORM ARGN REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
  add_custom_target(objects DEPENDS ${objects})
  add_library(archwheel MODULE "${stand_ins}" ${objects})
  set(exports "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map")
  set_target_properties(archwheel PROPERTIES LINKER_LANGUAGE CXX LINK_DEPENDS "${exports}")
  # Before torch, which exports some of libstdc++'s functions by accident and may cease to.
  target_link_libraries(archwheel PRIVATE "-l:${ARCHWHEEL_LIBSTDCXX}")
  foreach(library ${ARCHWHEEL_${ARCHWHEEL_ABI}_LIBRARIES})
    target_link_libraries(archwheel PRIVATE "${ARCHWHEEL_TORCH}/lib/lib${library}.so")
  endforeach()
  target_link_libraries(archwheel PRIVATE "${ARCHWHEEL_CUDART}" ${ARCHWHEEL_LIBRARIES} ${CMAKE_DL_LIBS})
  # With `-z defs`, a source left out fails here and not at import. torch's own needs are not ours.
  target_link_options(archwheel PRIVATE -s "LINKER:-z,defs,--allow-shlib-undefined,--no-demangle"
                      "LINKER:--as-needed,--gc-sections" ${ARCHWHEEL_LINK_FLAGS}
                      "SHELL:-Xlinker \"--version-script=${exports}\"")
  file(GENERATE OUTPUT objects.txt CONTENT "$<JOIN:${objects},\n>\n")
endfunction()

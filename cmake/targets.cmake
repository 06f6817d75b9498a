# The functions that a plan calls. Which source gets which GPU is decided before CMake runs.

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_SKIP_RPATH ON)
set(CMAKE_CXX_COMPILER_LAUNCHER sh "${CMAKE_CURRENT_LIST_DIR}/launcher.sh")
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})

# Keeps folder names out of the library, so that builds in different folders are identical.
set(ARCHWHEEL_PATH_MAPS
    "-ffile-prefix-map=${PROJECT_SOURCE_DIR}=." "-ffile-prefix-map=${PROJECT_BINARY_DIR}=."
    "-ffile-prefix-map=${ARCHWHEEL_TORCH}=torch")

# archwheel_object(NAME SOURCE [GENCODE_PAIR...]): a CUDA source has pairs, a C++ source none.
function(archwheel_object name source)
  add_library(${name} OBJECT "${source}")
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/csrc")
  if(ARGN)
    list(TRANSFORM ARGN PREPEND "-gencode=" OUTPUT_VARIABLE images)
    list(TRANSFORM ARCHWHEEL_HOST_FLAGS PREPEND "-Xcompiler=" OUTPUT_VARIABLE host_flags)
    target_compile_options(${name} PRIVATE ${images} ${ARCHWHEEL_DEVICE_FLAGS} ${host_flags})
  else()
    target_compile_options(${name} PRIVATE ${ARCHWHEEL_HOST_FLAGS} ${ARCHWHEEL_PATH_MAPS} -Wall)
    target_compile_definitions(${name} PRIVATE ${ARCHWHEEL_TORCH_DEFINITIONS})
    target_include_directories(${name} SYSTEM PRIVATE "${ARCHWHEEL_TORCH}/include"
                                                      "${ARCHWHEEL_CUDA_INCLUDE}")
  endif()
endfunction()

# archwheel_cut_object(NAME WHOLE): the object WHOLE, with NAME.fatbin in place of its device code.
function(archwheel_cut_object name whole)
  add_custom_command(
    OUTPUT ${name}.o
    COMMAND "${CMAKE_OBJCOPY}" --update-section .nv_fatbin=${name}.fatbin
            $<TARGET_OBJECTS:${whole}> ${name}.o
    DEPENDS "${PROJECT_BINARY_DIR}/${name}.fatbin" $<TARGET_OBJECTS:${whole}>
    COMMENT ${name}
    VERBATIM)
  add_library(${name} OBJECT IMPORTED)
  set_target_properties(${name} PROPERTIES IMPORTED_OBJECTS "${PROJECT_BINARY_DIR}/${name}.o")
endfunction()

# archwheel_library(OBJECT_NAME...) links libarchwheel.so and lists its objects in objects.txt.
function(archwheel_library)
  list(TRANSFORM ARGN REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
  add_library(archwheel MODULE ${objects})
  set(exports "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map")
  set_target_properties(archwheel PROPERTIES LINKER_LANGUAGE CXX LINK_DEPENDS "${exports}")
  target_link_libraries(archwheel PRIVATE "${ARCHWHEEL_TORCH}/lib/libtorch_cpu.so"
                        "${ARCHWHEEL_TORCH}/lib/libtorch_cuda.so" "${ARCHWHEEL_CUDART}" ${CMAKE_DL_LIBS})
  # With `-z defs`, a source left out fails here and not at import. torch's own needs are not ours.
  target_link_options(archwheel PRIVATE -s "LINKER:-z,defs,--allow-shlib-undefined"
                      "LINKER:--as-needed,--gc-sections" "SHELL:-Xlinker \"--version-script=${exports}\"")
  file(GENERATE OUTPUT objects.txt CONTENT "$<JOIN:${objects},\n>\n")
endfunction()

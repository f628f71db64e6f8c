file(GLOB_RECURSE schemas CONFIGURE_DEPENDS *.proto)
add_library(tenon_schemas OBJECT ${schemas})
protobuf_generate(TARGET tenon_schemas)
target_include_directories(tenon_schemas SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tenon_schemas PUBLIC protobuf::libprotobuf)

# NVRTC compiles these headers at run time, so the library carries their text.
file(GLOB kernel_headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     backends/cuda/kernels/* base/scalar_math.h base/selection_math.h)
set(embedded_headers ${CMAKE_CURRENT_BINARY_DIR}/kernel_headers.inc)
add_custom_command(
  OUTPUT ${embedded_headers}
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR} "-DFILES=${kernel_headers}"
          -DOUTPUT=${embedded_headers} -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${kernel_headers} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  VERBATIM)

include(${PROJECT_SOURCE_DIR}/cmake/page.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
list(REMOVE_ITEM sources ${cli_sources})

add_library(tenon SHARED ${sources} ${embedded_headers})
add_library(tenon::tenon ALIAS tenon)
# What is inlined into the CPU's routines should not depend on their neighbours.
list(FILTER sources EXCLUDE REGEX /backends/cpu/)
tenon_join_sources(tenon ${sources})
target_include_directories(tenon PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE .)
target_compile_features(tenon PUBLIC cxx_std_23)
target_compile_definitions(tenon PRIVATE TENON_VERSION="${PROJECT_VERSION}")
target_link_libraries(tenon PRIVATE tenon_schemas fmt::fmt hwy::hwy ${XXHASH_LIBRARY}
                                    nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})

set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(tenon PRIVATE LINKER:--version-script=${exports},-Bsymbolic-functions)
set_target_properties(tenon PROPERTIES LINK_DEPENDS ${exports} DEFINE_SYMBOL "")

# These loops are written for the compiler's vectoriser and unroller.
file(GLOB hot_loops backends/cpu/kernels/*.cpp backends/cpu/tile*.cpp backends/cpu/winograd.cpp backends/cpu/pixel_table.cpp
     backends/cpu/planar.cpp
     base/element.cpp ir/rearrange.cpp ir/scalar.cpp reference/evaluate.cpp)
set_source_files_properties(
  ${hot_loops} PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")

if(TENON_BUILD_FUZZER)
  # No fuzz target runs the kernels, and instrumenting them takes over ten minutes.
  set_source_files_properties(backends/cpu/kernels/simd.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
endif()

add_executable(tenon_cli ${cli_sources})
tenon_join_sources(tenon_cli ${cli_sources})
set_target_properties(tenon_cli PROPERTIES OUTPUT_NAME tenon)
target_link_libraries(tenon_cli PRIVATE tenon CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
target_include_directories(tenon_cli PRIVATE .)

find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(cuda_emulator)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support})
tenon_join_sources(test_support ${support})
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC tenon fmt::fmt GTest::gmock_main PRIVATE ${XXHASH_LIBRARY})

add_library(fuzz_main OBJECT fuzz/main.cpp)
target_link_libraries(fuzz_main PUBLIC test_support)
if(TENON_BUILD_FUZZER)
  add_executable(tenon_fuzz)
  # Before the support library, which brings the tests' own main().
  target_link_libraries(tenon_fuzz PRIVATE -fsanitize=fuzzer fuzz_main)
endif()

# What every back end must do, run on the CPU and on CUDA.
file(GLOB device_tests CONFIGURE_DEPENDS backends/*_test.cpp)
add_executable(tenon_device_tests ${device_tests})
tenon_join_sources(tenon_device_tests ${device_tests})
target_link_libraries(tenon_device_tests PRIVATE test_support)

add_test(NAME backends.cpu COMMAND tenon_device_tests)
# Narrower vectors than this machine's, if it has wider ones.
foreach(target AVX2 SCALAR)
  add_test(NAME backends.cpu_${target} COMMAND tenon_device_tests)
  set_tests_properties(backends.cpu_${target} PROPERTIES ENVIRONMENT TENON_CPU_TARGET=${target})
endforeach()
foreach(architecture 75 90)
  add_test(NAME backends.emulated_sm_${architecture} COMMAND tenon_device_tests)
  set(environment TENON_TEST_DEVICE=cuda TENON_EMULATED_ARCHITECTURE=${architecture}
                  LD_LIBRARY_PATH=$<TARGET_FILE_DIR:emulated_driver>
                  XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache)
  set_tests_properties(backends.emulated_sm_${architecture} PROPERTIES ENVIRONMENT "${environment}")
endforeach()

file(GLOB_RECURSE unit_tests CONFIGURE_DEPENDS *_test.cpp)
list(REMOVE_ITEM unit_tests ${device_tests} ${support})
add_executable(tenon_tests ${unit_tests})
tenon_join_sources(tenon_tests ${unit_tests})
target_link_libraries(tenon_tests PRIVATE test_support protobuf::libprotobuf
                                          nlohmann_json::nlohmann_json)
target_include_directories(tenon_tests SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/src)
# The time goes into the library, so optimising the tests would only slow their build.
target_compile_options(tenon_tests PRIVATE -O0)
target_compile_definitions(tenon_tests PRIVATE TENON_PROGRAM="$<TARGET_FILE:tenon_cli>")
set_source_files_properties(import/operators_page_test.cpp
                            PROPERTIES COMPILE_DEFINITIONS TENON_DOCS="${PROJECT_SOURCE_DIR}/docs")
set_source_files_properties(cli/saved_model_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            TENON_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
set_source_files_properties(engine/kept_engines_test.cpp fuzz/damage_test.cpp
                            PROPERTIES COMPILE_DEFINITIONS TENON_SOURCE="${PROJECT_SOURCE_DIR}")
add_dependencies(tenon_tests tenon_cli)
gtest_discover_tests(tenon_tests DISCOVERY_MODE PRE_TEST)

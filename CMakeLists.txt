cmake_minimum_required(VERSION 4.4)
project(Tenon VERSION 0.1.0 LANGUAGES CXX)

option(TENON_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TENON_UNITY_BUILD "Compile several files as one" ON)
option(TENON_BUILD_FUZZER "Build tenon_fuzz with the tests; it needs clang" OFF)
option(TENON_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})

# Cross compilers lag, and only run the tests for Arm.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16 AND NOT CMAKE_CROSSCOMPILING)
  message(FATAL_ERROR "Tenon needs GCC 16 or later, not ${CMAKE_CXX_COMPILER_VERSION}; name it in CXX")
endif()

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# There are no modules, and scanning for them would read every file twice.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Protobuf REQUIRED)
find_package(Threads REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

# Designated initialisers leave members at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition)

include(cmake/unity.cmake)
add_subdirectory(src)

if(SKBUILD)
  add_subdirectory(python)
else()
  include(cmake/install.cmake)
endif()

if(TENON_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()

if(TENON_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()

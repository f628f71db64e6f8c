# A project of its own: a plugin needs Tenon's headers, and links to nothing of Tenon's.
cmake_minimum_required(VERSION 4.4)
project(ExamplePlugins LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_path(TENON_INCLUDE_DIR tenon/plugin.h REQUIRED)
include_directories(${TENON_INCLUDE_DIR})

add_library(split MODULE split.cpp)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "Later GPUs compile its PTX")
  # The latest that nvcc 13.0 has. The plugin headers keep to it.
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
else()
  message(WARNING "Without nvcc, and in CUDAHOSTCXX a compiler that it accepts, 'distances' gets no GPU kernel")
  set_source_files_properties(distances.cu PROPERTIES LANGUAGE CXX)
endif()
add_library(distances MODULE distances.cu)

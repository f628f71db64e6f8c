# A project of its own: a plugin needs Tenon's headers, and links to nothing of Tenon's.
cmake_minimum_required(VERSION 3.25)
project(ExamplePlugins LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_path(TENON_INCLUDE_DIR tenon/plugin.h REQUIRED)
include_directories(${TENON_INCLUDE_DIR})

add_library(split MODULE split.cpp)

# Without a CUDA compiler, this one has only its CPU function.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "Later GPUs compile its PTX")
  # CMake 3.25.1 ignores a CUDA standard of 20.
  string(APPEND CMAKE_CUDA_FLAGS " -std=c++20")
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
else()
  set_source_files_properties(distances.cu PROPERTIES LANGUAGE CXX)
endif()
add_library(distances MODULE distances.cu)

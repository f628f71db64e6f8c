# The wheel: the extension, the program and the library, with the libraries that those need.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN tenon ${bindings})
target_link_libraries(_native PRIVATE tenon fmt::fmt)

# A shared libstdc++ of ours would lose to the system's, which numpy has loaded and may be older.
foreach(target tenon tenon_cli _native)
  target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,libstdc++.a)
endforeach()

set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
set_target_properties(tenon_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
# The last two are where NVIDIA's wheels for CUDA 13 and 12 put NVRTC, which the library opens.
set_target_properties(
  tenon PROPERTIES
  INSTALL_RPATH "$ORIGIN;$ORIGIN/../../nvidia/cu13/lib;$ORIGIN/../../nvidia/cuda_nvrtc/lib")

install(FILES _tenon_command.py DESTINATION .)
install(TARGETS _native DESTINATION tenon)
install(TARGETS tenon_cli DESTINATION tenon/bin)
install(TARGETS tenon DESTINATION tenon/lib)

# A wheel cannot hold links, so each library goes in under the name that it is asked for by.
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES "$<TARGET_FILE:tenon>"
       RESOLVED_DEPENDENCIES_VAR libraries
       PRE_INCLUDE_REGEXES "^lib(protobuf|absl|utf8_|fmt|hwy|xxhash)" PRE_EXCLUDE_REGEXES ".")
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(COPY_FILE ${library} ${CMAKE_INSTALL_PREFIX}/tenon/lib/${name})
  endforeach()
]])

# Their licences ask for their notices to go with them.
install(FILES ${PROJECT_SOURCE_DIR}/third_party/dagre/LICENSE DESTINATION tenon/licenses RENAME dagre)
foreach(package libprotobuf-dev libfmt-dev libhwy-dev libxxhash-dev libcli11-dev nlohmann-json3-dev)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION tenon/licenses RENAME ${package} OPTIONAL)
endforeach()

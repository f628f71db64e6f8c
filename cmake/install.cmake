# Installs the program, the library, its headers, and the package that find_package(Tenon) reads.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Until 1.0, each minor release may change the binary interface.
set_target_properties(tenon PROPERTIES VERSION ${PROJECT_VERSION}
                                       SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

file(RELATIVE_PATH library_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tenon_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${library_from_program}")

install(TARGETS tenon_cli)
install(TARGETS tenon EXPORT TenonTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/tenon TYPE INCLUDE)
install(FILES third_party/dagre/LICENSE TYPE DOC RENAME LICENSE.dagre)

# The library's dependencies are all private, so its targets are the whole configuration.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tenon)
install(EXPORT TenonTargets NAMESPACE tenon:: FILE TenonConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(TenonConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/TenonConfigVersion.cmake DESTINATION ${package_folder})

# Installs the CMake package Troupe.

include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/Troupe")

install(EXPORT TroupeTargets NAMESPACE Troupe:: DESTINATION "${package_folder}")
write_basic_package_version_file("${PROJECT_BINARY_DIR}/TroupeConfigVersion.cmake" COMPATIBILITY AnyNewerVersion)
install(FILES cmake/TroupeRuntimeDependencies.cmake "${PROJECT_BINARY_DIR}/TroupeConfigVersion.cmake"
        DESTINATION "${package_folder}")
install(FILES cmake/TroupeConfig.cmake.in DESTINATION "${package_folder}" RENAME TroupeConfig.cmake)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs deploy TYPE DOC USE_SOURCE_PERMISSIONS)
# Running an example in the checkout leaves files beside it, so this takes only the sources.
install(DIRECTORY examples TYPE DOC USE_SOURCE_PERMISSIONS
        FILES_MATCHING REGEX "(/CMakeLists\\.txt|\\.(cpp|cu|hpp|md|py|toml))$"
        REGEX "/(__pycache__|build|runs)$" EXCLUDE)
if(TROUPE_BUILD_DATASETS)
  troupe_install_arrow()
endif()

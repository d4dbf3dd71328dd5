# `cpack` in the build folder makes a .deb and a relocatable tarball, in packages/.

# Troupe's libraries are static, so a program that links them needs these to build, and the command needs
# what they bring to run. A test compares the list with what the installed package links.
set(debian_packages libboost-context-dev libcaf-dev libfmt-dev libmsgpack-cxx-dev libsqlite3-dev libssl-dev)
if(TROUPE_BUILD_TRAIN)
  list(APPEND debian_packages libcurl4-openssl-dev libdnnl-dev libgloo-dev libhwy-dev libpcre2-dev
                              libtomlplusplus-dev libutf8proc-dev)
endif()
list(JOIN debian_packages ", " CPACK_DEBIAN_PACKAGE_DEPENDS)

# dpkg-shlibdeps finds the rest for the .deb. The tarball carries a list.
if(TROUPE_BUILD_CLI)
  list(APPEND debian_packages libarchive13 libcivetweb1 libdw1)
endif()
list(JOIN debian_packages "\n" debian_packages)
file(CONFIGURE OUTPUT debian-packages.txt CONTENT "${debian_packages}\n")
install(FILES "${PROJECT_BINARY_DIR}/debian-packages.txt" TYPE DOC)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME troupe)
set(CPACK_PACKAGE_VENDOR "The Troupe project")
set(CPACK_PACKAGE_CONTACT "The Troupe project")
set(CPACK_PACKAGE_DESCRIPTION
    "C++20 libraries for tasks, actors, datasets and training, their CMake package,\nand the troupe command.")
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/packages")
set(CPACK_PACKAGE_FILE_NAME "troupe-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_STRIP_FILES OFF)  # Crash reports name lines.
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "g++, cmake, make")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

include(CPack)

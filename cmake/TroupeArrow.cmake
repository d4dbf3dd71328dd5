# Defines Arrow::arrow_shared, ArrowCompute::arrow_compute_shared, ArrowAcero::arrow_acero_shared and
# Parquet::parquet_shared.
#
# An installed Arrow is used if it has all four. Otherwise they come from the copy that scripts/deps
# unpacks, which troupe_install_arrow() then installs with Troupe. This file is installed too, and
# the package's config includes it. It sets TROUPE_ARROW_FOUND, and never fails by itself.

if(EXISTS "${CMAKE_CURRENT_LIST_DIR}/TroupeConfig.cmake")
  # In an installation, the copy that Troupe was built against comes first.
  get_filename_component(troupe_arrow_root "${CMAKE_CURRENT_LIST_DIR}/../../troupe/arrow" ABSOLUTE)
  set(troupe_prefer_own_arrow TRUE)
else()
  get_filename_component(troupe_arrow_root "${CMAKE_CURRENT_LIST_DIR}/../.deps/arrow" ABSOLUTE)
  set(troupe_prefer_own_arrow FALSE)
endif()

# Sets <result> to whether every package is installed, and loads none of them. Loading an incomplete Arrow
# would define Arrow::arrow_shared for good, and so hide the unpacked copy.
function(troupe_are_installed result)
  foreach(package IN LISTS ARGN)
    # CMake lists the configs that it finds, but loads none, since none has this version. The search has a
    # name of its own, because it would otherwise reset the user's <package>_DIR.
    find_package(TroupeProbe${package} 0.0.0.1 EXACT CONFIG QUIET NAMES ${package}
      HINTS ${${package}_DIR} ${${package}_ROOT} ENV ${package}_DIR ENV ${package}_ROOT)
    unset(TroupeProbe${package}_DIR CACHE)
    if(NOT TroupeProbe${package}_CONSIDERED_CONFIGS OR CMAKE_DISABLE_FIND_PACKAGE_${package})
      set(${result} FALSE PARENT_SCOPE)
      return()
    endif()
  endforeach()
  set(${result} TRUE PARENT_SCOPE)
endfunction()

if(NOT TARGET Arrow::arrow_shared AND NOT (troupe_prefer_own_arrow AND EXISTS "${troupe_arrow_root}"))
  # ArrowCompute is a package of its own from Arrow 21 on.
  troupe_are_installed(troupe_arrow_is_installed ArrowCompute ArrowAcero Parquet)
  if(troupe_arrow_is_installed)
    find_package(ArrowCompute CONFIG QUIET GLOBAL)
    find_package(Arrow CONFIG QUIET GLOBAL)
    find_package(ArrowAcero CONFIG QUIET GLOBAL)
    find_package(Parquet CONFIG QUIET GLOBAL)
  endif()
endif()

function(troupe_import_arrow_library target name)
  file(GLOB file "${troupe_arrow_root}/lib/lib${name}.so.*")
  get_filename_component(soname "${file}" NAME)
  add_library(${target} SHARED IMPORTED GLOBAL)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION "${file}"
    IMPORTED_SONAME "${soname}"
    INTERFACE_INCLUDE_DIRECTORIES "${troupe_arrow_root}/include"
    INTERFACE_LINK_LIBRARIES "${ARGN}"
    TROUPE_UNPACKED_IN "${troupe_arrow_root}")
endfunction()

if(NOT TARGET Arrow::arrow_shared AND EXISTS "${troupe_arrow_root}/pin")
  troupe_import_arrow_library(Arrow::arrow_shared arrow)
  troupe_import_arrow_library(ArrowCompute::arrow_compute_shared arrow_compute Arrow::arrow_shared)
  troupe_import_arrow_library(ArrowAcero::arrow_acero_shared arrow_acero ArrowCompute::arrow_compute_shared)
  troupe_import_arrow_library(Parquet::parquet_shared parquet Arrow::arrow_shared)
endif()

if(TARGET Parquet::parquet_shared AND TARGET ArrowAcero::arrow_acero_shared)
  set(TROUPE_ARROW_FOUND TRUE)
else()
  set(TROUPE_ARROW_FOUND FALSE)
endif()

# Installs this file, and the unpacked Arrow if that is the one in use. Installed programs find its
# libraries in <libdir>/troupe/arrow/lib, which belongs in their run path.
function(troupe_install_arrow)
  install(FILES "${CMAKE_CURRENT_FUNCTION_LIST_FILE}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/Troupe")
  get_target_property(root Arrow::arrow_shared TROUPE_UNPACKED_IN)
  if(root)
    install(DIRECTORY "${root}/" DESTINATION "${CMAKE_INSTALL_LIBDIR}/troupe/arrow")
  endif()
endfunction()

# Defines Arrow::arrow_shared, ArrowCompute::arrow_compute_shared, ArrowAcero::arrow_acero_shared and
# Parquet::parquet_shared.
#
# An installed Arrow is used if there is one. Otherwise they come from the copy that scripts/deps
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

if(NOT TARGET Arrow::arrow_shared AND NOT (troupe_prefer_own_arrow AND EXISTS "${troupe_arrow_root}"))
  find_package(ArrowCompute CONFIG QUIET GLOBAL)  # A package of its own from Arrow 21 on.
  if(ArrowCompute_FOUND)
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

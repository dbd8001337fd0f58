cmake_minimum_required(VERSION 3.25)
project(twinkern VERSION 0.2.0 LANGUAGES CXX)

include(CheckLanguage)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(TWINKERN_CUDA AUTO CACHE STRING "Build the GPU kernels: ON, OFF, or AUTO for wherever nvcc is found")
option(TWINKERN_PYTHON "Build the Python extension" OFF)
option(TWINKERN_DEVELOP "Also build the tests, examples and benchmarks" OFF)

include(cmake/Cuda.cmake)
include(cmake/Highway.cmake)
add_subdirectory(src)

if(TWINKERN_PYTHON)
  add_subdirectory(python/bindings)
endif()

if(TWINKERN_DEVELOP)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()

if(NOT SKBUILD)
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/twinkern)
  install(TARGETS twinkern twinkern_blas EXPORT twinkern)
  install(DIRECTORY include/ TYPE INCLUDE)
  install(EXPORT twinkern NAMESPACE twinkern:: FILE twinkern-config.cmake DESTINATION ${package_dir})
  write_basic_package_version_file(twinkern-config-version.cmake COMPATIBILITY SameMinorVersion)
  install(FILES ${PROJECT_BINARY_DIR}/twinkern-config-version.cmake DESTINATION ${package_dir})
endif()

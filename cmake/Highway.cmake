# Sets TWINKERN_HIGHWAY_INCLUDE_DIR. Only the headers are used, so nothing of Highway is needed at run time.
find_path(TWINKERN_HIGHWAY_INCLUDE_DIR hwy/highway.h)
if(TWINKERN_HIGHWAY_INCLUDE_DIR)
  file(STRINGS ${TWINKERN_HIGHWAY_INCLUDE_DIR}/hwy/highway.h too_old REGEX "define HWY_MAJOR 0")
endif()
if(NOT TWINKERN_HIGHWAY_INCLUDE_DIR OR too_old)
  message(STATUS "twinkern: downloading Highway; install libhwy-dev 1.0.3 or newer to build without a network")
  include(FetchContent)
  FetchContent_Declare(highway GIT_REPOSITORY https://github.com/google/highway.git GIT_TAG 1.2.0 GIT_SHALLOW ON
                       SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(highway)
  set(TWINKERN_HIGHWAY_INCLUDE_DIR ${highway_SOURCE_DIR})
endif()

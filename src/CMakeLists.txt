find_package(Threads REQUIRED)

set(folders base cpu exec reduce entropy rows gemv poisson nbody)
list(TRANSFORM folders APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})

add_library(twinkern SHARED ${sources})
add_library(twinkern::twinkern ALIAS twinkern)
target_compile_features(twinkern PUBLIC cxx_std_20)
target_include_directories(twinkern PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}> PRIVATE .)
target_include_directories(twinkern SYSTEM PRIVATE ${TWINKERN_HIGHWAY_INCLUDE_DIR})
target_link_libraries(twinkern PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(twinkern PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined LINKER:-Bsymbolic-functions)
set_target_properties(twinkern PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
target_compile_definitions(twinkern PRIVATE
  TWINKERN_VERSION="${PROJECT_VERSION}"
  TWINKERN_WITH_CUDA=$<BOOL:${twinkern_with_cuda}>
  HWY_IS_DEBUG_BUILD=0)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Every Arm64 processor has NEON, so there is nothing to choose at run time. SVE's registers have no fixed size.
  target_compile_definitions(twinkern PRIVATE HWY_COMPILE_ONLY_STATIC
    "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
else()
  target_compile_definitions(twinkern PRIVATE "HWY_DISABLED_TARGETS=~(HWY_AVX2|HWY_AVX3|HWY_EMU128|HWY_SCALAR)")
endif()

# The same bits need these: nothing is fused or reordered that the source does not say. They come after any flags
# of a parent project, and so undo a -ffast-math there.
target_compile_options(twinkern PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math -ffp-contract=off -fno-tree-vectorize -fno-math-errno -fno-trapping-math>
  $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false --ftz=false --prec-div=true --prec-sqrt=true -Xcompiler=-ffp-contract=off>)
# Copies move floats as integers. Of OpenMP only `omp simd` is used, which needs no runtime. -O3
# would take twice as long to build and run no faster.
target_compile_options(twinkern PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-fno-strict-aliasing -fopenmp-simd $<$<CONFIG:Release>:-O2>>)
target_compile_options(twinkern PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers -Wno-psabi>
  $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-pass-failed -Wno-missing-braces>
  $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20 --expt-relaxed-constexpr -Xfatbin=-compress-all>)

# Nearly every file reads these, which takes longer than compiling many of them.
foreach(header "<algorithm$<ANGLE-R>" "<cmath$<ANGLE-R>" "<numeric$<ANGLE-R>" "<span$<ANGLE-R>"
               ${CMAKE_CURRENT_SOURCE_DIR}/base/errors.hpp ${CMAKE_CURRENT_SOURCE_DIR}/exec/map.hpp)
  target_precompile_headers(twinkern PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${header}>")
endforeach()

if(twinkern_with_cuda)
  file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
  target_sources(twinkern PRIVATE gpu/pool.cpp gpu/runtime.cpp gpu/transfer_ring.cpp ${kernels})
  if("75-virtual" IN_LIST CMAKE_CUDA_ARCHITECTURES AND NOT "75-real" IN_LIST CMAKE_CUDA_ARCHITECTURES)
    set_source_files_properties(gpu/probe.cu PROPERTIES COMPILE_DEFINITIONS TWINKERN_ONLY_PTX_FOR_75)
  endif()
  target_link_libraries(twinkern PRIVATE CUDA::cudart_static)
else()
  target_sources(twinkern PRIVATE gpu/stub.cpp)
endif()

add_library(twinkern_blas SHARED blas/gemv.cpp)
add_library(twinkern::blas ALIAS twinkern_blas)
target_link_libraries(twinkern_blas PRIVATE twinkern)
set_target_properties(twinkern_blas PROPERTIES EXPORT_NAME blas CXX_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN)

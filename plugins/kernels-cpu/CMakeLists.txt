file(GLOB sources CONFIGURE_DEPENDS *.cpp)
file(GLOB math_sources CONFIGURE_DEPENDS math/*.cpp)
spillway_plugin(kernels-cpu SOURCES ${sources} LINK PkgConfig::HWLOC)

# Compiles math/ into the namespace cpu::<name>. Products are fused only where the source says so,
# or a token's bits would depend on which loop it went through.
function(add_instruction_set name lanes)
  set(target kernels-cpu-${name})
  add_library(${target} OBJECT ${math_sources})
  target_link_libraries(${target} PRIVATE spillway_sdk)
  target_compile_definitions(${target} PRIVATE ISA=${name} ISA_NAME="${name}" ISA_LANES=${lanes})
  target_compile_options(${target} PRIVATE -ffp-contract=off -fvisibility=hidden ${ARGN})
  target_sources(kernels-cpu PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

# From the narrowest to the widest: the linker keeps its first copy of a shared inline function.
add_instruction_set(portable 4)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(avx2_flags -mavx2 -mfma -mf16c)
  add_instruction_set(avx2 8 ${avx2_flags})
  # GCC 12 warns about its own AVX-512 headers.
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
      -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_instruction_set(avxvnni 8 ${avx2_flags} -mavxvnni)
  add_instruction_set(avx512 16 ${avx512_flags})
  add_instruction_set(avx512vbmi 16 ${avx512_flags} -mavx512vbmi -mgfni)
  # These differ from AVX2 and from AVX-512 only in their products with quantised weights.
  set_property(TARGET kernels-cpu-avxvnni kernels-cpu-avx512vbmi PROPERTY SOURCES math/project.cpp)
endif()

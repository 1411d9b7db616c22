# Boost, yaml-cpp, liburing and utf8proc are linked statically: their sonames change from one
# release of a distribution to the next, and a build should run on a newer one.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

set(Boost_USE_STATIC_LIBS ON)
find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS filesystem program_options)
find_library(YAML_CPP_ARCHIVE libyaml-cpp.a REQUIRED)
find_library(URING_ARCHIVE liburing.a REQUIRED)
find_library(UTF8PROC_ARCHIVE libutf8proc.a REQUIRED)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.4)

# Built into the chat page. Elsewhere than on Debian and Ubuntu, name the files with -D.
find_file(SPILLWAY_MARKED NAMES marked.min.js marked.umd.js marked.js
          PATHS /usr/share/javascript/marked DOC "marked 4, for browsers" REQUIRED)
find_file(SPILLWAY_DOMPURIFY NAMES purify.min.js purify.js
          PATHS /usr/share/nodejs/dompurify/dist DOC "DOMPurify 2 or 3, for browsers" REQUIRED)

#include "engine/state_identity.hpp"

#include <dlfcn.h>
#include <xxhash.h>

#include "spillway/posix.hpp"

namespace spillway {

namespace {

// The layout of a page and the rounding of its values are the kernel set's own, and any build of it
// may change them.
uint64_t hash_of_library(const KernelSet& kernels) {
  Dl_info library{};
  const bool found = dladdr(reinterpret_cast<const void*>(kernels.table().run), &library) != 0;
  const spw::Descriptor file(found ? open(library.dli_fname, O_RDONLY | O_CLOEXEC) : -1);
  struct stat status {};
  spw::Mapping bytes;
  if (file && fstat(file.get(), &status) == 0) {
    bytes = spw::Mapping(status.st_size, PROT_READ, MAP_PRIVATE, file.get());
  }
  if (!bytes) {
    refuse("--cache-dir needs to read the file of {}: {}.", kernels.plugin().name(),
           spw::error_text());
  }
  return XXH3_64bits(bytes.data(), bytes.range().size());
}

}  // namespace

PrefixHash state_identity(Runtime& runtime, StoredModel& stored, const KvShape& kv,
                          std::string_view role) {
  std::string text(role);
  if (runtime.options().cache_directory) {
    const KernelSet& kernels = runtime.device().kernels;
    // The model's identity covers its rotary scaling and the blocks that are skipped.
    text += fmt::format(" {} model {:x} cache {} kernels {:x} {} window {}", SPILLWAY_VERSION,
                        stored.identity(), kv.type, hash_of_library(kernels),
                        std::string(kernels.describe().name), kv.window);
    for (const StateKind kind : all_state_kinds) text += fmt::format(" {}", kv.pages[kind].bytes());
    for (const auto& part : kv.offsets) text += fmt::format(" {}", part.second);
    for (const auto& [name, setting] : runtime.pipeline().device_kernels.options) {
      for (const std::string& item : setting.items) text += fmt::format(" {}={}", name, item);
    }
  }
  return hash_after({}, std::as_bytes(std::span(text)));
}

}  // namespace spillway

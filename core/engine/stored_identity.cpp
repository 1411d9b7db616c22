#include "engine/stored_identity.hpp"

#include "model/identity.hpp"

namespace spillway {

uint64_t stored_identity(const StoredModel& stored) {
  return model_identity(stored.files, stored.model.blocks, [&](std::span<const ByteRange> ranges) {
    std::vector<Extent> extents;
    std::vector<std::byte*> destinations;
    for (const ByteRange& range : ranges) {
      extents.push_back({range.shard, range.offset, range.out.size()});
      destinations.push_back(range.out.data());
    }
    stored.storage->gather(extents, destinations);
  });
}

}  // namespace spillway

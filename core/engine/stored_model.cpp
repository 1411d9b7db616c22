#include "engine/stored_model.hpp"

#include <algorithm>

#include "model/identity.hpp"

namespace spillway {

OpenedFiles::OpenedFiles(Runtime& runtime, const PluginChoice& storage, const std::string& name,
                         const ModelLocator& locate)
    : drive(runtime.plugins().create(storage), runtime.pipeline().read_timeout,
            runtime.timeline()) {
  ModelLocation location = locate ? locate(name) : ModelLocation{name};
  path = location.path;
  downloaded = !location.headers;
  files = downloaded ? read_model_files(drive, path) : std::move(*location.headers);
  if (!downloaded) {
    drive.imagine_shards(std::ranges::max(files.shards, {}, &ModelFiles::Shard::id).id + 1);
  }
}

Model OpenedFiles::describe(ModelPart part) {
  return downloaded ? describe_model(files, drive, part) : outline_model(files, part);
}

StoredModel::StoredModel(Runtime& runtime, const PluginChoice& storage, const std::string& name,
                         const ModelLocator& locate, std::optional<ModelPart> part)
    : OpenedFiles(runtime, storage, name, locate) {
  if (!part) part = is_only_a_draft_head(files) ? ModelPart::draft_head : ModelPart::main;
  model = describe(*part);
}

uint64_t StoredModel::identity() {
  return model_identity(files, model.blocks, [&](std::span<const ByteRange> ranges) {
    std::vector<ReadJob::Read> reads;
    for (const auto& [shard, offset, out] : ranges)
      reads.push_back({{shard, offset, out.size()}, out.data()});
    drive.gather(reads);
  });
}

}  // namespace spillway

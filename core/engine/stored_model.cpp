#include "engine/stored_model.hpp"

#include <algorithm>

#include "model/describe.hpp"

namespace spillway {

namespace {

std::unique_ptr<Storage> make_storage(Runtime& runtime, const PluginChoice& choice) {
  return std::make_unique<Storage>(runtime.plugins().create(choice));
}

size_t shard_count(const ModelFiles& files) {
  return std::ranges::max(files.shards, {}, &ModelFiles::Shard::id).id + 1;
}

}  // namespace

StoredModel::StoredModel(Runtime& runtime, const std::string& name, const PluginChoice& choice)
    : StoredModel(runtime, name, make_storage(runtime, choice)) {}

StoredModel::StoredModel(Runtime& runtime, const std::string& name, std::unique_ptr<Storage> source)
    : LocatedFiles(open_model_files(name, runtime.options(), *source)),
      storage(std::move(source)),
      model(on_hub ? outline_model(files) : describe_model(files, *storage)) {
  if (on_hub) storage->imagine_shards(shard_count(files));
}

void StoredModel::reopen(Runtime& runtime, const PluginChoice& choice) {
  auto other = make_storage(runtime, choice);
  for (const std::string& file : storage->paths()) other->open(file);
  storage = std::move(other);
}

}  // namespace spillway

#include "engine/stored_model.hpp"

#include "engine/model_location.hpp"
#include "model/describe.hpp"

namespace spillway {

namespace {

std::unique_ptr<Storage> make_storage(Runtime& runtime, const Slot& slot) {
  return std::make_unique<Storage>(runtime.plugins().create(slot));
}

}  // namespace

StoredModel::StoredModel(Runtime& runtime, const std::string& name, const Slot& slot)
    : path(locate_model(name, runtime.options().progress)),
      storage(make_storage(runtime, slot)),
      files(read_model_files(*storage, path)),
      model(describe_model(files, *storage)) {}

void StoredModel::reopen(Runtime& runtime, const Slot& slot) {
  auto other = make_storage(runtime, slot);
  for (const std::string& file : storage->paths()) other->open(file);
  storage = std::move(other);
}

}  // namespace spillway

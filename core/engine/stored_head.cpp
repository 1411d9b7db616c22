#include "engine/stored_head.hpp"

#include <algorithm>
#include <filesystem>

namespace spillway {

namespace {

bool suits(const Model& head, const Model& main) {
  return head.architecture == main.architecture && head.layers == main.layers + 1 &&
         head.vocabulary() == main.vocabulary() &&
         head.hidden_state_width() == main.hidden_state_width();
}

// The converter names a head "mtp-", the model's name and a type. Of several, the smallest.
std::string head_in(const std::filesystem::path& folder, const std::string& model_file) {
  std::pair<uintmax_t, std::string> best{UINTMAX_MAX, ""};
  std::error_code unlisted;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unlisted)) {
    const std::string stem = entry.path().stem();
    if (!stem.starts_with("mtp-") || entry.path().extension() != ".gguf") continue;
    const std::string name = stem.substr(4);
    if (!model_file.starts_with(name.substr(0, name.rfind('-')))) continue;
    best = std::min(best, {entry.file_size(unlisted), entry.path()});
  }
  return best.second;
}

// Publishers give each quant a folder of its own.
std::string head_beside(const std::filesystem::path& model) {
  const std::filesystem::path folder = model.parent_path() / ".";
  const std::string nearest = head_in(folder, model.filename());
  return nearest.empty() ? head_in(folder / "..", model.filename()) : nearest;
}

}  // namespace

std::unique_ptr<StoredHead> find_head(Runtime& runtime, StoredModel& main,
                                      std::unique_ptr<StoredModel> own_files) {
  if (!own_files && !has_draft_head(main.files)) {
    const std::string path = head_beside(main.path);
    if (path.empty()) return nullptr;
    own_files = std::make_unique<StoredModel>(runtime, read_pipeline().storage, path, nullptr,
                                              ModelPart::draft_head);
  }
  StoredModel& source = own_files ? *own_files : main;
  Model head = own_files ? std::move(source.model) : source.describe(ModelPart::draft_head);
  if (!suits(head, main.model)) {
    refuse("{} is the draft head of another model than {}.", source.path, main.path);
  }
  return std::make_unique<StoredHead>(
      StoredHead{std::move(own_files), source.drive, std::move(head)});
}

}  // namespace spillway

#include "model/gguf.hpp"

#include <set>

#include "base/error.hpp"
#include "model/file_checks.hpp"
#include "model/gguf_format.hpp"
#include "model/safetensors.hpp"

namespace spillway {

namespace {

std::string shard_suffix(int64_t index, int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

GgufHeader read_sibling_shard(ByteSource& source, const std::string& path, int64_t index,
                              int64_t count) {
  GgufHeader header = [&] {
    try {
      return read_gguf_header(source, path);
    } catch (const Failure& failure) {
      throw Failure(failure.status(), fmt::format("shard {} of {} is needed too: {}", index + 1,
                                                  count, failure.what()));
    }
  }();
  if (header.metadata.find<int64_t>("split.no") != index ||
      header.metadata.find<int64_t>("split.count") != count) {
    refuse("{} is not shard {} of {}, whatever its name says. Download it again.", path, index + 1,
           count);
  }
  return header;
}

ModelFiles read_gguf(ByteSource& source, const std::string& path) {
  ModelFiles files;
  const auto add = [&](GgufHeader& header) {
    add_shard(files, header.metadata.origin(), header.file, header.data_start,
              std::move(header.tensors));
    if (files.shards.size() == 1) files.metadata = std::move(header.metadata);
  };
  GgufHeader named = read_gguf_header(source, path);
  // A file that was merged from shards keeps the key, with a count of 0.
  const int64_t count = named.metadata.find<int64_t>("split.count").value_or(0);
  if (count <= 1) {
    add(named);
    return files;
  }

  const auto own = named.metadata.get<int64_t>("split.no");
  if (count > static_cast<int64_t>(most_shards) || own < 0 || own >= count) {
    refuse(
        "{} is damaged: it has split.no {} and split.count {}, and the limit is {} shards. "
        "Download it again.",
        path, own, count, most_shards);
  }
  const std::string suffix = shard_suffix(own, count);
  if (!path.ends_with(suffix)) {
    refuse("{} is shard {} of {}, and the others are found by name. Rename it to end in {}.", path,
           own + 1, count, suffix);
  }
  const std::string stem = path.substr(0, path.size() - suffix.size());
  for (int64_t index = 0; index < count; ++index) {
    if (index == own) {
      add(named);
    } else {
      GgufHeader sibling =
          read_sibling_shard(source, stem + shard_suffix(index, count), index, count);
      add(sibling);
    }
  }
  const auto promised = files.metadata.find<int64_t>("split.tensors.count");
  if (promised && *promised != std::ssize(files.tensors)) {
    refuse(
        "the shards of {} hold {} tensors, but should hold {}. Download them all again, from "
        "one source.",
        path, files.tensors.size(), *promised);
  }
  return files;
}

}  // namespace

ModelFiles read_model_files(ByteSource& source, const std::string& path) {
  const std::optional<std::string> folder = safetensors_folder_of(path);
  ModelFiles files = folder ? read_safetensors_folder(source, *folder) : read_gguf(source, path);
  std::set<std::string_view> names;
  for (const Tensor& tensor : files.tensors) {
    if (!names.insert(tensor.name).second) {
      refuse("{} is damaged: it has the tensor {} twice. Download it again.", path,
             printable(tensor.name));
    }
  }
  return files;
}

}  // namespace spillway

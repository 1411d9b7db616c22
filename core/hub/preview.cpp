#include "hub/preview.hpp"

#include <algorithm>
#include <cstring>

namespace spillway {

namespace {

class RemoteFiles final : public ByteSource {
 public:
  RemoteFiles(Repository& repository, const std::vector<RepositoryFile>& files)
      : repository_(repository), files_(files) {}

  std::string path_of(const std::string& file) const {
    return fmt::format("{}{}/{}", hub_prefix, repository_.name(), file);
  }

  File open(const std::string& path) override {
    for (uint32_t i = 0; i < files_.size(); ++i) {
      if (path_of(files_[i].path) == path) return {i, files_[i].bytes};
    }
    refuse("there is no {}.", path);
  }

  void read(uint32_t shard, uint64_t offset, std::span<std::byte> out) override {
    repository_.read(files_.at(shard), offset, out.size(), [&](std::string_view data) {
      std::memcpy(out.data(), data.data(), data.size());
      out = out.subspan(data.size());
    });
  }

 private:
  Repository& repository_;
  const std::vector<RepositoryFile>& files_;
};

}  // namespace

ModelFiles preview_model(Repository& repository, const Selection& selection) {
  RemoteFiles source(repository, selection.files);
  return read_model_files(source, source.path_of(selection.entry));
}

}  // namespace spillway

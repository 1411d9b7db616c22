#include <algorithm>
#include <cstring>

#include "model/gguf_format.hpp"
#include "model/synth/blueprint.hpp"

namespace spillway {

namespace {

// A synthetic file whose weights are all zeros.
class UnwrittenFile final : public ByteSource {
 public:
  explicit UnwrittenFile(Blueprint blueprint)
      : header_(write_gguf_header(blueprint.metadata, blueprint.tensors)),
        bytes_(blueprint.tensors.back().offset + blueprint.tensors.back().bytes()) {}

  File open(const std::string& /*path*/) override { return {0, bytes_}; }

  void read(uint32_t /*shard*/, uint64_t offset, std::span<std::byte> out) override {
    std::ranges::fill(out, std::byte{});
    if (offset >= header_.size()) return;
    std::memcpy(out.data(), &header_[offset], std::min(out.size(), header_.size() - offset));
  }

 private:
  std::string header_;
  uint64_t bytes_;
};

}  // namespace

ModelFiles synth_headers(const SynthRequest& request) {
  UnwrittenFile file(draw_blueprint(request));
  ModelFiles files = read_model_files(file, request.shape + ".gguf");
  files.metadata.set("general.name", request.shape + " " + synth_mix_of(request));
  return files;
}

}  // namespace spillway

#include "rewritten_gguf.hpp"

#include <fstream>

#include "model/gguf_format.hpp"
#include "spillway/formats.hpp"
#include "support/file_source.hpp"

namespace spillway::test {

void rewrite_gguf(const std::filesystem::path& from, const std::filesystem::path& to,
                  const TensorEdit& edit, const Metadata::Entries& keys) {
  FileSource source;
  ModelFiles files = read_model_files(source, from);
  for (const auto& [key, value] : keys) files.metadata.set(key, value);
  std::vector<std::string> contents;
  for (Tensor& tensor : files.tensors) {
    std::string& bytes = contents.emplace_back(tensor.bytes(), '\0');
    source.read(tensor.shard, tensor.offset, std::as_writable_bytes(std::span(bytes)));
    edit(tensor, bytes);
  }
  std::ofstream file(to, std::ios::binary);
  file << write_gguf_header(files.metadata, files.tensors);
  for (size_t i = 0; i < contents.size(); ++i) {
    const Tensor& tensor = files.tensors[i];
    file.seekp(static_cast<std::streamoff>(tensor.offset + tensor.bytes() - contents[i].size()));
    file << contents[i];
  }
}

void decode_to_f32(Tensor& tensor, std::string& bytes) {
  std::vector<float> weights(tensor.rows * tensor.columns);
  spw::decode_row(tensor.type, reinterpret_cast<const std::byte*>(bytes.data()), weights.size(),
                  weights.data());
  tensor.type = SPW_TYPE_F32;
  tensor.row_bytes = tensor.columns * sizeof(float);
  bytes.assign(reinterpret_cast<const char*>(weights.data()), tensor.bytes());
}

void decode_mxfp4(Tensor& tensor, std::string& bytes) {
  if (tensor.type == SPW_TYPE_MXFP4) decode_to_f32(tensor, bytes);
}

}  // namespace spillway::test

#include "model/file_checks.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "spillway/folded_file.hpp"
#include "spillway/formats.hpp"

namespace spillway {

namespace {

std::string unsupported_type_name(uint32_t type) {
  static const std::map<uint32_t, std::string> names = {
      {9, "Q8_1"}, {15, "Q8_K"}, {24, "I8"},    {25, "I16"},   {26, "I32"},
      {27, "I64"}, {28, "F64"},  {34, "TQ1_0"}, {35, "TQ2_0"}, {41, "Q1_0"}};
  const auto found = names.find(type);
  return found != names.end() ? found->second : fmt::format("number {}", type);
}

// Sizes that would round to the same figure are shown in bytes.
[[noreturn]] void refuse_cut_short(const std::string& path, const Tensor& tensor, uint64_t size) {
  const uint64_t end = tensor.offset + tensor.bytes();
  const bool close = decimal_size(end) == decimal_size(size);
  const auto show = [close](uint64_t at) {
    return close ? fmt::format("byte {}", at) : decimal_size(at);
  };
  refuse("{} is cut short: {} ends at {}, the file at {}. Download it again.", path,
         printable(tensor.name), show(end), show(size));
}

}  // namespace

std::string printable(std::string_view text) {
  constexpr size_t longest = 100;
  std::string shown(text.substr(0, longest));
  std::ranges::replace_if(
      shown, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return text.size() > longest ? shown + "..." : shown;
}

void check_not_a_stand_in(const std::string& path, std::string_view start) {
  if (start.empty()) refuse("{} is empty. Download it again.", path);
  if (start.find_first_not_of('\0') == std::string_view::npos) {
    refuse("{} starts with zeros, as an unfinished download does. Download it again.", path);
  }
  if (start.starts_with("version https://git-lfs")) {
    refuse("{} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder.", path);
  }
  if (start.starts_with(spw::folded_mark)) {
    refuse(
        "{} is a folded file for benchmarks, which only a simulated drive can read. Give --config "
        "configs/simulated-drive.yaml.",
        path);
  }
  start.remove_prefix(std::min(start.find_first_not_of("\xEF\xBB\xBF \t\r\n"), start.size()));
  std::string lower(start.substr(0, 5));
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  if (lower == "<!doc" || lower == "<html" || lower == "<head" || lower == "<?xml") {
    refuse("{} is a saved web page, not a model. Download the file that the page links to.", path);
  }
}

void check_document_size(const std::string& path, uint64_t bytes) {
  if (bytes <= most_document_bytes) return;
  refuse("{} has {} bytes of text, and the limit is {}.", path, bytes,
         binary_size(most_document_bytes));
}

Tensor make_tensor(const std::string& path, std::string name, uint32_t type,
                   std::span<const uint64_t> dimensions) {
  const bool numbers_experts = type == gguf_i32 && name.ends_with(".ffn_gate_tid2eid.weight");
  const spw::FormatInfo format =
      spw::format_info(numbers_experts ? SPW_TYPE_F32 : static_cast<int32_t>(type));
  if (format.block_weights == 0) {
    std::string supported;
    spw::Formats::for_each([&](auto block) {
      supported += fmt::format("{}{}", supported.empty() ? "" : ", ", decltype(block)::name);
    });
    refuse("{}: {} has the type {}, which is not supported. Use a file made of {}.", path,
           printable(name), unsupported_type_name(type), supported);
  }
  uint64_t weights = 1;
  for (const uint64_t dimension : dimensions) {
    if (dimension == 0 || dimension > most_tensor_weights / weights) {
      refuse(
          "{}: {} has a dimension of {}, and spillway takes tensors of 1 to 2^40 weights. Convert "
          "the model again.",
          path, printable(name), dimension);
    }
    weights *= dimension;
  }
  const uint64_t columns = dimensions.empty() ? 1 : dimensions.front();
  if (columns % format.block_weights != 0) {
    refuse(
        "{} is damaged: {} has rows of {} weights, but {} comes in blocks of {}. Download it "
        "again.",
        path, printable(name), columns, format.name, format.block_weights);
  }
  return {std::move(name), static_cast<int32_t>(type), weights / columns, columns,
          format.row_bytes(columns)};
}

void add_shard(ModelFiles& files, const std::string& path, const ByteSource::File& file,
               uint64_t data_start, std::vector<Tensor> tensors) {
  std::ranges::stable_sort(tensors, {}, &Tensor::offset);
  uint64_t end = std::min(data_start, file.bytes);
  for (Tensor& tensor : tensors) {
    if (tensor.offset > uint64_t{1} << 62) {
      refuse("{} is damaged: {} starts at byte {}. Download it again.", path,
             printable(tensor.name), tensor.offset);
    }
    tensor.shard = file.shard;
    tensor.offset += data_start;
    if (tensor.offset < end) {
      refuse("{} is damaged: {} overlaps {}. Download it again.", path, printable(tensor.name),
             printable(files.tensors.back().name));
    }
    end = tensor.offset + tensor.bytes();
    if (end > file.bytes) refuse_cut_short(path, tensor, file.bytes);
    files.tensors.push_back(std::move(tensor));
  }
  if (files.tensors.size() > most_tensors) {
    refuse("{} brings the model to {} tensors, and the limit is {}.", path, files.tensors.size(),
           most_tensors);
  }
  files.shards.push_back({path, file.shard, end});
}

}  // namespace spillway

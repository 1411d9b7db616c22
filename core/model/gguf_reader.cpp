#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "base/error.hpp"
#include "model/file_checks.hpp"
#include "model/gguf_format.hpp"

namespace spillway {

namespace {

static_assert(std::endian::native == std::endian::little);

// The specification's own limits.
constexpr uint64_t most_key_bytes = 65535;
constexpr uint64_t most_tensor_name_bytes = 64;
constexpr uint64_t most_dimensions = 4;
constexpr int64_t newest_quantization_version = 2;

// Walks through a header of unknown length with a few large reads.
class HeaderCursor {
 public:
  HeaderCursor(ByteSource& source, const ByteSource::File& file, const std::string& path)
      : source_(source), file_(file), path_(path) {}

  const std::string& path() const { return path_; }
  uint64_t position() const { return position_; }

  // Valid until the next call.
  std::string_view peek(uint64_t bytes) {
    if (bytes > most_header_bytes - position_) {
      refuse(
          "{} is damaged: an entry of {} bytes takes its header past the limit of {}. Download "
          "it again.",
          path_, bytes, binary_size(most_header_bytes));
    }
    if (position_ + bytes > file_.bytes) {
      refuse("{} is cut short: it ends at byte {}, inside its header. Download it again.", path_,
             file_.bytes);
    }
    if (position_ + bytes > buffer_start_ + buffer_.size()) {
      buffer_start_ = position_;
      buffer_.resize(std::min(std::max(bytes, MiB), file_.bytes - position_));
      source_.read(file_.shard, position_, std::as_writable_bytes(std::span(buffer_)));
    }
    return std::string_view(buffer_).substr(position_ - buffer_start_, bytes);
  }

  std::string_view take(uint64_t bytes) {
    const std::string_view taken = peek(bytes);
    position_ += bytes;
    return taken;
  }

  template <class T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::string text() { return std::string(take(number<uint64_t>())); }
  std::string name(std::string_view what, uint64_t most) {
    return std::string(take(count(what, most)));
  }

  template <class T = uint64_t>
  uint64_t count(std::string_view what, uint64_t most) {
    const auto value = number<T>();
    if (value > most) {
      refuse("{} is damaged: its header claims {} {}, and the limit is {}. Download it again.",
             path_, value, what, most);
    }
    return value;
  }

  uint64_t list_length(std::string_view key) {
    const auto length = number<uint64_t>();
    if (length > most_list_items - list_items_) {
      refuse(
          "{} is damaged: {} items in {} take its lists past the limit of {}. Download it again.",
          path_, length, printable(key), most_list_items);
    }
    list_items_ += length;
    return length;
  }

 private:
  ByteSource& source_;
  ByteSource::File file_;
  const std::string& path_;
  std::string buffer_;
  uint64_t buffer_start_ = 0;
  uint64_t position_ = 0;
  uint64_t list_items_ = 0;
};

void check_signature(HeaderCursor& cursor, uint64_t file_bytes) {
  const std::string& path = cursor.path();
  const std::string_view start = cursor.peek(std::min<uint64_t>(file_bytes, 256));
  if (!start.starts_with(gguf_magic)) {
    check_not_a_stand_in(path, start);
    refuse(
        "{} is not a GGUF file: it starts with \"{}\". Name a .gguf file or a folder of "
        "safetensors.",
        path, printable(start.substr(0, 40)));
  }
  cursor.take(gguf_magic.size());
  const auto version = cursor.number<uint32_t>();
  if (version == __builtin_bswap32(3)) {
    refuse("{} is big-endian. Use the model's little-endian file.", path);
  }
  if (version != 2 && version != 3) {
    refuse("{} is GGUF version {}, and only 2 and 3 are supported. Convert the model again.", path,
           version);
  }
}

bool read_flag(HeaderCursor& cursor, std::string_view key) {
  const auto value = cursor.number<uint8_t>();
  if (value > 1) {
    refuse("{} is damaged: {} holds a flag of {}, not 0 or 1. Download it again.", cursor.path(),
           printable(key), value);
  }
  return value == 1;
}

int64_t read_integer(HeaderCursor& cursor, GgufType type, std::string_view key) {
  switch (type) {
    case GgufType::flag:
      return read_flag(cursor, key) ? 1 : 0;
    case GgufType::u8:
      return cursor.number<uint8_t>();
    case GgufType::i8:
      return cursor.number<int8_t>();
    case GgufType::u16:
      return cursor.number<uint16_t>();
    case GgufType::i16:
      return cursor.number<int16_t>();
    case GgufType::u32:
      return cursor.number<uint32_t>();
    case GgufType::i32:
      return cursor.number<int32_t>();
    case GgufType::u64:
      return static_cast<int64_t>(
          std::min<uint64_t>(cursor.number<uint64_t>(), std::numeric_limits<int64_t>::max()));
    case GgufType::i64:
      return cursor.number<int64_t>();
    default:
      refuse("{}: {} holds a value of type {}, which is unknown. Convert the model again.",
             cursor.path(), printable(key), static_cast<uint32_t>(type));
  }
}

bool is_real(GgufType type) { return type == GgufType::f32 || type == GgufType::f64; }

double read_real(HeaderCursor& cursor, GgufType type) {
  return type == GgufType::f32 ? cursor.number<float>() : cursor.number<double>();
}

Metadata::Value read_list(HeaderCursor& cursor, std::string_view key, uint64_t depth = 1) {
  const auto item = cursor.number<GgufType>();
  const uint64_t count = cursor.list_length(key);
  if (item == GgufType::list) {
    if (depth == most_document_depth) {
      refuse("{}: {} nests deeper than the limit of {} levels.", cursor.path(), printable(key),
             depth);
    }
    // No standard key has lists in a list, so they are passed over and the key is left empty.
    for (uint64_t i = 0; i < count; ++i) read_list(cursor, key, depth + 1);
    return Metadata::Texts();
  }
  const auto list = [count](auto read_item) {
    std::vector<decltype(read_item())> items;
    items.reserve(count);
    for (uint64_t i = 0; i < count; ++i) items.push_back(read_item());
    return items;
  };
  if (item == GgufType::text) return list([&] { return cursor.text(); });
  if (is_real(item)) return list([&] { return static_cast<float>(read_real(cursor, item)); });
  return list([&] { return read_integer(cursor, item, key); });
}

Metadata::Value read_value(HeaderCursor& cursor, std::string_view key) {
  const auto type = cursor.number<GgufType>();
  if (type == GgufType::flag) return read_flag(cursor, key);
  if (type == GgufType::text) return cursor.text();
  if (type == GgufType::list) return read_list(cursor, key);
  if (is_real(type)) return read_real(cursor, type);
  return read_integer(cursor, type, key);
}

// The specification asks for a multiple of 8, and ggml for a power of two.
uint64_t alignment_of(const Metadata& metadata) {
  const auto stated = metadata.find<int64_t>("general.alignment").value_or(gguf_default_alignment);
  const auto alignment = static_cast<uint64_t>(stated);
  if (alignment == 0 || alignment > GiB ||
      (alignment % 8 != 0 && !std::has_single_bit(alignment))) {
    refuse(
        "{}: general.alignment is {}, but must be a multiple of 8 up to 2^30. Convert the model "
        "again.",
        metadata.origin(), stated);
  }
  return alignment;
}

void check_quantization_version(const Metadata& metadata) {
  const auto version = metadata.find<int64_t>("general.quantization_version").value_or(0);
  if (version <= newest_quantization_version) return;
  refuse(
      "{}: general.quantization_version is {}, and spillway knows the weights' layouts up to {}. "
      "Use another file.",
      metadata.origin(), version, newest_quantization_version);
}

Tensor read_tensor_entry(HeaderCursor& cursor, uint64_t alignment) {
  std::string name = cursor.name("bytes in a tensor's name", most_tensor_name_bytes);
  std::vector<uint64_t> dimensions(
      cursor.count<uint32_t>("dimensions in " + printable(name), most_dimensions));
  for (uint64_t& dimension : dimensions) dimension = cursor.number<uint64_t>();
  Tensor tensor =
      make_tensor(cursor.path(), std::move(name), cursor.number<uint32_t>(), dimensions);
  tensor.offset = cursor.number<uint64_t>();
  if (tensor.offset % alignment != 0) {
    refuse("{} is damaged: {} starts at {}, which is no multiple of {}. Download it again.",
           cursor.path(), printable(tensor.name), tensor.offset, alignment);
  }
  return tensor;
}

}  // namespace

GgufHeader read_gguf_header(ByteSource& source, const std::string& path) {
  GgufHeader header{source.open(path), Metadata(path)};
  HeaderCursor cursor(source, header.file, path);
  check_signature(cursor, header.file.bytes);
  const uint64_t tensors = cursor.count("tensors", most_tensors);
  const uint64_t keys = cursor.count("keys", most_keys);

  for (uint64_t i = 0; i < keys; ++i) {
    const std::string key = cursor.name("bytes in a key", most_key_bytes);
    if (header.metadata.contains(key)) {
      refuse("{} is damaged: it has the key \"{}\" twice. Download it again.", path,
             printable(key));
    }
    header.metadata.set(key, read_value(cursor, key));
  }

  check_quantization_version(header.metadata);
  const uint64_t alignment = alignment_of(header.metadata);
  for (uint64_t i = 0; i < tensors; ++i) {
    header.tensors.push_back(read_tensor_entry(cursor, alignment));
  }
  header.data_start = spw::round_up(cursor.position(), alignment);
  return header;
}

}  // namespace spillway

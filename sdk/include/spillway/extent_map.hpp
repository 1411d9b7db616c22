// Where files lie on a drive, for reading them without its file system. Link libxxhash.
//
// Version 1, little-endian. A list is a u64 count and its items; a text is a list of bytes.
//     "SPWNVMAP", u32 version, text address, text serial, u32 namespace, list of files,
//     u64 XXH3 of all that came before
//     file: text name, u64 bytes, list of (u64 drive offset, u64 bytes), list of u32 checksums
#pragma once

#include <xxhash.h>

#include <cstring>

#include "spillway/file.hpp"

namespace spw {

// Bytes of the namespace that continue a file. All but a file's last run are whole pages.
struct DriveRun {
  uint64_t drive_offset = 0;
  uint64_t bytes = 0;
};

// Of one page of a file. The last page ends with the file.
inline uint32_t page_checksum(std::span<const std::byte> page) {
  return static_cast<uint32_t>(XXH3_64bits(page.data(), page.size()));
}

struct MappedFile {
  std::string name;  // without its folder
  uint64_t bytes = 0;
  std::vector<DriveRun> runs;
  std::vector<uint32_t> checksums;

  bool consistent() const {
    uint64_t covered = 0;
    for (const DriveRun& run : runs) {
      if (covered % page_bytes != 0 || run.bytes == 0 || run.bytes > bytes - covered) return false;
      covered += run.bytes;
    }
    return covered == bytes && bytes >> 60 == 0 && checksums.size() == divide_up(bytes, page_bytes);
  }
};

class ExtentMap {
 public:
  static constexpr std::string_view magic = "SPWNVMAP";
  static constexpr uint32_t version = 1;
  static constexpr uint64_t most_bytes = uint64_t{2} << 30;  // the checksums of 2 TiB

  std::string address;  // where the drive was when the map was made
  std::string serial;
  uint32_t namespace_id = 1;
  std::vector<MappedFile> files;

  std::string encode() const {
    std::string out(magic);
    const auto put = [&](auto value) { out.append(reinterpret_cast<char*>(&value), sizeof value); };
    const auto put_list = [&](const auto& list) {
      put(uint64_t{list.size()});
      for (const auto& item : list) put(item);
    };
    put(version);
    put_list(address);
    put_list(serial);
    put(namespace_id);
    put(uint64_t{files.size()});
    for (const MappedFile& file : files) {
      put_list(file.name);
      put(file.bytes);
      put_list(file.runs);
      put_list(file.checksums);
    }
    put(XXH3_64bits(out.data(), out.size()));
    if (out.size() > most_bytes) throw Failure(SPW_BAD_INPUT, "the map would be larger than 2 GiB");
    return out;
  }

  static ExtentMap load(const std::string& path) {
    const File source(path);
    const auto refusal = [&](const std::string& problem) {
      return Failure(SPW_BAD_INPUT, path + problem + " Make it with `spillway nvme map`.");
    };
    const std::vector<std::byte> head = source.page_at(0);
    if (!std::string_view(reinterpret_cast<const char*>(head.data()), head.size())
             .starts_with(magic)) {
      throw refusal(" is no extent map.");
    }
    if (source.bytes() > most_bytes) throw refusal(" is larger than any extent map, 2 GiB.");
    std::vector<std::byte> content(source.bytes());
    source.read(0, content.size(), content.data());
    Cursor in{std::span(content).subspan(magic.size()), refusal(" is damaged.")};
    if (const auto found = in.take<uint32_t>(); found != version) {
      throw refusal(" is a map of version " + std::to_string(found) + ", and this is version " +
                    std::to_string(version) + ".");
    }
    ExtentMap map{in.list<std::string>(), in.list<std::string>(), in.take<uint32_t>(), {}};
    for (auto count = in.take<uint64_t>(); count != 0; --count) {
      map.files.push_back({in.list<std::string>(), in.take<uint64_t>(),
                           in.list<std::vector<DriveRun>>(), in.list<std::vector<uint32_t>>()});
      in.require(map.files.back().consistent());
    }
    const uint64_t hash = XXH3_64bits(content.data(), content.size() - in.rest.size());
    in.require(in.take<uint64_t>() == hash && in.rest.empty());
    return map;
  }

 private:
  struct Cursor {
    std::span<const std::byte> rest;
    Failure damaged;

    void require(bool holds) const {
      if (!holds) throw Failure(damaged);
    }
    template <class Value>
    Value take() {
      Value value;
      require(rest.size() >= sizeof value);
      std::memcpy(&value, rest.data(), sizeof value);
      rest = rest.subspan(sizeof value);
      return value;
    }
    template <class List>
    List list() {
      const auto count = take<uint64_t>();
      require(count <= rest.size() / sizeof(typename List::value_type));
      List items(count, typename List::value_type());
      for (auto& item : items) item = take<typename List::value_type>();
      return items;
    }
  };
};

}  // namespace spw

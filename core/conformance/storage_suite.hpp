// What every storage plugin must do, as cases that throw a std::runtime_error when it does not.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

#include "plugin/plugin.hpp"

namespace spillway {

class KernelSet;

namespace conformance {

struct StorageSubject {
  // Makes a fresh instance. Only one lives at a time.
  std::function<Plugin()> create;
  // Where `write_storage_files` wrote, or the folder under which the plugin knows those files.
  std::filesystem::path folder;
  // False when the plugin reads a drive on which the cases cannot create or change a file.
  bool reads_the_folder = true;
  // A kernel set whose memory is not RAM, or null.
  KernelSet* device = nullptr;
};

struct StorageCase {
  enum class Needs { nothing, writable_folder, device };

  std::string_view name;
  void (*run)(const StorageSubject& subject);
  Needs needs = Needs::nothing;

  bool applies_to(const StorageSubject& subject) const {
    return (needs != Needs::writable_folder || subject.reads_the_folder) &&
           (needs != Needs::device || subject.device != nullptr);
  }
};

// The files that the cases read, about 6 MB.
void write_storage_files(const std::filesystem::path& folder);

std::vector<StorageCase> storage_cases();

}  // namespace conformance

}  // namespace spillway

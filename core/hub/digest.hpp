#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "hub/listing.hpp"

struct evp_md_ctx_st;

namespace spillway {

// The kind of hash that the hub lists for one file.
class Digest {
 public:
  explicit Digest(const RepositoryFile& file);

  void add(std::string_view bytes);
  std::string finish();  // in hexadecimal

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace spillway

#include "hub/digest.hpp"

#include <openssl/evp.h>

#include <array>

#include "base/error.hpp"

namespace spillway {

Digest::Digest(const RepositoryFile& file) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const bool git_blob = file.hash.size() == 40;
  if (!context_ || EVP_DigestInit(context_.get(), git_blob ? EVP_sha1() : EVP_sha256()) != 1) {
    fail("OpenSSL cannot hash {}.", file.path);
  }
  if (git_blob) add(fmt::format("blob {}{}", file.bytes, '\0'));
}

void Digest::add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

std::string Digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned count = 0;
  EVP_DigestFinal(context_.get(), bytes.data(), &count);
  std::string text;
  for (unsigned i = 0; i < count; ++i) text += fmt::format("{:02x}", unsigned{bytes[i]});
  return text;
}

}  // namespace spillway

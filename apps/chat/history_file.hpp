// What was typed in earlier runs, in libedit's format.
#pragma once

#include <histedit.h>

#include <filesystem>

namespace spillway {

// A file that is absent or empty adds nothing. Refuses any other that is no history, since saving
// would replace it.
void load_history(History* entries, const std::filesystem::path& path);

// Replaces the file at once. If that fails it warns, leaves the old one and returns false.
bool save_history(History* entries, const std::filesystem::path& path);

}  // namespace spillway

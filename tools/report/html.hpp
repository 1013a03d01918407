// The pieces of a page that needs no other file, no script and no network.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tenon::report {

// Functions here take plain text and escape it, except for parameters that are called `html`.
std::string escaped(const std::string& text);

std::string page(const std::string& title, const std::string& html);
bool is_foreign(const std::filesystem::path& file);  // it exists, and `page` did not make it
std::string section(const std::string& title,
                    const std::string& html);  // nothing, if that is empty
std::string folded(const std::string& title, const std::string& html);

// The first row is the header. `alignment` has an 'l' or an 'r' for each column.
std::string table(const std::vector<std::vector<std::string>>& rows, const std::string& alignment);

struct Figure {
  std::string value, caption;
};
std::string headline(const std::vector<Figure>& figures);

}  // namespace tenon::report

#pragma once

#include <optional>
#include <string>

namespace tenon {

// A text file as editors save it, made plain: no byte order mark, UTF-16 and UTF-32 turned into
// UTF-8, and each line ended by "\n". Nothing, if the text is not what its mark announces.
std::optional<std::string> plain_text(std::string bytes);

}  // namespace tenon

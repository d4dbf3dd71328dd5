#include "system/token_text.hpp"

#include <string_view>

namespace troupe::detail {

std::string trimmed_token(std::string text) {
  constexpr std::string_view white_space = " \t\r\n";
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    text.erase(0, 2);
    std::erase(text, '\0');
  }
  text.erase(0, text.find_first_not_of(white_space));
  text.erase(text.find_last_not_of(white_space) + 1);
  return text;
}

}  // namespace troupe::detail

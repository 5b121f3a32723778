// As much JSON as the log and the reports need.
#pragma once

#include <string>
#include <vector>

#include "errors.hpp"

namespace mock_cuda {

inline std::string json_string(const std::string& text) {
  std::string json = "\"";
  for (const unsigned char c : text) {
    if (c < ' ' || c > '~' || c == '"' || c == '\\') {
      json += format("\\u%04x", c);
    } else {
      json += static_cast<char>(c);
    }
  }
  return json + '"';
}

inline std::string json_list(const std::vector<std::string>& texts) {
  std::string json = "[";
  for (const std::string& text : texts) json += (json.size() > 1 ? ", " : "") + json_string(text);
  return json + ']';
}

}  // namespace mock_cuda

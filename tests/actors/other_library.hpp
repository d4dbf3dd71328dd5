#pragma once

#include <string>

/// Lives in a shared library, which a bundle must carry.
std::string library_word();

#include "other_library.hpp"

std::string library_word() { return "library"; }

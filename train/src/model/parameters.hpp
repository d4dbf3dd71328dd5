#pragma once

#include <troupe/train/parameters.hpp>

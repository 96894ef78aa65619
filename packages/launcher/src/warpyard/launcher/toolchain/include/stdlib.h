#pragma once
#include <stddef.h>

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1

namespace std {
using ::abs;
using ::free;
using ::labs;
using ::llabs;
using ::malloc;
}

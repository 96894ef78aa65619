// printf is the only part of <stdio.h> that exists on the device.
#pragma once
#include <stddef.h>

namespace std {
using ::printf;
}

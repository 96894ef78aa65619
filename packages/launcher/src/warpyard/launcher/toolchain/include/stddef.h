// NVRTC has size_t, ptrdiff_t and NULL built in.
#pragma once

// libcu++'s offsetof is no constant expression.
#undef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&(((type *)0)->member)))

namespace std {
using ::ptrdiff_t;
using ::size_t;
using nullptr_t = decltype(nullptr);
enum class byte : unsigned char {};
}

// NVRTC has assert built in, and honours NDEBUG.
#pragma once

/* Only what libc++'s other headers need to see. */
#pragma once
typedef long time_t;

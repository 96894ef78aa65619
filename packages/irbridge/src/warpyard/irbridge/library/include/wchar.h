/* Only what libc++'s other headers need to see. */
#pragma once
typedef struct { unsigned __state[2]; } mbstate_t;

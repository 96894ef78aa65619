"""Running one candidate: on copies of the arguments, checked and timed, in a process that may be lost."""

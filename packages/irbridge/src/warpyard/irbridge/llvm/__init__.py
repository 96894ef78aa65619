"""LLVM IR to PTX.

LLVM ends the process on ordinary mistakes, so everything here but `client` and `messages` runs in a child process.
The child imports only llvmlite and the standard library, which keeps its start short.
"""

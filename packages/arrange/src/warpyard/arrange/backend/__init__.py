"""From Triton to PTX and a launch recipe. Triton is imported only when something is compiled."""

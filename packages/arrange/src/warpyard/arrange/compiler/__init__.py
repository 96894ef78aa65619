"""From an application and its arranged tensors to the text of a Triton kernel. Nothing here imports Triton."""

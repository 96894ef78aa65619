"""What a program does around its kernels: tensors of any element type, and marks for tests."""

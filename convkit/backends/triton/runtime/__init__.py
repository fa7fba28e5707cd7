"""Compile a plan and launch it, through the CUDA driver or in Triton's interpreter."""

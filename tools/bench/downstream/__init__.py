"""Whatever accepts an original must accept its pruned copy, and give the same outputs as onnxruntime."""

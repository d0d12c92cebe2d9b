"""`blame`: where quantization loses accuracy."""

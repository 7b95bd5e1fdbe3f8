"""Ready-made clients. Each is built on batchpool's public API alone, as yours can be."""

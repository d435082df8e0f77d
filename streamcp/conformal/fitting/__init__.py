"""What fits regions to a decision. Each file is one idea, laid over a calibrator that knows nothing of it."""

"""One runtime for each framework: arrays or text in, arrays or text out."""

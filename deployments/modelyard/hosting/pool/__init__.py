"""Many small models in shared processes: loaded on demand, and evicted by memory."""

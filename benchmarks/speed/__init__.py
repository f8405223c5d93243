"""What the proxy costs, beside no proxy, a bare relay and LiteLLM: `python -m benchmarks.speed`."""

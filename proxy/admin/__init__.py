"""HTTP for operators: the API, the console, metrics."""

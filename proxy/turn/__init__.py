"""One loop for all dialects, streamed or not, that runs without HTTP."""

"""One kind of failure a file. Each file here is found and imported by `all_causes`."""

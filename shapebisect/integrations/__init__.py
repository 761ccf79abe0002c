"""Ways into the pipeline from where a failure is met: a test run, and a live notebook."""

"""Plants one-line slips in healthy programs, and measures how often the tool finds and mends them."""

"""One check a file. A false alarm costs more than a miss, so each says which look-alikes it lets pass."""

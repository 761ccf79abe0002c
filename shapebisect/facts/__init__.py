"""What can be read off a graph, a source or a message, without running anything."""

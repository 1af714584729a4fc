"""Running jobs over images: chunking, error handling, executors and feature files."""

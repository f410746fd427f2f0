"""The statistics: numpy in, numpy out. Nothing here knows of HTTP, files or storage."""

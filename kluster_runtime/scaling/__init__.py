"""The scaling policy. Nothing here does I/O or reads a clock."""

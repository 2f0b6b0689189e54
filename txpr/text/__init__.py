"""The text of a tape. docs/tape-format.md describes it."""

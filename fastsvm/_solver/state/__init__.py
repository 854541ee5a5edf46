"""What one solve keeps as it goes: its active sets, its count of work, and its rounding errors."""

"""The numerical methods that fit the algorithms."""

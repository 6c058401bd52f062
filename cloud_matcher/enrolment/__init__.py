"""From photos of a person to templates that a matcher can use."""

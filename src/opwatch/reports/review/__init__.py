"""The review of a period: what it says, and that as one HTML or Markdown file."""

"""Two profiles in, an account of their difference out; and what a history of them shows."""

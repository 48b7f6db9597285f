"""Small jobs that a key may have the daemon do: built-in ones, and the owner's commands."""

"""The owner's pages. Like the command line, they are a client of the REST routes and own no operation."""

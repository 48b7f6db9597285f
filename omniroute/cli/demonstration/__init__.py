"""What `omniroute demo` runs: a real daemon, between scripted clients and scripted providers."""
